"""``explain``: diff, run, measure, and account for the difference."""

from collections.abc import Sequence
from typing import Any

import msgspec

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.values import passed_through
from otxgraph.capture.file import FILE_NAME, save_capture
from otxgraph.capture.records import Capture, distinct
from otxgraph.common.files import StrPath, earlier_files, make_directory, staged
from otxgraph.common.progress import Progress, within
from otxgraph.report.page.html import write_report
from otxgraph.runtime.benchmark import check_budget
from otxgraph.workflows.advise.misses import record_misses
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.explain.counters import record_counters, require_ncu
from otxgraph.workflows.explain.what_if import parse_what_ifs, record_switches, try_without
from otxgraph.workflows.job import Job
from otxgraph.workflows.outputs import record_outputs
from otxgraph.workflows.timing.measure import measure


def run_explain(
    job: Job,
    budget: float,
    progress: Progress,
    *,
    ablate: bool = False,
    disable: Sequence[str] = (),
    ncu: bool = False,
    directory: StrPath | None = None,
) -> Analysis:
    """Record a capture. ``directory`` is only made, so that a bad one fails before the timing."""
    check_budget(budget)
    progress("Reading the model", 0)
    with job.open() as runner:
        feed = job.feed(runner)
        program = require_ncu(runner) if ncu else None
        if directory is not None:
            make_directory(directory)
        levels, failure = record_levels(runner, within(progress, 0, 0.15))
        capture = Capture(
            model=runner.model.label,
            file_nodes=len(runner.model.graph.nodes),
            environment=runner.environment(),
            levels=levels,
            failure=failure,
            inputs=feed.inputs,
            assumed=feed.assumed,
            seed=job.inputs.seed,
            ablated=ablate,
            warnings=runner.warnings,
            file_graph=runner.model.graph,
        )
        what_ifs = parse_what_ifs(runner, capture, disable)
        capture.dataset = job.score(runner, within(progress, 0.15, 0.18), levels)
        progress("Comparing outputs", 0.18)
        record_outputs(runner, capture, feed)
        for names in what_ifs:
            progress(f"Optimizing without {', '.join(names)}", 0.19)
            capture.what_ifs.append(try_without(runner, capture, feed, names))
        history, idle = History(capture.levels, capture.file_graph), _idle_nodes(capture)
        with runner.timing_failures():
            measure(runner, capture, feed, budget, within(progress, 0.2, 0.95), history.steps)
        # Profiles add the types that inference missed. If that shows a Cast to do nothing, the
        # graphs are diffed again, as they will be when the saved capture is opened.
        analysis = Analysis(capture, history if _idle_nodes(capture) == idle else None)
        record_switches(runner, analysis)
        progress("Looking for missed fusions", 0.95)
        record_misses(runner, capture)
        if program:
            progress("Reading counters with Nsight Compute", 0.95)
            record_counters(runner, capture, feed, program)
    _add_input_shapes(capture)
    progress("Writing the report", 0.97)
    return analysis


def write_files(analysis: Analysis, result: Any, output_dir: StrPath) -> list[str]:
    """Write the capture and the page, both or neither. Returns warnings about them."""
    directory = make_directory(output_dir)
    with staged(directory) as staging:
        save_capture(analysis.capture, staging / FILE_NAME)
        warnings = write_report(result, staging)
        exports = sorted(path.name for path in directory.glob("report.*"))
        return warnings + earlier_files(directory, staging, exports)


def _idle_nodes(capture: Capture) -> list[str]:
    graphs = (graph for _, graph in distinct(capture.levels))
    return [node.name for graph in graphs for node in graph.nodes if passed_through(graph, node)]


def _add_input_shapes(capture: Capture) -> None:
    for _, graph in distinct(capture.levels):
        for fed in capture.inputs:
            if fed.name in graph.inputs:
                tensor = graph.tensors[fed.name]
                graph.tensors[fed.name] = msgspec.structs.replace(tensor, shape=fed.shape)


def explain(model: StrPath, **options: Any) -> Any:  # TRANSITIONAL
    return __import__("otxgraph").explain(model, **options)
