"""``sweep`` and its result."""

from otxgraph.analysis.results.sweep import Sweep as Sweep
from otxgraph.workflows.sweep.run import sweep as sweep
