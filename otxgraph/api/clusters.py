"""``clusters`` and its result."""

from otxgraph.analysis.results.clusters import Clusters as Clusters
from otxgraph.workflows.clusters import clusters as clusters
from otxgraph.workflows.clusters import load as load
