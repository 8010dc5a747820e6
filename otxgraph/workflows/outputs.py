"""Whether every level gives the baseline's outputs."""

from functools import partial

from otxgraph.analysis.determinism import run_baseline
from otxgraph.analysis.outputs import compare_outputs
from otxgraph.capture.records import Capture, distinct
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner


def record_outputs(runner: ModelRunner, capture: Capture, feed: Feed) -> None:
    """Add the comparison to ``capture``, and drop the first level that fails and all after it."""
    graph = runner.model.graph
    baseline = run_baseline(graph, partial(runner.reference_outputs, feed))
    capture.deterministic = baseline.deterministic

    def compare_level(level: str) -> None:
        (outputs,) = runner.outputs(level, feed)
        if capture.deterministic:
            capture.outputs += compare_outputs(level, baseline.outputs, outputs, graph)

    optimized = [level.name for level, _ in distinct(capture.levels)[1:]]
    _, failure = runner.working_levels(compare_level, feed, optimized)
    if failure:
        capture.failure = failure
        del capture.levels[[level.name for level in capture.levels].index(failure.level) :]
