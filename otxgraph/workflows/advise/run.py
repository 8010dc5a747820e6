"""``advise``: the fusions that ORT missed, and remedies that have been tried."""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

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
from otxgraph.profiles.node_table import node_table
from otxgraph.profiles.placement import place_events
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.advise.apply import FILE_NAMES, Search, check_directory
from otxgraph.workflows.advise.trials import LEAST_S, Trials
from otxgraph.workflows.job import Job

FILE_NAME = "advice.json"
_BUDGET_S, _APPLY_BUDGET_S = 45.0, 90.0
_PROOF_S = 30.0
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
    any_interface: bool,
    output_dir: StrPath | None,
    progress: Progress,
) -> AdviceResult:
    """The arguments are those of :func:`otxgraph.advise`."""
    if budget is None:
        budget = _APPLY_BUDGET_S if apply else _BUDGET_S
    check_budget(budget)
    if apply and not timing:
        raise OtxgraphError("--apply: needs timing to choose. Drop --no-timing.")
    if apply and output_dir is None:
        raise OtxgraphError("--apply: needs a place for the model. Add -o DIR.")
    progress("Reading the model", 0)
    with job.open() as runner, ExitStack() as stack:
        editor = Editor(runner, _last_working_level(runner))
        feed = job.feed(runner) if timing else None
        directory = None if output_dir is None else make_directory(output_dir)
        if apply and directory:
            check_directory(runner.model, directory)
        staging = stack.enter_context(staged(directory)) if directory else None
        findings, not_searched = _diagnose(editor, within(progress, 0, 0.1 if timing else 1))
        trials = _start_trials(editor, feed, job.inputs.seed) if feed else None
        if trials and findings:
            _rank_by_time(trials, findings)
        remedies: list[Remedy] = []
        default_us = applied = None
        if trials:
            editor.tool_s = max(budget / 3, _LEAST_TOOL_S)
            end, share = time.monotonic() + budget, 0.5 if apply else 1
            try:
                proposals, step = trials.propose(findings, apply), within(progress, 0.1, share)
                remedies, default_us = _try_each(trials, proposals, budget * share, step)
                if apply and directory and staging:
                    left, step = max(end - time.monotonic(), budget / 4), within(progress, share, 1)
                    search = Search(trials, remedies, any_interface)
                    applied = search.run(left, directory, staging, step)
            except WorkerError as error:
                raise OtxgraphError(
                    f"{runner.model.label}: ran once with each remedy, but failed while being "
                    f"timed: {runner.describe(error)}. Try smaller inputs, or --no-timing."
                ) from error
        elif apply:
            message = "Nothing was applied, as ORT's default does not work."
            applied = AppliedRow(*UNMEASURED, message=message)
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


def _last_working_level(runner: ModelRunner) -> str:
    with suppress(WorkerError):  # Nearly always it is the last, and the others need no session.
        runner.optimize(runner.levels[-1])
        return runner.levels[-1]
    working, failure = runner.working_levels(runner.optimize)
    if failure:
        problem = f"ORT fails at level {failure.level} ({failure.message})"
        runner.warnings.append(f"{problem}, so the search was cut short. {_SEE_CHECK}")
    return list(working)[-1]


def _diagnose(editor: Editor, progress: Progress) -> tuple[list[Finding], list[str]]:
    diagnosis = Diagnosis(editor)
    try:
        return diagnosis.run(_PROOF_S, progress), diagnosis.not_searched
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
