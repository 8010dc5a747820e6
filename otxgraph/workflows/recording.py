"""What ``explain`` and ``compare`` both record of a model: graphs, outputs and missed fusions."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
from msgspec import structs

from otxgraph.analysis.attribution.costs import NodeTimes
from otxgraph.analysis.determinism import run_baseline
from otxgraph.analysis.outputs import compare_outputs
from otxgraph.capture.records import Capture, Input, distinct
from otxgraph.common.progress import Progress
from otxgraph.fusions import survey
from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.fusions.editor import Editor
from otxgraph.model.graph import Graph
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values
from otxgraph.workflows.diff.run import record_levels

_QUICK_S = 6.0


def start_capture(runner: ModelRunner, feed: Feed, seed: int, progress: Progress) -> Capture:
    """A capture with the graph of every level, and nothing measured yet."""
    levels, failure = record_levels(runner, progress)
    return Capture(
        model=runner.model.label,
        file_nodes=len(runner.model.graph.nodes),
        environment=runner.environment(),
        levels=levels,
        failure=failure,
        inputs=feed.inputs,
        assumed=feed.assumed,
        seed=seed,
        warnings=runner.warnings,
        file_graph=runner.model.graph,
    )


def record_outputs(runner: ModelRunner, capture: Capture, feed: Feed) -> Values:
    """Add the comparison to ``capture``, and drop the first level that fails and all after it.

    Returns:
        The outputs of the last level that works.
    """
    graph = runner.model.graph
    baseline = run_baseline(graph, partial(runner.reference_outputs, feed))
    capture.deterministic = baseline.deterministic

    latest = baseline.outputs

    def compare_level(level: str) -> None:
        nonlocal latest
        (outputs,) = (latest,) = runner.outputs(level, feed)
        if capture.deterministic:
            capture.outputs += compare_outputs(level, baseline.outputs, outputs, graph)

    optimized = [level.name for level, _ in distinct(capture.levels)[1:]]
    _, failure = runner.working_levels(compare_level, feed, optimized)
    if failure:
        capture.failure = failure
        del capture.levels[[level.name for level in capture.levels].index(failure.level) :]
    return latest


def add_input_shapes(graph: Graph, inputs: Iterable[Input]) -> None:
    for fed in inputs:
        if fed.name in graph.inputs:
            graph.tensors[fed.name] = structs.replace(graph.tensors[fed.name], shape=fed.shape)


def record_misses(
    runner: ModelRunner, capture: Capture, node_times: Mapping[str, NodeTimes]
) -> None:
    """Add the misses to a measured capture. Whatever goes wrong costs only a warning."""
    if runner.model.ort_file:  # ORT does not try its fusions on such a file, so none is missed.
        return
    try:
        findings = Diagnosis(Editor(runner, capture.levels[-1].name)).run(_QUICK_S)
        level, graph = distinct(capture.levels)[-1]
        times = []
        if timed := node_times.get(level.name):
            table = timed.host if timed.kernels is None else timed.kernels
            times = np.median(table, axis=0).tolist()
        survey.rank(findings, graph, dict(zip(graph.by_name, times, strict=False)))
    except Exception as error:  # A measurement of a minute is worth more than this part of it.
        runner.warnings.append(
            f"The search for missed fusions failed ({error!r}); `otxgraph advise` shows more."
        )
    else:
        capture.missed = [finding.miss for finding in findings]
