"""``compare``: two models, captures, baselines, ORT builds or providers against each other."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from msgspec import structs

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.device import gpu_state
from otxgraph.analysis.compare.baseline import from_baseline, to_baseline
from otxgraph.analysis.compare.differences import compare_sides
from otxgraph.analysis.compare.extracts import digest_inputs, extract_all
from otxgraph.analysis.compare.gates import Gate
from otxgraph.analysis.compare.matched import compare_matched, compare_unmatched
from otxgraph.analysis.compare.outputs import pair_names
from otxgraph.analysis.compare.rows import CompareResult
from otxgraph.analysis.compare.sides import Side, last_level_times, side_of
from otxgraph.analysis.outputs import precisions
from otxgraph.capture.baseline import check_writable, is_baseline, read_baseline, write_baseline
from otxgraph.capture.file import read_capture
from otxgraph.capture.pair import AFTER, BEFORE
from otxgraph.capture.records import CPU, distinct
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, write_together
from otxgraph.common.progress import Progress, within
from otxgraph.common.reading import read_head
from otxgraph.common.rows import as_json
from otxgraph.report.explanation import explanation_result, explanation_warnings
from otxgraph.report.exports.comparison import comparison_markdown
from otxgraph.report.page import html
from otxgraph.report.page.compare import comparison_page
from otxgraph.report.page.view import View
from otxgraph.report.words.compare import gate_notes
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.deployed import SessionArguments
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs import caches
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.inputs.wire import from_wire
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values
from otxgraph.workflows.job import Job
from otxgraph.workflows.pair.jobs import both, is_twice, options_for_both
from otxgraph.workflows.pair.run import matched_pair
from otxgraph.workflows.recording import record_misses, record_outputs, start_capture
from otxgraph.workflows.timing.sides import LiveSide, measure_sides

FILE_NAMES = "compare.html", "compare.md", "compare.json"
_ONNX_JSON = re.compile(rb'"(ir_version|irVersion)"')


def jobs_for(
    job: Job,
    other: StrPath | None,
    provider: str | Sequence[str],
    python: str | Sequence[str | None] | None,
    **session: Unpack[SessionArguments],
) -> tuple[Job, Job]:
    """A's job and B's, from arguments that are given once for both or once for each."""
    if other is None and (isinstance(python, str) or len(python or ()) == 1):
        python = None, both(python, "--python")[1]
    models = job.model, job.model if other is None else other
    if other is None and (files := session.get("session_options")) and not is_twice(files):
        session["session_options"] = None, both(files, "--session-options")[1]
    options = options_for_both(job.options, provider, python, **session)
    a, b = (Job(os.fspath(m), own, job.inputs) for m, own in zip(models, options, strict=True))
    if other is None and (_read_stored(a.model) or a.options == b.options):
        raise OtxgraphError(
            f"{a.model}: there is nothing to compare it with. Give B, or for a model --python EXE, "
            "--session-options FILE, or --provider twice."
        )
    return a, b


def compare(
    jobs: tuple[Job, Job],
    gates: Sequence[Gate],
    seed_given: bool,
    budget: float,
    output_dir: StrPath | None,
    progress: Progress,
) -> CompareResult:
    check_budget(budget)
    stored = [_read_stored(job.model) for job in jobs]
    directory = None if output_dir is None else make_directory(output_dir)
    page = None
    if like := stored[0] or stored[1]:
        a, b = (
            side or _run(_as_recorded(job, like, seed_given), like, budget, progress)
            for job, side in zip(jobs, stored, strict=True)
        )
        result = compare_sides(a, b, gates)
    else:
        result, analysis = _compare_live(jobs, gates, budget, progress, bool(directory))
        if directory:
            view = View(explanation_result(analysis), analysis.history)
            page, _ = html.render(view, notes=gate_notes(result))
    if directory:
        page = page or comparison_page(result)
        texts = page, comparison_markdown(result), json.dumps(as_json(result))
        write_together(directory, dict(zip(FILE_NAMES, texts, strict=True)))
    return result


def _compare_live(
    jobs: tuple[Job, Job], gates: Sequence[Gate], budget: float, progress: Progress, for_page: bool
) -> tuple[CompareResult, Analysis]:
    with matched_pair(jobs, within(progress, 0, 0.35), weigh_layers=for_page) as matched:
        analysis = matched.time(budget, within(progress, 0.35, 0.9))
        progress("Looking for missed fusions", 0.9)
        sides = []
        for key, own in zip((BEFORE, AFTER), matched.sides, strict=True):
            level = distinct(own.capture.levels)[-1][0].name
            times = {level: analysis.node_times[key]} if analysis.node_times else {}
            record_misses(own.runner, own.capture, times)
            untimed = structs.replace(own.capture, executions={}, replicates=[])
            side = side_of(untimed, "live", timed=(analysis.latencies, key))
            sides.append(_with_outputs(side, own.runner, own.feed, own.outputs))
    a, b = sides
    if matched.inputs:  # One set of values, cast to each side's type, is the same input.
        b.inputs_digest = a.inputs_digest
    if jobs[0] == jobs[1]:
        b.warnings.append("It is the same as A. To vary --python or --provider, give it twice.")
    pair = analysis.capture.pair
    if pair and pair.problem:
        result = compare_unmatched(a, b, gates, analysis)
        result.warnings.append(pair.problem)
    else:
        result = compare_matched(a, b, gates, analysis)
    own_warnings = set(analysis.capture.warnings)
    result.warnings.extend(w for w in explanation_warnings(analysis) if w not in own_warnings)
    return result, analysis


def save_baseline(job: Job, path: Path, budget: float, progress: Progress) -> list[str]:
    """Record a model or a capture, and return the warnings."""
    check_budget(budget)
    check_writable(path)
    side = _read_stored(job.model) or _run(job, None, budget, progress)
    write_baseline(to_baseline(side), path)
    if side.failure:
        side.warnings.append(f"Level {side.failure.level} fails: {side.failure.message}.")
    if side.wrong:
        side.warnings.append(f"Optimization changes the output {side.wrong}.")
    return side.warnings


def _read_stored(model: StrPath) -> Side | None:
    """None for a model."""
    path = Path(model)
    if is_baseline(path):
        return from_baseline(read_baseline(path))
    is_json = path.name.lower().endswith((".json", ".json.gz"))
    if not os.path.isdir(path) and (not is_json or _ONNX_JSON.search(read_head(path))):
        return None
    capture = read_capture(path)
    if capture.pair:
        raise OtxgraphError(
            f"{model}: compares two models already. Give the capture of one, or read this one "
            "with `otxgraph report`."
        )
    return side_of(capture, "capture")


def _as_recorded(job: Job, like: Side, seed_given: bool) -> Job:
    """The job with a stored side's threads, seed and CPU, where it leaves those open."""
    options = replace(job.options, threads=job.options.threads or like.environment.threads)
    if options.provider == "auto" and like.environment.provider == CPU:
        options = replace(options, provider="cpu")
    inputs = job.inputs if seed_given else replace(job.inputs, seed=like.seed)
    return Job(job.model, options, inputs)


