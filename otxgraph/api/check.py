"""``check`` and its result."""

from otxgraph.analysis.results.check import Check as Check
from otxgraph.workflows.check.run import check as check
