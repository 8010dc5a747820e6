"""Finding the graph that each profile ran, and comparing two profiles through their graphs."""

import os
from collections.abc import Sequence
from statistics import mode

from otxgraph.analysis.diff.spans import find_span
from otxgraph.analysis.trace.gains import attribute_profiles
from otxgraph.analysis.trace.placed import AS_GIVEN, Placed, place, shapes_differ
from otxgraph.analysis.trace.rows import ProfileGains
from otxgraph.capture.records import CPU, Level
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress
from otxgraph.model.optimized import load_as_run
from otxgraph.profiles.events import Recording
from otxgraph.profiles.join import Source
from otxgraph.report.words.trace import gain_warnings
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.diff.run import record_levels


def place_profiles(
    sources: Sequence[Source], models: Sequence[StrPath], python: str | None, progress: Progress
) -> list[Placed]:
    """Use each model as it is if that is what ran, and otherwise ORT's graph of it that did."""
    if len(models) not in (1, len(sources)):
        raise OtxgraphError(
            f"--model: {len(models)} were given for {len(sources)} profiles. Give one for all, or "
            "one for each in the same order."
        )
    labels = [os.fspath(model) for model in models] * (len(sources) // len(models))
    files = {label: load_as_run(label) for label in dict.fromkeys(labels)}
    found = [
        place(source, label, [Level(AS_GIVEN, files[label])], files[label])
        for source, label in zip(sources, labels, strict=True)
    ]
    # Profiles of one model are compared on graphs of one origin.
    optimize = {label for label, placed in zip(labels, found, strict=True) if placed is None}
    levels: dict[tuple[str, str], list[Level]] = {}
    placements = []
    for source, label, placed in zip(sources, labels, found, strict=True):
        if label in optimize:
            key = label, _provider(source.recording)
            if key not in levels:
                levels[key] = _levels(source, *key, python, progress)
            placed = place(source, label, levels[key], files[label]) or placed
        if placed is None:
            raise _not_its_graph(source, label, "as it is or at any level of this ONNX Runtime")
        placements.append(placed)
    return placements


def _not_its_graph(source: Source, model: str, tried: str) -> OtxgraphError:
    return OtxgraphError(
        f"{source.files[0]}: is not a profile of {model} {tried}. Give as --model the graph that "
        "the profiled session saved (SessionOptions.optimized_model_filepath), or its ORT as "
        "--python."
    )


def _provider(recording: Recording) -> str:
    return mode([n.provider for n in recording.nodes if n.provider not in ("", CPU)] or [CPU])


def _levels(
    source: Source, model: str, provider: str, python: str | None, progress: Progress
) -> list[Level]:
    """Where the profile's provider is missing, the CPU's graphs may still be the same."""
    try:
        with open_runner(model, RunOptions(provider, python=python)) as runner:
            return record_levels(runner, progress)[0]
    except OtxgraphError as error:
        if provider != CPU:
            return _levels(source, model, CPU, python, progress)
        tried = f"as it is, and it cannot be optimized here ({str(error).rstrip('.')})"
        raise _not_its_graph(source, model, tried) from error


def compare_profiles(before: Placed, after: Placed, warnings: list[str]) -> ProfileGains:
    """Attribute the difference between two profiles to the rewrites between their graphs."""
    one_model = before.levels[0] is after.levels[0]
    if one_model and len(before.levels) > len(after.levels):
        before, after = after, before
    recordings = before.source.recording, after.source.recording
    if len({(bool(each.device), each.is_asynchronous) for each in recordings}) > 1:
        raise OtxgraphError(
            f"{before.source.files[0]} and {after.source.files[0]}: only one ran on a device or "
            "has its times, so their nodes cannot be compared. Profile both alike, or leave out "
            "--model."
        )
    ends = [Level("before", before.graph), Level("after", after.graph)]
    span = find_span(after.levels[len(before.levels) - 1 :] if one_model else ends)
    sides = before.side(), after.side()
    found = attribute_profiles(*sides, span)
    totals = [side.totals for side in sides]
    warnings += gain_warnings(found, totals, shapes_differ(before, after, span))
    return found
