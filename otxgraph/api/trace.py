"""``trace`` and its result."""

from otxgraph.analysis.results.trace import Trace as Trace
from otxgraph.workflows.trace.run import trace as trace
