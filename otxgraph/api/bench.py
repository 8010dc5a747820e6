"""``bench`` and its result."""

from otxgraph.analysis.results.bench import Bench as Bench
from otxgraph.workflows.bench import bench as bench
