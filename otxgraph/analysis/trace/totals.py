"""Summing a recording's events by node and by kernel."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from msgspec.structs import replace

from otxgraph.analysis.trace import rows
from otxgraph.analysis.trace.outside import outside_nodes
from otxgraph.capture.records import Counters
from otxgraph.common.groups import grouped
from otxgraph.profiles.events import DeviceEvent, NodeEvent, Recording, known_sum
from otxgraph.profiles.join import Source
from otxgraph.profiles.node_table import node_table

Origins = Sequence[list[str] | None]


class Totals(NamedTuple):
    """One recording's rows. :func:`trace_result` adds their sums to ``recording``."""

    recording: rows.RecordingRow
    nodes: list[rows.NodeTotal]
    kernels: list[rows.KernelTotal]
    ranges: list[rows.RangeTotal]
    warnings: list[str]


def sum_events(source: Source, origins: Origins | None, notes: list[str]) -> Totals:
    """The totals of a recording. ``origins`` gives the model's nodes behind each node event."""
    recording = source.recording
    first = _first_events(recording.nodes)
    groups = grouped(
        recording.device, lambda e: (None if e.owner is None else first[e.owner], e.name, e.kind)
    )
    kernels = [
        _sum_kernel(events, None if owner is None else recording.nodes[owner].name)
        for (owner, _, _), events in groups.items()
    ]
    setup = [e.duration_us for e in recording.device if e.run is None and e.owner is None]
    row = rows.RecordingRow(
        format=source.format,
        files=list(map(str, source.files)),
        runs=len(recording.runs) if source.format == "ort" else None,
        run_us=known_sum(end - start for start, end in recording.runs),
        outside_nodes=outside_nodes(recording) if source.format == "ort" else None,
        setup_us=known_sum([0, *setup]) if recording.runs and kernels else None,
        notes=notes,
        details=rows.ProfileDetails(source.counted or None),
    )
    ranges = [
        rows.RangeTotal(name, kind, calls, round(duration_us, 3))
        for (kind, name), (calls, duration_us) in recording.ranges.items()
    ]
    return Totals(row, _sum_nodes(recording, first, origins), kernels, ranges, recording.warnings)


def _first_events(events: Sequence[NodeEvent]) -> list[int]:
    """For each event, the index of the first event of the same node."""
    # Names and slots repeat between subgraphs, so the node around one is part of its identity.
    identities: dict[tuple[str, str, int | None, int | None], int] = {}
    keys = [0] * len(events)
    for index in reversed(range(len(events))):
        event = events[index]
        outer = None if event.parent is None else keys[event.parent]
        keys[index] = identities.setdefault((event.name, event.op, event.slot, outer), index)
    first: dict[int, int] = {}
    return [first.setdefault(key, index) for index, key in enumerate(keys)]


def _sum_nodes(
    recording: Recording, first: list[int], origins: Origins | None
) -> list[rows.NodeTotal]:
    """A total per node, in the order of first run."""
    events, table = recording.nodes, node_table(recording, first)
    on_device = any(event.owner is not None for event in recording.device)
    totals = []
    for column, index in enumerate(table.nodes):
        event, calls = events[index], int(table.calls[0, column])
        total = rows.NodeTotal(
            event.name,
            event.op,
            host_us=round(float(table.host_us[0, column]), 3) if calls else None,
            device_us=round(float(table.device_us[0, column]), 3) if on_device else None,
            calls=calls or None,
            launches=int(table.launches[0, column]) if on_device else None,
            provider=event.provider or None,
            parent=None if event.parent is None else events[event.parent].name,
            origins=origins[index] if origins else None,
        )
        totals.append(total)
    return totals


def _sum_kernel(events: list[DeviceEvent], node: str | None) -> rows.KernelTotal:
    counted = [event for event in events if event.counters]
    means: dict[str, Any] = {}
    for name in Counters.__struct_fields__ if counted else ():
        read = [(v, e) for e in counted if (v := getattr(e.counters, name)) is not None]
        if read:
            # A share of the device is averaged over time, and bytes over launches.
            timed = name.endswith("_percent") and all(event.duration_us for _, event in read)
            weights = [(event.duration_us or 0) if timed else event.launches for _, event in read]
            means[name] = round(fmean([value for value, _ in read], weights), 6)
    launches = sum(event.launches for event in events)
    duration_us = known_sum(event.duration_us for event in events)
    return rows.KernelTotal(events[0].name, events[0].kind, launches, duration_us, node, **means)


def trace_result(
    recordings: Sequence[Totals], attribution: rows.ProfileGains | None, warnings: list[str]
) -> rows.TraceResult:
    """Put the recordings' rows in one table each, and their warnings before ``warnings``."""
    numbered = list(enumerate(recordings))
    kernels = [replace(row, recording=i) for i, totals in numbered for row in totals.kernels]
    own_warnings = [warning for totals in recordings for warning in totals.warnings]
    return rows.TraceResult(
        format="+".join(dict.fromkeys(totals.recording.format for totals in recordings)),
        kernels=sum(row.launches for row in kernels),
        kernel_us=known_sum(row.duration_us for row in kernels),
        nodes=[replace(row, recording=i) for i, totals in numbered for row in totals.nodes],
        by_kernel=kernels,
        ranges=[replace(row, recording=i) for i, totals in numbered for row in totals.ranges],
        recordings=list(map(_recording_row, recordings)),
        attribution=attribution,
        warnings=list(dict.fromkeys(own_warnings + warnings)),
    )


def _recording_row(totals: Totals) -> rows.RecordingRow:
    kernels = totals.kernels
    kernel_us = known_sum(row.duration_us for row in kernels)
    on_nodes = known_sum(node.device_us for node in totals.nodes)
    by_kind = {
        kind: rows.KindTotal(sum(r.launches for r in own), known_sum(r.duration_us for r in own))
        for kind, own in grouped(kernels, lambda row: row.kind).items()
    }
    return replace(
        totals.recording,
        nodes=len(totals.nodes),
        host_us=known_sum(node.host_us for node in totals.nodes),
        kernels=sum(row.launches for row in kernels),
        kernel_us=kernel_us,
        unattributed_us=kernel_us and known_sum([kernel_us, -(on_nodes or 0)]),
        by_kind=by_kind,
    )
