# TRANSITIONAL
from otxgraph.model.ops import RANDOM_OPS as RANDOM_OPS
from otxgraph.model.randomness import random_nodes as random_nodes
from otxgraph.model.randomness import random_tensors as random_tensors
