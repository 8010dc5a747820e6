"""``explain``: diff, run, measure, and account for the difference."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from otxgraph.analysis.results.explanation import Explanation
from otxgraph.capture import file as capture_file
from otxgraph.capture.records import Capture, distinct
from otxgraph.common.files import StrPath, earlier_files, make_directory, staged
from otxgraph.report.page.html import write_report
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S, check_budget, timing_failures, within
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.runner import Progress, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.tasks.workflows.accuracy import score_levels
from otxgraph.tasks.workflows.task import task_inputs, task_options
from otxgraph.workflows.advise.misses import record_misses
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.explain.counters import record_counters, require_ncu
from otxgraph.workflows.explain.what_if import parse_what_ifs, record_switches, try_without
from otxgraph.workflows.outputs import feed_for, record_outputs
from otxgraph.workflows.timing.measure import measure


def explain(
    model: StrPath,
    *,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    budget: float = DEFAULT_BUDGET_S,
    ablate: bool = False,
    disable: Sequence[str] = (),
    ncu: bool = False,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Explanation:
    """Measure what ORT's optimization gains on a model, and which rewrites gain it.

    Args:
        model: A path, ``hf://OWNER/REPO/FILE`` or ``example:NAME``. A :class:`otxgraph.Model`
            is timed on its first sample, and its dataset is scored at every level.
        provider: ``auto`` (CUDA if it starts, else the CPU), ``cpu``, ``cuda``, ``webgpu`` or
            ORT's own name for one.
        device_id: The GPU, as CUDA numbers it.
        provider_options: Passed to the provider.
        threads: Intra-op threads; ORT's default if None.
        dims: Sizes of symbolic dimensions.
        shapes: Whole shapes of inputs.
        inputs: An .npz file, or arrays by name. Inputs that it lacks are generated.
        seed: For generated inputs and the order of runs.
        python: The interpreter whose ONNX Runtime is measured.
        custom_ops: Shared libraries of custom operators that the model uses.
        timeout: Seconds after which a silent worker counts as hung.
        budget: The most seconds to spend on timing; it stops sooner once the intervals are
            tight. Four replicates are taken however long they last.
        ablate: Also time the optimizers one by one, as a check on the profiles.
        disable: Optimizers to try the model without, one item at a time. An item may join several
            with commas.
        ncu: Also read each kernel's hardware counters with Nsight Compute.
        output_dir: Where to write ``report.html`` and the capture. Nothing is written if None.
        progress: Called with the current stage and the fraction done.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the baseline does not run.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    check_budget(budget)
    progress("Reading the model", 0)
    with open_runner(model, task_options(model, options)) as runner:
        given = task_inputs(model, runner, inputs)
        feed = feed_for(runner, InputOptions(dims or {}, shapes or {}, given, seed))
        program = require_ncu(runner) if ncu else None
        directory = None if output_dir is None else make_directory(output_dir)
        levels, failure = record_levels(runner, within(progress, 0, 0.15))
        capture = Capture(
            model=runner.model.label,
            file_nodes=len(runner.model.graph.nodes),
            environment=runner.environment(),
            levels=levels,
            failure=failure,
            inputs=feed.inputs,
            assumed=feed.assumed,
            seed=seed,
            ablated=ablate,
            warnings=runner.warnings,
            file_graph=runner.model.graph,
        )
        what_ifs = parse_what_ifs(runner, capture, disable)
        capture.dataset = score_levels(model, runner, levels, within(progress, 0.15, 0.18))
        progress("Comparing outputs", 0.18)
        record_outputs(runner, capture, feed)
        for names in what_ifs:
            progress(f"Optimizing without {', '.join(names)}", 0.19)
            capture.what_ifs.append(try_without(runner, capture, feed, names))
        with timing_failures(runner):
            measure(runner, capture, feed, budget, within(progress, 0.2, 0.95))
        record_switches(runner, capture)
        progress("Looking for missed fusions", 0.95)
        record_misses(runner, capture)
        if program:
            progress("Reading counters with Nsight Compute", 0.95)
            record_counters(runner, capture, feed, program)
    _add_input_shapes(capture)
    progress("Writing the report", 0.97)
    if directory is None:
        return Explanation.of(capture)
    with staged(directory) as staging:
        capture_file.save_capture(capture, staging / capture_file.FILE_NAME)
        explanation = Explanation.of(capture)
        explanation.warnings.extend(write_report(explanation, staging))
        exports = sorted(path.name for path in directory.glob("report.*"))
        explanation.warnings.extend(earlier_files(directory, staging, exports))
    return explanation


def _add_input_shapes(capture: Capture) -> None:
    for _, graph in distinct(capture.levels):
        for fed in capture.inputs:
            if fed.name in graph.inputs:
                tensor = graph.tensors[fed.name]
                graph.tensors[fed.name] = msgspec.structs.replace(tensor, shape=fed.shape)
