"""``compare``: two models, captures, baselines, ORT builds or providers against each other."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from otxgraph.analysis.attribution.device import gpu_state
from otxgraph.analysis.compare import baseline, extracts
from otxgraph.analysis.compare.differences import compare_sides
from otxgraph.analysis.compare.gates import parse_gates
from otxgraph.analysis.compare.sides import Side, side_of
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.outputs import precisions
from otxgraph.analysis.results.comparison import Comparison
from otxgraph.capture.file import read_capture
from otxgraph.capture.records import CPU, Capture, distinct
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, staged, write_atomically
from otxgraph.report.exports.comparison import comparison_markdown
from otxgraph.report.page.compare import comparison_page
from otxgraph.report.words.compare import failure_text
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S, check_budget, timing_failures, within
from otxgraph.runtime.inputs import caches
from otxgraph.runtime.inputs.feed import Feed, InputOptions, from_wire
from otxgraph.runtime.runner import ModelRunner, Progress, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.advise.misses import record_misses
from otxgraph.workflows.compare.timing import Entrant, measure_abreast
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.outputs import feed_for, record_outputs, run_outputs

FILE_NAMES = "compare.html", "compare.md", "compare.json"


def compare(
    a: StrPath,
    b: StrPath | None = None,
    *,
    fail_on: str | Sequence[str] = (),
    provider: str | Sequence[str] = "auto",
    python: str | Sequence[str | None] | None = None,
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    budget: float = DEFAULT_BUDGET_S,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Find the fusions that B lost and gained against A, and what that did to its latency.

    A model that is compared with a capture or a baseline takes its shapes, threads and seed from
    it, unless they are given. Arguments not listed are those of :func:`otxgraph.explain`.

    Args:
        a: A model, a capture or a baseline.
        b: Likewise. If None it is ``a`` again, and a single ``python`` is B's alone.
        fail_on: Gates: ``lost-fusion``, ``slower=5%``, ``outputs``.
        provider: One for both sides, or A's and B's.
        python: Likewise. None is the Python that runs otxgraph.
        output_dir: Where to write the result as HTML, Markdown and JSON.

    Raises:
        OtxgraphError: A side or an argument is unusable.
    """
    gates = parse_gates(fail_on)
    check_budget(budget)
    providers = _pair(provider, "--provider")
    pythons = _pair(python, "--python")
    if b is None and (isinstance(python, str) or len(python or ()) == 1):
        pythons = None, pythons[1]
    models = a, a if b is None else b
    stored = [_read_stored(model) for model in models]
    if b is None and (stored[0] or (providers[0], pythons[0]) == (providers[1], pythons[1])):
        raise OtxgraphError(
            f"{a}: there is nothing to compare it with. Give B, or for a model --python EXE or "
            "--provider twice."
        )
    directory = None if output_dir is None else make_directory(output_dir)
    like = stored[0] or stored[1]
    if like:
        threads = like.environment.threads if threads is None else threads
        seed = like.seed if seed is None else seed
    live = []
    for model, side, name, exe in zip(models, stored, providers, pythons, strict=True):
        if side is None:
            name = "cpu" if name == "auto" and like and like.environment.provider == CPU else name
            settings = device_id, provider_options or {}, threads, exe, timeout, custom_ops
            live.append((model, RunOptions(name, *settings)))
    wanted = InputOptions(dims or {}, shapes or {}, inputs, seed or 0)
    run = _run(live, wanted, like, budget, progress) if live else _Run([])
    one, two = (side or run.sides.pop(0) for side in stored)
    if len(live) == 2 and (os.fspath(a), live[0][1]) == (os.fspath(models[1]), live[1][1]):
        two.warnings.append("It is the same as A. To vary --python or --provider, give it twice.")
    result = compare_sides(one, two, gates, run.race, run.differences)
    if directory:
        record = result.to_dict()
        texts = comparison_page(record), comparison_markdown(record), json.dumps(record)
        with staged(directory) as staging:
            for name, text in zip(FILE_NAMES, texts, strict=True):
                write_atomically(staging / name, text)
    return result


def save_baseline(
    model: StrPath,
    path: StrPath,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    budget: float = DEFAULT_BUDGET_S,
    progress: Progress = silent,
    **options: Any,
) -> list[str]:
    """Write a small file of a model's or a capture's fusions, times and outputs.

    The arguments are those of :func:`otxgraph.explain`.

    Returns:
        Warnings about the recording.

    Raises:
        OtxgraphError: The model or an argument is unusable, or ``path`` is some other file.
    """
    check_budget(budget)
    baseline.check_writable(Path(path))
    side = _read_stored(model)
    if side is None:
        wanted = InputOptions(dims or {}, shapes or {}, inputs, seed)
        (side,) = _run([(model, RunOptions(**options))], wanted, None, budget, progress).sides
    baseline.write_baseline(side, Path(path))
    failed = f"Level {side.failure.level} fails: {side.failure.message}." if side.failure else None
    wrong = side.wrong and f"Optimization changes the output {side.wrong}."
    return [*side.warnings, *filter(None, [failed, wrong])]


