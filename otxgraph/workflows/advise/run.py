"""``advise``: the fusions that ORT missed, and remedies that have been tried."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from otxgraph.analysis.results.advice import Advice, Applied
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, earlier_files, make_directory, staged, write_atomically
from otxgraph.fusions import survey
from otxgraph.fusions.site import Fix
from otxgraph.fusions.survey import Finding
from otxgraph.model.prepare import read_optimized
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.profiles.placement import place_events
from otxgraph.runtime.benchmark import check_budget, within
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.runner import ModelRunner, Progress, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.advise.apply import (
    DATA_NAME,
    MODEL_NAME,
    OPTIONS_NAME,
    Search,
    check_directory,
)
from otxgraph.workflows.advise.editor import Lab
from otxgraph.workflows.advise.misses import Diagnosis
from otxgraph.workflows.advise.remedies import DEFAULT, LEAST_S, Bench, Candidate
from otxgraph.workflows.outputs import does_not_run, feed_for, run_outputs

FILE_NAME = "advice.json"
_BUDGET_S, _APPLY_BUDGET_S = 45.0, 90.0
_PROOF_S = 30.0
_LEAST_REMEDIES = 3
_LEAST_TOOL_S = 15.0
_PROFILED_RUNS = 4
_SCREENING = 0.75
_SEE_CHECK = "`otxgraph check` names the optimizer."


def advise(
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
    timing: bool = True,
    budget: float | None = None,
    apply: bool = False,
    allow_interface_change: bool = False,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Advice:
    """Find the fusions that nearly apply to a model, prove what blocks each, and try remedies.

    The other arguments are those of :func:`otxgraph.explain`.

    Args:
        timing: Apply, check and time each remedy. Without it the model is never run.
        budget: Seconds to spend on remedies: by default 45, or 90 with ``apply``.
        apply: Search for the best combination, and write it to ``output_dir`` if it is faster.
        allow_interface_change: Let ``apply`` fix the sizes of inputs and drop outputs.
        output_dir: Where to write ``advice.json``, and the model. Nothing is written if None.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the model does not run.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    budget = (_APPLY_BUDGET_S if apply else _BUDGET_S) if budget is None else budget
    check_budget(budget)
    if apply and not timing:
        raise OtxgraphError("--apply: needs timing to choose. Drop --no-timing.")
    if apply and output_dir is None:
        raise OtxgraphError("--apply: needs a place for the model. Add -o DIR.")
    progress("Reading the model", 0)
    with open_runner(model, options) as runner, ExitStack() as stack:
        top = _last_working_level(runner)
        wanted = InputOptions(dims or {}, shapes or {}, inputs, seed)
        feed = feed_for(runner, wanted) if timing else None
        directory = None if output_dir is None else make_directory(output_dir)
        if apply and directory:
            check_directory(model, directory)
        staging = stack.enter_context(staged(directory)) if directory else None
        lab = Lab(runner)
        try:
            findings = Diagnosis(lab, top).run(_PROOF_S, within(progress, 0, 0.1 if timing else 1))
        except WorkerError as error:
            raise OtxgraphError(
                f"{runner.model.label}: ORT cannot save its optimized graph: "
                f"{runner.describe(error)}. `otxgraph diff` shows up to which level it can."
            ) from error
        survey.rank(findings, None, {})
        advice = Advice(runner.model.label, runner.environment(), runner.warnings, [])
        bench = _open_bench(lab, feed, seed) if feed else None
        if bench:
            if findings:
                _rank_by_time(bench, findings)
            bench.tool_s = max(budget / 3, _LEAST_TOOL_S)
            end, share = time.monotonic() + budget, 0.5 if apply else 1
            try:
                proposals = bench.propose(findings, apply)
                singles = _try(
                    bench, proposals, advice, budget * share, within(progress, 0.1, share)
                )
                if apply and directory and staging:
                    search = Search(bench, singles, allow_interface_change)
                    left = max(end - time.monotonic(), budget / 4)
                    advice.applied = search.run(
                        left, directory, staging, within(progress, share, 1)
                    )
            except WorkerError as error:
                raise OtxgraphError(
                    f"{runner.model.label}: ran once with each remedy, but failed while being "
                    f"timed: {runner.describe(error)}. Try smaller inputs, or --no-timing."
                ) from error
        elif apply:
            advice.applied = Applied("Nothing was applied, as ORT's default does not work.")
        advice._misses = [finding.miss for finding in findings]
        if directory and staging:
            if advice.applied:
                names = MODEL_NAME, DATA_NAME, OPTIONS_NAME
                advice.warnings += earlier_files(directory, staging, names)
            write_atomically(staging / FILE_NAME, json.dumps(advice.to_dict()))
    return advice


