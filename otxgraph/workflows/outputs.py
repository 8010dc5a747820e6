"""Whether every level gives the baseline's outputs."""

from functools import partial
from typing import Any

from otxgraph.analysis.determinism import run_baseline
from otxgraph.analysis.outputs import compare_outputs
from otxgraph.capture.records import Capture, distinct
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.runtime import baseline_errors
from otxgraph.runtime.feeding import feed_for as feed_for  # TRANSITIONAL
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


def does_not_run(runner: ModelRunner, feed: Feed, error: WorkerError) -> OtxgraphError:
    """TRANSITIONAL"""
    return baseline_errors.does_not_run(runner.model.label, runner.describe(error), feed)


def run_outputs(runner: ModelRunner, level: str, feed: Feed, runs: int) -> list[dict[str, Any]]:
    """TRANSITIONAL"""
    return runner.outputs(level, feed, runs)
