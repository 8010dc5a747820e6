"""``advise``: the fusions that ORT missed, and remedies that have been tried."""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from otxgraph.analysis.advice import AdviceResult, AppliedRow
from otxgraph.analysis.remedies import DEFAULT, Remedy
from otxgraph.analysis.rows import UNMEASURED, EnvironmentRow, InputRow
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, earlier_files, make_directory, staged, write_atomically
from otxgraph.common.progress import Progress, within
from otxgraph.common.rows import as_json
from otxgraph.fusions import survey
from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.fusions.editor import Editor
from otxgraph.fusions.site import Fix
from otxgraph.fusions.survey import Finding
from otxgraph.model.weights import fits_one_file
from otxgraph.profiles.node_table import node_table
from otxgraph.profiles.placement import place_events
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.outside import OutsideTools
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.advise.apply import Allowed, Application
from otxgraph.workflows.advise.lossy import QUANTIZERS
from otxgraph.workflows.advise.trials import LEAST_S, Trials
from otxgraph.workflows.advise.writing import FILE_NAMES, check_directory
from otxgraph.workflows.job import Job

FILE_NAME = "advice.json"
_BUDGET_S = 45.0
# With --apply. A large model's time goes to loading its weights again and again.
_APPLY_BUDGET_S, _APPLY_BYTES_PER_S, _LONGEST_APPLY_S = 80.0, 2.6e6, 900.0
_LOSSY_FACTOR = 1.5
_PROOF_S, _LEAST_PROOF_S = 30.0, 4.0
_LEAST_REMEDIES = 3
_LEAST_TOOL_S = 15.0
_PROFILED_RUNS = 4
_SCREENING = 0.75
_SEE_CHECK = "`otxgraph check` names the optimizer."


def run_advise(
    job: Job,
    timing: bool,
    budget: float | None,
    apply: bool,
    allowed: Allowed,
    output_dir: StrPath | None,
    progress: Progress,
) -> AdviceResult:
    """The arguments are those of :func:`otxgraph.advise`."""
    start = time.monotonic()
    check_budget(budget)
    if apply and not timing:
        raise OtxgraphError("--apply: needs timing to choose. Drop --no-timing.")
    if apply and output_dir is None:
        raise OtxgraphError("--apply: needs a place for the model. Add -o DIR.")
    if allowed.lossy and not apply:
        raise OtxgraphError("--allow-lossy: is for --apply. Add --apply -o DIR.")
    progress("Reading the model", 0)
    with job.open() as runner, ExitStack() as stack:
        editor = Editor(runner, _last_working_level(runner))
        feed = job.feed(runner) if timing else None
        directory = None if output_dir is None else make_directory(output_dir)
        if apply and directory:
            check_directory(runner.model, directory)
        staging = stack.enter_context(staged(directory)) if directory else None
        budget = _default_budget(runner, apply, allowed) if budget is None else budget
        tools = _outside_tools(editor, allowed, stack) if apply else None
        proof_s = min(max(budget / 20, _LEAST_PROOF_S), _PROOF_S) if apply else _PROOF_S
        findings, not_searched = _diagnose(
            editor, proof_s, within(progress, 0, 0.1 if timing else 1)
        )
        trials = _start_trials(editor, feed, job.inputs.seed) if feed else None
        remedies: list[Remedy] = []
        default_us = applied = None
        if trials:
            if findings:
                with tools.paused() if tools else nullcontext():
                    _rank_by_time(trials, findings)
            editor.tool_s = max(budget / 3, _LEAST_TOOL_S)
            proposals, step = trials.propose(findings, apply), within(progress, 0.1, 1)
            try:
                if tools and directory and staging and trials.validator.deterministic:
                    application = Application(trials, allowed, budget, start + budget, step)
                    applied = application.run(proposals, tools, directory, staging)
                    remedies, default_us = application.remedies, application.default_us
                else:
                    remedies, default_us = _try_each(trials, proposals, budget, step)
            except WorkerError as error:
                raise OtxgraphError(
                    f"{runner.model.label}: ran once with each remedy, but failed while being "
                    f"timed: {runner.describe(error)}. Try smaller inputs, or --no-timing."
                ) from error
        if apply and not applied:
            cause = "the outputs vary from run to run" if trials else "ORT's default does not work"
            message = f"Nothing was applied, as {cause}."
            applied = AppliedRow(*UNMEASURED, message=message, conclusive=False)
        warnings = list(dict.fromkeys(runner.warnings))
        if apply and directory and staging:
            warnings += earlier_files(directory, staging, FILE_NAMES)
        result = AdviceResult(
            model=runner.model.label,
            environment=EnvironmentRow.of(runner.environment()),
            missed=[finding.miss for finding in findings],
            not_searched=not_searched,
            remedies=[r.row() for r in sorted(remedies, key=lambda r: (not r.gain, -r.gain_us))],
            inputs=list(map(InputRow.of, trials.feed.inputs)) if trials else [],
            assumed=trials.feed.assumed if trials else {},
            default_nodes=trials.default.nodes if trials else None,
            default_us=default_us,
            applied=applied,
            warnings=warnings,
        )
        if staging:
            write_atomically(staging / FILE_NAME, json.dumps(as_json(result)))
    return result