def _last_working_level(runner: ModelRunner) -> str:
    """The highest at which ORT creates a session."""
    levels = runner.worker.description["levels"]
    for level in reversed(levels):
        try:
            runner.optimize(level)
        except WorkerError as error:
            if level == levels[0]:
                raise runner.cannot_load(error) from error
            failure = f"ORT fails at level {level} ({runner.describe(error)})"
        else:
            break
    if level != levels[-1]:
        runner.warnings.append(f"{failure}, so the search was cut short. {_SEE_CHECK}")
    return str(level)


def _open_bench(lab: Lab, feed: Feed, seed: int) -> Bench | None:
    runner = lab.runner
    if lab.top != runner.worker.description["levels"][-1]:
        return None
    try:
        bench = Bench(lab, feed, seed)
    except WorkerError as error:
        try:
            run_outputs(runner, "disable", feed, 1)
        except WorkerError as plain:
            raise does_not_run(runner, feed, plain) from plain
        failure = f"The optimized model fails ({runner.describe(error)})"
        runner.warnings.append(f"{failure}, so no remedy was timed. {_SEE_CHECK}")
        return None
    if problem := bench.referee.default_objection():
        runner.warnings.append(f"Optimization changes the results: output {problem}. {_SEE_CHECK}")
    return bench


def _rank_by_time(bench: Bench, findings: list[Finding]) -> None:
    """One short profile of the default. If there is none, the order by nodes stays."""
    runner = bench.lab.runner
    worker, stem = runner.worker, runner.folder / "stake"
    spec = replace(bench.spec, profile_prefix=str(stem), save_to=f"{stem}.onnx")
    with suppress(OtxgraphError):
        worker.call("set_feed", name="model", feed=bench.feed.values)
        worker.call("open", key="stake", spec=spec, feed="model")
        worker.call("time", key="stake", runs=_PROFILED_RUNS)
        recording = read_ort_profile(Path(worker.call("close", key="stake")[0]))
        graph = read_optimized(Path(f"{stem}.onnx"), runner.model.graph)
        runs: dict[str, list[float]] = {}
        for event, node in zip(recording.nodes, place_events(recording.nodes, graph), strict=True):
            if node and event.run:
                times = runs.setdefault(node.name, [0.0] * (_PROFILED_RUNS - 1))
                times[event.run - 1] += event.self_us
        survey.rank(findings, graph, {name: median(times) for name, times in runs.items()})


def _try(
    bench: Bench,
    proposals: dict[tuple[Fix, ...], list[int]],
    advice: Advice,
    seconds: float,
    progress: Progress,
) -> list[Candidate]:
    """Each remedy on its own, in the order of the misses, for as many as there is time."""
    start, allowed = time.monotonic(), max(seconds, LEAST_S)
    # A slow model may overrun the budget to time a few, but not many times over.
    least = max(min(bench.room(3 * allowed), _LEAST_REMEDIES), 1)
    tried: list[Candidate] = []
    entrants: list[Candidate] = []
    for done, (fixes, misses) in enumerate(proposals.items()):
        left = allowed - (time.monotonic() - start)
        if len(entrants) >= max(bench.room(left), least):
            candidate = bench.untried(fixes)
        else:
            progress("Applying and checking remedies", 0.3 * done / len(proposals))
            candidate = bench.prepare(fixes)
        candidate.remedy.misses = misses
        entrants += [candidate] if candidate.spec else []
        tried += [candidate] if misses or candidate.remedy.outcome != "no_effect" else []
    if entrants:
        left = max(seconds - (time.monotonic() - start), 0)
        result = bench.time(entrants, _SCREENING * left, within(progress, 0.3, 0.8))
        advice.default_us = result.latency_us(DEFAULT)
        advice.warnings += result.warnings(DEFAULT)
        # Among ten that do nothing, one often seems faster. So each of those is timed anew.
        promising = [e for e in entrants if e.remedy.gain and e.remedy.gain.verdict == "faster"]
        if promising:
            bench.time(promising, (1 - _SCREENING) * left, within(progress, 0.8, 1))
    remedies = [candidate.remedy for candidate in tried]
    advice._remedies = sorted(
        remedies, key=lambda r: (not r.gain, -(r.gain.gain_us if r.gain else 0))
    )
    advice._inputs, advice._assumed = bench.feed.inputs, bench.feed.assumed
    advice.default_nodes = bench.default.remedy.nodes
    return tried
