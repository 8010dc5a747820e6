"""Summing a recording's events by node and by kernel."""

from statistics import fmean

from otxgraph.analysis.results.trace import known_sum
from otxgraph.analysis.totals import KernelTotal, NodeTotal, RangeTotal, Totals
from otxgraph.capture.records import CPU, Counters
from otxgraph.profiles.events import DeviceEvent, Recording
from otxgraph.workflows.trace.files import Source

# Providers whose nodes return only when their work is done.
_BLOCKING = ("cpu", "mkldnn", "dnnl", "openvino", "xnnpack", "acl", "tensorrt", "coreml", "qnn")


def only_launches(recording: Recording) -> bool:
    """Whether some nodes may have returned before their device had done the work."""
    providers = {node.provider or CPU for node in recording.nodes}
    return not all(provider.lower().startswith(_BLOCKING) for provider in providers)


def sum_events(source: Source, origins: list[list[str] | None] | None = None) -> Totals:
    """``origins`` gives the model's nodes behind each node event."""
    recording = source.recording
    nodes, rows = _sum_nodes(recording, origins)
    groups: dict[tuple[int | None, str, str], list[DeviceEvent]] = {}
    for event in recording.device:
        row = None if event.owner is None else rows[event.owner]
        groups.setdefault((row, event.name, event.kind), []).append(event)
    if any(row is not None for row, _, _ in groups):
        for node in nodes:
            node.device_us, node.launches = 0.0, 0
    kernels = []
    for (row, name, kind), events in groups.items():
        kernel = _sum_kernel(name, kind, events)
        kernels.append(kernel)
        if row is not None:
            node = nodes[row]
            kernel.node = node.name
            node.device_us = known_sum([node.device_us, kernel.duration_us])
            node.launches = (node.launches or 0) + kernel.launches

    is_profile = source.format == "ort"
    setup = [e.duration_us for e in recording.device if e.run is None and e.owner is None]
    return Totals(
        format=source.format,
        files=list(map(str, source.files)),
        nodes=nodes,
        kernels=kernels or None,
        ranges=[
            RangeTotal(name, kind, calls, round(duration_us, 3))
            for (kind, name), (calls, duration_us) in recording.ranges.items()
        ],
        runs=len(recording.runs) if is_profile else None,
        run_us=known_sum(end - start for start, end in recording.runs),
        setup_us=known_sum([0, *setup]) if recording.runs and kernels else None,
        notes=[*_notes(source), *source.notes],
        warnings=recording.warnings,
        details=source.details,
    )


def _sum_nodes(
    recording: Recording, origins: list[list[str] | None] | None
) -> tuple[list[NodeTotal], list[int]]:
    """A total per node in the order of first run, and each event's row among them."""
    events = recording.nodes
    # Names and slots repeat between subgraphs, so the node around one is part of its identity.
    identities: dict[tuple[str, str, int | None, int | None], int] = {}
    keys = [0] * len(events)
    for index in reversed(range(len(events))):
        event = events[index]
        outer = None if event.parent is None else keys[event.parent]
        keys[index] = identities.setdefault((event.name, event.op, event.slot, outer), index)
    known: dict[int, int] = {}
    nodes: list[NodeTotal] = []
    host: list[float] = []
    calls: list[int] = []
    rows = []
    for index, (event, key) in enumerate(zip(events, keys, strict=True)):
        row = known.get(key)
        if row is None:
            row = known[key] = len(nodes)
            node = NodeTotal(event.name, event.op, provider=event.provider or None)
            node.parent = None if event.parent is None else events[event.parent].name
            node.origins = origins[index] if origins else None
            nodes.append(node)
            host.append(0.0)
            calls.append(0)
        host[row] += event.self_us
        calls[row] += event.calls
        rows.append(row)
    for node, host_us, count in zip(nodes, host, calls, strict=True):
        if count:
            node.host_us, node.calls = round(host_us, 3), count
    return nodes, rows


def _sum_kernel(name: str, kind: str, events: list[DeviceEvent]) -> KernelTotal:
    launches = sum(event.launches for event in events)
    total = KernelTotal(name, kind, launches, known_sum(event.duration_us for event in events))
    counted = [event for event in events if event.counters]
    for field in Counters.__struct_fields__ if counted else ():
        read = [(v, e) for e in counted if (v := getattr(e.counters, field)) is not None]
        if read:
            # A share of the device is averaged over time, and bytes over launches.
            timed = field.endswith("_percent") and all(event.duration_us for _, event in read)
            weights = [(event.duration_us or 0) if timed else event.launches for _, event in read]
            setattr(total, field, round(fmean([value for value, _ in read], weights), 6))
    return total


def _notes(source: Source) -> list[str]:
    recording, notes = source.recording, []
    if source.format == "ncu":
        return ["ncu replays each kernel alone, so its durations are not those of a real run."]
    if source.format == "nsys":
        if recording.device and not recording.nodes:
            notes.append(
                "nsys does not know ORT's nodes. Give its SQLite export together with ORT's "
                "profile of the same process."
            )
        return notes
    if len(recording.runs) == 1:
        notes.append("The only inference is a first one, so its times include set-up.")
    if recording.runs and not recording.nodes:
        notes.append("No node was recorded, as when ORT replays a CUDA graph.")
    if only_launches(recording):
        notes.append(
            "On a device, a node's host time is the time to launch its work."
            + (
                ""
                if recording.device
                else " This profile has no device times; on CUDA, nsys can add them."
            )
        )
    return notes
