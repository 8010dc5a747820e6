"""``compare``: two models, captures, baselines, ORT builds or providers against each other."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from otxgraph.analysis.attribution.device import gpu_state
from otxgraph.analysis.compare.baseline import from_baseline, to_baseline
from otxgraph.analysis.compare.differences import compare_sides
from otxgraph.analysis.compare.extracts import digest_inputs, extract_all
from otxgraph.analysis.compare.gates import Gate
from otxgraph.analysis.compare.outputs import pair_names
from otxgraph.analysis.compare.rows import CompareResult
from otxgraph.analysis.compare.sides import Side, last_level_times, side_of
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.outputs import precisions
from otxgraph.capture.baseline import check_writable, is_baseline, read_baseline, write_baseline
from otxgraph.capture.file import read_capture
from otxgraph.capture.records import CPU, distinct
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, write_together
from otxgraph.common.progress import Progress, within
from otxgraph.common.rows import as_json
from otxgraph.report.exports.comparison import comparison_markdown
from otxgraph.report.page.compare import comparison_page
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.deployed import SessionArguments, deployed_pair
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs import caches
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.inputs.wire import from_wire
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.compare.timing import LiveSide, measure_sides
from otxgraph.workflows.job import Job
from otxgraph.workflows.recording import record_misses, record_outputs, start_capture

FILE_NAMES = "compare.html", "compare.md", "compare.json"


def jobs_for(
    job: Job,
    other: StrPath | None,
    provider: str | Sequence[str],
    python: str | Sequence[str | None] | None,
    **session: Unpack[SessionArguments],
) -> tuple[Job, Job]:
    """A's job and B's, from arguments that are given once for both or once for each."""
    providers, pythons = _pair(provider, "--provider"), _pair(python, "--python")
    if other is None and (isinstance(python, str) or len(python or ()) == 1):
        pythons = None, pythons[1]
    models = job.model, job.model if other is None else other
    files = session.get("session_options")
    if (
        other is None
        and files
        and len(own := files if isinstance(files, list | tuple) else [files]) == 1
    ):
        session["session_options"] = None, own[0]
    first, second = (
        replace(job.options, provider=name, python=exe)
        for name, exe in zip(providers, pythons, strict=True)
    )
    a, b = (
        Job(os.fspath(model), options, job.inputs)
        for model, options in zip(models, deployed_pair(first, second, **session), strict=True)
    )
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
    live = [job for job, side in zip(jobs, stored, strict=True) if side is None]
    if like := stored[0] or stored[1]:
        live = [_as_recorded(job, like, seed_given) for job in live]
    ran, latencies = _run(live, like, budget, progress) if live else ([], None)
    a, b = (side or ran.pop(0) for side in stored)
    if not like and jobs[0] == jobs[1]:
        b.warnings.append("It is the same as A. To vary --python or --provider, give it twice.")
    result = compare_sides(a, b, gates, None if like else latencies)
    if directory:
        texts = comparison_page(result), comparison_markdown(result), json.dumps(as_json(result))
        write_together(directory, dict(zip(FILE_NAMES, texts, strict=True)))
    return result


def save_baseline(job: Job, path: Path, budget: float, progress: Progress) -> list[str]:
    """Record a model or a capture, and return the warnings."""
    check_budget(budget)
    check_writable(path)
    side = _read_stored(job.model) or _run([job], None, budget, progress)[0][0]
    write_baseline(to_baseline(side), path)
    if side.failure:
        side.warnings.append(f"Level {side.failure.level} fails: {side.failure.message}.")
    if side.wrong:
        side.warnings.append(f"Optimization changes the output {side.wrong}.")
    return side.warnings


def _pair(value: Any, flag: str) -> tuple[Any, Any]:
    values = value if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, 2):
        raise OtxgraphError(f"{flag}: give it once for both sides, or twice for A and then B.")
    return values[0], values[-1]


def _read_stored(model: StrPath) -> Side | None:
    """None for a model."""
    path = Path(model)
    if is_baseline(path):
        return from_baseline(read_baseline(path))
    if os.path.isdir(path) or path.name.endswith((".json", ".json.gz")):
        return side_of(read_capture(path), "capture")
    return None


def _as_recorded(job: Job, like: Side, seed_given: bool) -> Job:
    """The job with a stored side's threads, seed and CPU, where it leaves those open."""
    options = replace(job.options, threads=job.options.threads or like.environment.threads)
    if options.provider == "auto" and like.environment.provider == CPU:
        options = replace(options, provider="cpu")
    inputs = job.inputs if seed_given else replace(job.inputs, seed=like.seed)
    return Job(job.model, options, inputs)


def _run(
    jobs: Sequence[Job], like: Side | None, budget: float, progress: Progress
) -> tuple[list[Side], Latencies]:
    sides: list[LiveSide] = []
    with ExitStack() as stack:
        for index, job in enumerate(jobs):
            part = within(progress, 0.2 * index / len(jobs), 0.2 * (index + 1) / len(jobs))
            part("Reading the model", 0)
            runner = stack.enter_context(job.open())
            feed = _feed(runner, job.inputs, like, sides[0].feed if sides else None)
            capture = start_capture(runner, feed, job.inputs.seed, part)
            record_outputs(runner, capture, feed)
            with runner.timing_failures():
                (outputs,) = runner.outputs(distinct(capture.levels)[-1][0].name, feed)
            sides.append(LiveSide(runner, capture, feed, outputs))
        with sides[-1].runner.timing_failures():
            latencies = measure_sides(sides, budget, within(progress, 0.2, 0.9))
        progress("Looking for missed fusions", 0.9)
        for side in sides:
            record_misses(side.runner, side.capture, last_level_times(side.capture)[0])
    return [_side(side) for side in sides], latencies


def _feed(runner: ModelRunner, wanted: InputOptions, like: Side | None, first: Feed | None) -> Feed:
    """The other side's values or shapes where this model takes them, and else its own."""

    def tried(options: InputOptions) -> Feed:
        feed = feed_for(runner, options)
        runner.outputs("disable", feed)
        return feed

    names = [value.name for value in runner.model.signature]
    if first:
        theirs = pair_names(names, first.values)
        given = {name: from_wire(first.values[other]) for name, other in theirs.items()}
        if len(given) == len(first.values) and not any(isinstance(v, list) for v in given.values()):
            with suppress(OtxgraphError):
                feed = tried(InputOptions({}, {}, given, wanted.seed))
                return caches.mark_cache_like(feed, first, theirs)
    elif like and not (wanted.dims or wanted.given is not None):
        known = {fed.name: fed.shape for fed in like.inputs}
        theirs = pair_names(names, known)
        shapes = {name: known[other] for name, other in theirs.items()}
        with suppress(OtxgraphError):
            return tried(replace(wanted, shapes={**shapes, **wanted.shapes}))
    return feed_for(runner, wanted)


def _side(live: LiveSide) -> Side:
    side = side_of(live.capture, "live", live.calibration_us)
    side.inputs_digest = digest_inputs(_as_arrays(caches.fixed_by_seed(live.feed)))
    if side.deterministic:
        side.values, side.precision = live.outputs, precisions(live.runner.model.graph)
        side.extracts = extract_all(live.outputs, side.precision)
    if (state := gpu_state(live.capture.gpu_samples)) and state.throttled:
        side.warnings.append(f"The GPU was throttled: {', '.join(state.throttled)}.")
    return side


def _as_arrays(values: list[Any]) -> list[Any]:
    return [_as_arrays(v) if isinstance(v, list) else np.asarray(from_wire(v)) for v in values]
