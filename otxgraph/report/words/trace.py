"""What ``trace`` says about its figures."""

from collections.abc import Sequence

import numpy as np

from otxgraph.analysis.attribution.uncertainty import MIN_RUNS
from otxgraph.analysis.statistics import Floats
from otxgraph.analysis.trace.rows import OutsideNodes, ProfileGains
from otxgraph.common.units import duration
from otxgraph.profiles.events import Recording
from otxgraph.profiles.join import Source

_NOTABLE_DRIFT, _NOTABLE_SPREAD = 0.1, 1.25
_UNCALIBRATED = (
    "No calibration was possible: these gains come from one profiled session each, with the "
    "profiler's own cost still in them, which overstates the gain of removing nodes. Confirm them "
    "with `otxgraph explain` on that machine."
)
_NOTABLE_OUTSIDE = 0.2
_OUTSIDE = {
    "device": "The host waits there for the device, and for copies of inputs and outputs.",
    "profiler": "That is about what the profiler itself costs on nodes as short as these.",
    "threads": "The nodes ran on several threads, as under ORT_PARALLEL, which may wait for each "
    "other or for a core. Try ORT_SEQUENTIAL.",
    "unknown": "The profile does not tell why. Look for a busy machine, ORT_PARALLEL, or large "
    "inputs and outputs.",
}


def outside_line(outside: OutsideNodes | None) -> str | None:
    """Says so if much of the time is no node's."""
    if outside is None or outside.share < _NOTABLE_OUTSIDE:
        return None
    return (
        f"{outside.share:.0%} of the inferences' time ({duration(outside.duration_us)}) is outside "
        f"every node. {_OUTSIDE[outside.cause]}"
    )


def notes(source: Source) -> list[str]:
    """What a recording's figures mean, and what was joined to it."""
    recording = source.recording
    lines = _profile_notes(recording) if source.format == "ort" else []
    if source.format == "ncu":
        lines.append("ncu replays each kernel alone, so its durations are not those of a real run.")
    if source.format == "nsys" and recording.device and not recording.nodes:
        lines.append(
            "nsys does not know ORT's nodes. Give its SQLite export together with ORT's "
            "profile of the same process."
        )
    lines += [
        f"{launches:,} launches in {file} were made outside this profile's inferences, and are "
        "left out."
        for file, launches in source.left_out.items()
    ]
    lines += [
        f"{ncu.joined:,} of ncu's {ncu.launches:,} launches are joined, by order and name. "
        "They give counters only: ncu's durations are not used."
        for ncu in source.counted
    ]
    return lines


def _profile_notes(recording: Recording) -> list[str]:
    lines = []
    if len(recording.runs) == 1:
        lines.append("The only inference is a first one, so its times include set-up.")
    if recording.runs and not recording.nodes:
        lines.append("No node was recorded, as when ORT replays a CUDA graph.")
    if recording.is_asynchronous:
        line = "On a device, a node's host time is the time to launch its work."
        if not recording.device:
            line += " This profile has no device times; on CUDA, nsys can add them."
        lines.append(line)
    return lines


def gain_warnings(found: ProfileGains, totals: Sequence[Floats], shapes_differ: bool) -> list[str]:
    """Why the gains from one profile to another may mislead. ``totals`` are each one's runs."""
    files = f"{found.before.file} and {found.after.file}"
    warnings = [_UNCALIBRATED]
    if found.basis == "launch":
        warnings.append(f"{files} have no device times, so these are gains in launch time only.")
    if found.total.verdict is None:
        warnings.append(f"Ranges and verdicts need {MIN_RUNS + 1} inferences in each profile.")
    if shapes_differ:
        warnings.append(
            f"{files} computed tensors of different shapes, so the gains may only show that "
            "their inputs differed."
        )
    if uncertain := [row.kind for row in found.gains if not row.certain]:
        warnings.append(
            f"The nodes of these rewrites are paired by likeness: {', '.join(uncertain)}."
        )
    for side, runs in zip((found.before, found.after), totals, strict=True):
        low, high = np.percentile(runs, [25, 75])
        if high > _NOTABLE_SPREAD * low:
            warnings.append(
                f"The inferences in {side.file} vary from {low:,.0f} to {high:,.0f} µs between "
                "quartiles. The machine was busy, or the inputs changed."
            )
    if abs(found.drift or 0) > _NOTABLE_DRIFT:
        warnings.append(
            f"The unchanged nodes' time changed by {found.drift:+.0%}, so the two sessions did not "
            "run alike. The ranges are wider by that share."
        )
    return warnings