def _default_budget(runner: ModelRunner, apply: bool, allowed: Allowed) -> float:
    if not apply:
        return _BUDGET_S
    loading_s = min(runner.model.weight_bytes / _APPLY_BYTES_PER_S, _LONGEST_APPLY_S)
    return max(_APPLY_BUDGET_S, loading_s) * (_LOSSY_FACTOR if allowed.lossy else 1)


def _outside_tools(editor: Editor, allowed: Allowed, stack: ExitStack) -> OutsideTools:
    """They start now, and work while the model is diagnosed and candidates are prepared."""
    runner, source = editor.runner, Path(editor.spec(editor.model, "for-outside-tools").path)
    if not fits_one_file(runner.model.weight_bytes):
        runner.warnings.append(
            "Outside optimizers and quantizers were not tried, as they would hold several copies "
            "of weights this large in memory."
        )
        return OutsideTools(source, editor.data_folder)
    first = list(QUANTIZERS) if allowed.lossy else []
    return stack.enter_context(OutsideTools(source, editor.data_folder, first))


def _last_working_level(runner: ModelRunner) -> str:
    with suppress(WorkerError):  # Nearly always it is the last, and the others need no session.
        runner.optimize(runner.levels[-1])
        return runner.levels[-1]
    working, failure = runner.working_levels(runner.optimize)
    if failure:
        problem = f"ORT fails at level {failure.level} ({failure.message})"
        runner.warnings.append(f"{problem}, so the search was cut short. {_SEE_CHECK}")
    return list(working)[-1]


def _diagnose(
    editor: Editor, seconds: float, progress: Progress
) -> tuple[list[Finding], list[str]]:
    diagnosis = Diagnosis(editor)
    try:
        return diagnosis.run(seconds, progress), diagnosis.not_searched
    except WorkerError as error:
        raise OtxgraphError(
            f"{editor.runner.model.label}: ORT cannot save its optimized graph: "
            f"{editor.runner.describe(error)}. `otxgraph diff` shows up to which level it can."
        ) from error


def _start_trials(editor: Editor, feed: Feed, seed: int) -> Trials | None:
    """None if ORT's default does not work."""
    runner = editor.runner
    if editor.level != runner.levels[-1]:
        return None
    try:
        trials = Trials(editor, feed, seed)
    except WorkerError as error:
        runner.reference_outputs(feed, 1)  # Raises if the fault is not the optimizers'.
        failure = f"The optimized model fails ({runner.describe(error)})"
        runner.warnings.append(f"{failure}, so no remedy was timed. {_SEE_CHECK}")
        return None
    if problem := trials.validator.default_objection():
        runner.warnings.append(f"Optimization changes the results: output {problem}. {_SEE_CHECK}")
    return trials


def _rank_by_time(trials: Trials, findings: list[Finding]) -> None:
    """One short profile of the default. If there is none, the estimated order stays."""
    runner, path = trials.runner, trials.runner.graph_path("profiled")
    with suppress(OtxgraphError):
        spec = replace(trials.specs[DEFAULT], save_to=str(path))
        recording = runner.profile(spec, trials.feed, _PROFILED_RUNS)
        graph = runner.read_graph(path)
        names = [node.name if node else None for node in place_events(recording.nodes, graph)]
        table = node_table(recording, names, range(1, _PROFILED_RUNS))
        survey.rank(findings, graph, table.by_node(np.median(table.host_us, axis=0)))


def _try_each(
    trials: Trials,
    proposals: Mapping[tuple[Fix, ...], list[int]],
    seconds: float,
    progress: Progress,
) -> tuple[list[Remedy], float | None]:
    """Each remedy on its own, for as many as there is time, and the default's latency."""
    start, allowed = time.monotonic(), max(seconds, LEAST_S)
    # A slow model may overrun the budget to time a few, but not many times over.
    least = max(min(trials.room(3 * allowed), _LEAST_REMEDIES), 1)
    tried: list[Remedy] = []
    ready: list[Remedy] = []
    for done, (fixes, misses) in enumerate(proposals.items()):
        if len(ready) >= max(trials.room(allowed - (time.monotonic() - start)), least):
            remedy = trials.untried(fixes)
        else:
            progress("Applying and checking remedies", 0.3 * done / len(proposals))
            remedy = trials.prepare(fixes)
        remedy.misses = misses
        ready += [remedy] if remedy.key in trials.specs else []
        tried += [remedy] if misses or remedy.outcome != "no_effect" else []
    if not ready:
        return tried, None
    left = max(seconds - (time.monotonic() - start), 0)
    latencies = trials.time(ready, _SCREENING * left, within(progress, 0.3, 0.8))
    trials.runner.warnings += latencies.warnings(DEFAULT)
    # Among ten that do nothing, one often seems faster. So each of those is timed anew.
    if promising := [each for each in ready if each.gain and each.gain.verdict == "faster"]:
        trials.time(promising, (1 - _SCREENING) * left, within(progress, 0.8, 1))
    return tried, latencies.latency_us(DEFAULT)