def _run(job: Job, like: Side | None, budget: float, progress: Progress) -> Side:
    """A model by itself, with its nodes timed by profiles as a baseline's were."""
    progress("Reading the model", 0)
    with job.open() as runner:
        feed = _feed(runner, job.inputs, like)
        capture = start_capture(runner, feed, job.inputs.seed, within(progress, 0, 0.2))
        live = LiveSide(runner, capture, feed, record_outputs(runner, capture, feed))
        with runner.timing_failures():
            measure_sides([live], budget, within(progress, 0.2, 0.9))
        progress("Looking for missed fusions", 0.9)
        record_misses(runner, capture, last_level_times(capture)[0])
    side = _with_outputs(side_of(capture, "live", live.calibration_us), runner, feed, live.outputs)
    if (state := gpu_state(capture.gpu_samples)) and state.throttled:
        side.warnings.append(f"The GPU was throttled: {', '.join(state.throttled)}.")
    return side


def _feed(runner: ModelRunner, wanted: InputOptions, like: Side | None) -> Feed:
    """At a stored side's shapes where this model takes them, and else at its own."""
    if like and not (wanted.dims or wanted.given is not None):
        known = {fed.name: fed.shape for fed in like.inputs}
        theirs = pair_names([value.name for value in runner.model.signature], known)
        shapes = {name: known[other] for name, other in theirs.items()}
        with suppress(OtxgraphError):
            feed = feed_for(runner, replace(wanted, shapes={**shapes, **wanted.shapes}))
            runner.outputs("disable", feed)
            return feed
    return feed_for(runner, wanted)


def _with_outputs(side: Side, runner: ModelRunner, feed: Feed, outputs: Values) -> Side:
    side.inputs_digest = digest_inputs(_as_arrays(caches.fixed_by_seed(feed)))
    if side.deterministic:
        side.values, side.precision = outputs, precisions(runner.model.graph)
        side.extracts = extract_all(outputs, side.precision)
    return side


def _as_arrays(values: list[Any]) -> list[Any]:
    return [_as_arrays(v) if isinstance(v, list) else np.asarray(from_wire(v)) for v in values]