def assert_no_regression(
    before: StrPath,
    after: StrPath,
    fail_on: str | Sequence[str] = ("lost-fusion", "outputs"),
    **options: Any,
) -> Comparison:
    """For tests: :func:`compare`, which raises if a gate fails and warns if one cannot judge.

    Without a gate on time, the least possible time is spent on timing.

    Raises:
        AssertionError: A gate failed. The message has each lost fusion's node and blocker.
    """
    __tracebackhide__ = True
    gates = parse_gates(fail_on)
    if not gates:
        raise OtxgraphError("fail_on: is empty, so nothing could fail. Name a gate.")
    if all(gate.name != "slower" for gate in gates):
        options.setdefault("budget", 0)
    result = compare(before, after, fail_on=fail_on, **options)
    record = result.to_dict()
    if not result.passed:
        raise AssertionError(failure_text(record))
    for gate in record["gates"]:
        if gate["status"] == "unknown":
            warnings.warn(f"{gate['gate']} was not judged. {gate['message']}", stacklevel=2)
    return result


def _pair(value: Any, flag: str) -> tuple[Any, Any]:
    values = value if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, 2):
        raise OtxgraphError(f"{flag}: give it once for both sides, or twice for A and then B.")
    return values[0], values[-1]


def _read_stored(model: StrPath) -> Side | None:
    """None for a model."""
    path = Path(model)
    if baseline.is_baseline(path):
        return baseline.read_baseline(path)
    if os.path.isdir(path) or path.name.endswith((".json", ".json.gz")):
        return side_of(read_capture(path), "capture")
    return None


@dataclass
class _Run:
    """The live sides; and for two, their race and how their outputs differ."""

    sides: list[Side]
    race: Latencies | None = None
    differences: dict[str, str] | None = None


def _run(
    live: Sequence[tuple[StrPath, RunOptions]],
    wanted: InputOptions,
    like: Side | None,
    budget: float,
    progress: Progress,
) -> _Run:
    entrants: list[Entrant] = []
    outputs = []
    with ExitStack() as stack:
        for index, (model, options) in enumerate(live):
            part = within(progress, 0.2 * index / len(live), 0.2 * (index + 1) / len(live))
            part("Reading the model", 0)
            runner = stack.enter_context(open_runner(model, options))
            feed = _feed(runner, wanted, like, entrants[0].feed if entrants else None)
            capture = _capture(runner, feed, wanted.seed, part)
            with timing_failures(runner):
                outputs += run_outputs(runner, distinct(capture.levels)[-1][0].name, feed, 1)
            entrants.append(Entrant(runner, capture, feed))
        with timing_failures(entrants[-1].runner):
            race = measure_abreast(entrants, budget, within(progress, 0.2, 0.9))
        progress("Looking for missed fusions", 0.9)
        for entrant in entrants:
            record_misses(entrant.runner, entrant.capture)
    precision = [precisions(entrant.runner.model.graph) for entrant in entrants]
    sides = [_side(*each) for each in zip(entrants, outputs, precision, strict=True)]
    if len(sides) == 1:
        return _Run(sides)
    # The coarser side sets the tolerance.
    coarse = precision[0] | {name: t for name, t in precision[1].items() if t != "float32"}
    return _Run(sides, race, extracts.full_differences(outputs[0], outputs[1], coarse))


def _feed(runner: ModelRunner, wanted: InputOptions, like: Side | None, first: Feed | None) -> Feed:
    """The other side's values or shapes where this model takes them, and else its own."""

    def tried(options: InputOptions) -> Feed:
        feed = feed_for(runner, options)
        run_outputs(runner, "disable", feed, 1)
        return feed

    names = [value.name for value in runner.model.signature]
    if first:
        theirs = extracts.pair_outputs(dict.fromkeys(names), first.values)
        given = {name: from_wire(first.values[other]) for name, other in theirs.items() if other}
        if len(given) == len(first.values) and not any(isinstance(v, list) for v in given.values()):
            with suppress(OtxgraphError):
                feed = tried(InputOptions({}, {}, given, wanted.seed))
                return caches.told_like(feed, first, theirs)
    elif like and not (wanted.dims or wanted.given is not None):
        known = {fed.name: fed.shape for fed in like.inputs}
        theirs = extracts.pair_outputs(dict.fromkeys(names), known)
        shapes = {name: known[other] for name, other in theirs.items() if other}
        with suppress(OtxgraphError):
            return tried(replace(wanted, shapes={**shapes, **wanted.shapes}))
    return feed_for(runner, wanted)


def _capture(runner: ModelRunner, feed: Feed, seed: int, progress: Progress) -> Capture:
    levels, failure = record_levels(runner, progress)
    capture = Capture(
        runner.model.label,
        len(runner.model.graph.nodes),
        runner.environment(),
        levels,
        failure,
        feed.inputs,
        feed.assumed,
        seed,
        warnings=runner.warnings,
    )
    record_outputs(runner, capture, feed)
    return capture


def _side(entrant: Entrant, outputs: Mapping[str, Any], precision: Mapping[str, str]) -> Side:
    side = side_of(entrant.capture, "live", entrant.yardstick_us)
    fed = extracts.tensors("", [_plain(value) for value in caches.fixed_by_seed(entrant.feed)])
    side.fed = extracts.digest(np.array(sorted(f"{v.shape}{extracts.digest(v)}" for _, v in fed)))
    side.outputs = extracts.extract_all(outputs, precision) if side.deterministic else {}
    if (state := gpu_state(entrant.capture.gpu_samples)) and state.throttled:
        side.warnings.append(f"The GPU was throttled: {', '.join(state.throttled)}.")
    return side


def _plain(value: Any) -> Any:
    """A value by its numbers alone, so that int32 and int64 token ids count as the same input."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    array = np.asarray(from_wire(value))
    return array.astype(np.int64) if array.dtype.kind in "iu" else array
