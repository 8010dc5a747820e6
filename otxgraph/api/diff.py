"""``diff`` and its result."""

from otxgraph.analysis.results.diff import Diff as Diff
from otxgraph.workflows.diff.run import diff as diff
