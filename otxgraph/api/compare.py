"""``compare`` and its result."""

from otxgraph.analysis.results.comparison import Comparison as Comparison
from otxgraph.workflows.compare.run import assert_no_regression as assert_no_regression
from otxgraph.workflows.compare.run import compare as compare
from otxgraph.workflows.compare.run import save_baseline as save_baseline
