"""Joining CUPTI's records to nodes: by when and where work was launched, never when it ran."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from otxgraph.capture.records import Work
from otxgraph.profiles.events import TRUNCATION_US, DeviceEvent, NodeEvent, Recording


class ApiCall(Struct, array_like=True):
    """A runtime or driver call, on CUPTI's clock."""

    correlation: int
    thread: int
    start_ns: int
    end_ns: int


class DeviceWork(Struct, array_like=True):
    """What the call with the same correlation id made the device do."""

    correlation: int
    kind: Work
    name: str
    start_ns: int
    end_ns: int
    bytes: int | None = None


class Activity(Struct):
    """CUPTI's records of some runs. ``to_epoch_ns`` added to its times gives Unix time."""

    calls: list[ApiCall]
    work: list[DeviceWork]
    dropped: int
    to_epoch_ns: int


def correlate(recording: Recording, activity: Activity, profile_start_ns: int) -> list[DeviceEvent]:
    """Give each piece of device work the innermost node that was running its launch call.

    Work whose call is missing, or was made outside any node, has no owner. CUPTI gives 0 for
    times that it could not collect; such work has no duration.
    """
    threads: dict[int, list[tuple[float, int]]] = {}
    for index, node in enumerate(recording.nodes):
        threads.setdefault(node.thread, []).append((node.start_us, -index))
    for starts in threads.values():
        starts.sort()  # On a tie the inner event, which finished first, comes last.
    calls = {call.correlation: call for call in activity.calls if call.end_ns}
    shift_ns = activity.to_epoch_ns - profile_start_ns

    events = []
    for work in sorted(activity.work, key=lambda work: work.correlation):
        call = calls.get(work.correlation)
        duration = (
            (work.end_ns - work.start_ns) / 1000 if 0 < work.start_ns <= work.end_ns else None
        )
        event = DeviceEvent(work.name, work.kind, duration, bytes=work.bytes)
        if call:
            launched_us = ((call.start_ns + call.end_ns) // 2 + shift_ns) / 1000
            event.owner = _running(recording.nodes, threads.get(call.thread, []), launched_us)
            event.run = run_at(recording.runs, launched_us)
        elif duration is not None:
            # Runs end with a synchronize, so its own time does tell its run, though not its node.
            event.run = run_at(recording.runs, (work.start_ns + shift_ns) / 1000)
        events.append(event)
    return events


def run_at(runs: Sequence[tuple[float, float]], time_us: float) -> int | None:
    """The number of the inference under way at a time."""
    index = bisect_right(runs, (time_us, float("inf"))) - 1
    return index if index >= 0 and time_us < runs[index][1] + TRUNCATION_US else None


def _running(
    nodes: Sequence[NodeEvent], starts: list[tuple[float, int]], time_us: float
) -> int | None:
    position = bisect_right(starts, (time_us, 1))
    index = -starts[position - 1][1] if position else None
    while index is not None:
        if time_us < nodes[index].start_us + nodes[index].duration_us + TRUNCATION_US:
            break
        index = nodes[index].parent
    return index
