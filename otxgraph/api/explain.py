"""``explain`` and its result."""

from otxgraph.analysis.results.explanation import Explanation as Explanation
from otxgraph.analysis.results.explanation import open_capture as open_capture
from otxgraph.workflows.explain.run import explain as explain
