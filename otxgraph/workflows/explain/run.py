"""``explain``: diff, run, measure, and account for the difference."""

from collections.abc import Sequence

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.capture.file import FILE_NAME, save_capture
from otxgraph.capture.records import Capture, distinct
from otxgraph.common.files import StrPath, earlier_files, make_directory, staged
from otxgraph.common.progress import Progress, within
from otxgraph.report.page.html import write_report
from otxgraph.report.page.view import View
from otxgraph.runtime.benchmark import check_budget
from otxgraph.workflows.explain.counters import record_counters, require_ncu
from otxgraph.workflows.explain.fallback import cpu_reasons
from otxgraph.workflows.explain.what_if import parse_what_ifs, record_switches, try_without
from otxgraph.workflows.job import Job
from otxgraph.workflows.recording import (
    add_input_shapes,
    record_misses,
    record_outputs,
    start_capture,
)
from otxgraph.workflows.timing.measure import measure


def run_explain(
    job: Job,
    budget: float | None,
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
        capture = start_capture(runner, feed, job.inputs.seed, within(progress, 0, 0.15))
        capture.ablated = ablate
        what_ifs = parse_what_ifs(runner, capture, disable)
        capture.dataset = job.score(runner, within(progress, 0.15, 0.18), capture.levels)
        progress("Comparing outputs", 0.18)
        record_outputs(runner, capture, feed)
        for names in what_ifs:
            progress(f"Optimizing without {', '.join(names)}", 0.19)
            capture.what_ifs.append(try_without(runner, capture, feed, names))
        analysis = Analysis(capture)
        steps = analysis.history.steps
        with runner.timing_failures():
            measure(runner, capture, feed, budget, within(progress, 0.2, 0.95), steps)
        capture.cpu_reasons = cpu_reasons(runner, capture, feed)
        record_switches(runner, analysis)
        progress("Looking for missed fusions", 0.95)
        record_misses(runner, capture, analysis.node_times)
        if program:
            progress("Reading counters with Nsight Compute", 0.95)
            record_counters(runner, capture, feed, program)
    for _, graph in distinct(capture.levels):
        add_input_shapes(graph, capture.inputs)
    progress("Writing the report", 0.97)
    return analysis


def write_files(capture: Capture, view: View, output_dir: StrPath) -> list[str]:
    """Write the capture and the page, both or neither. Returns warnings about them."""
    directory = make_directory(output_dir)
    with staged(directory) as staging:
        save_capture(capture, staging / FILE_NAME)
        warnings = write_report(view, staging)
        exports = sorted(path.name for path in directory.glob("report.*"))
        return warnings + earlier_files(directory, staging, exports)
