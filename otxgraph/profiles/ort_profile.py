"""ORT's profile JSON: node events, their nesting, and any device events."""

import sys
from bisect import bisect_right
from collections import Counter
from pathlib import Path

import msgspec

from otxgraph.capture.records import Work
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.groups import grouped
from otxgraph.profiles.correlate import run_at
from otxgraph.profiles.events import DeviceEvent, NodeEvent, Recording, finish_order, nest
from otxgraph.profiles.ort_json import read_events

_SUFFIX = "_kernel_time"
_SHAPES = msgspec.json.Decoder(list[dict[str, tuple[int, ...]]])


def read_ort_profile(path: Path) -> Recording:
    """Read a profile of any ORT version, gzipped or cut off."""
    recording = Recording()
    nodes, intern = recording.nodes, sys.intern
    runs: list[tuple[float, float, int]] = []
    latest: dict[str, int] = {}
    seen: set[tuple[str, int | None]] = set()
    kernels: list[tuple[DeviceEvent, float, str]] = []
    programs: dict[str, list[DeviceEvent]] = {}
    for event in read_events(path, recording.warnings):
        name, args = event.name, event.args
        if event.cat == "Node":
            if not name.endswith(_SUFFIX):
                continue  # _fence_before and _fence_after, until ORT 1.20.
            index = latest[name] = len(nodes)
            node = NodeEvent(
                intern(name[: -len(_SUFFIX)]),
                intern(args.op_name),
                intern(args.provider),
                args.node_index,
                event.tid,
                event.ts,
                event.dur,
                event.dur,
            )
            nodes.append(node)
            if (name, args.node_index) not in seen:
                seen.add((name, args.node_index))
                recording.shapes[index] = _shapes(args.output_type_shape)
        elif event.cat == "Kernel":
            kind: Work = "copy" if name.startswith("Memcpy") else "kernel"
            kernel = DeviceEvent(intern(name), kind, event.dur, latest.get(args.parent_name))
            recording.device.append(kernel)
            kernels.append((kernel, event.ts, intern(args.ort_event_name)))
        elif event.cat == "Api" and name.count("&") >= 2:
            node_name, _, program = name.rsplit("&", 2)
            recording.device.append(DeviceEvent(intern(program), "kernel", event.dur))
            programs.setdefault(node_name, []).append(recording.device[-1])
        elif name.endswith(_SUFFIX):
            raise OtxgraphError(
                f"{path}: the node event {name!r:.200} has the category {event.cat!r:.40}, not "
                "'Node'. Give the file that end_profiling() wrote."
            )
        elif name == "model_run":
            runs.append((event.ts, event.ts + event.dur, event.tid))
        elif name == "profile_truncated":
            recording.dropped = args.dropped_event_count
            recording.warnings.append(
                f"ORT's event limit was reached; {recording.dropped:,} later events are missing."
            )
        elif event.cat == "Session" and name.startswith(("model_loading", "session_init")):
            recording.add_range("session", name, event.dur)
    if not (recording.nodes or recording.runs or recording.device):
        raise OtxgraphError(
            f"{path}: holds no ONNX Runtime inference. Set SessionOptions.enable_profiling, run "
            "the model, and call end_profiling()."
        )
    if order := finish_order(nodes):
        _reorder(recording, order)
    if overlaps := nest(nodes):
        recording.warnings.append(
            f"{path}: {overlaps:,} of its node events overlap another on the same thread, so time "
            "may be counted twice. It was edited or merged, or the system's clock was set."
        )
    _number_runs(recording, runs)
    if _SUFFIX in latest:
        _name_unnamed(nodes)
    _place_kernels(recording, kernels)
    _assign_programs(recording, programs)
    return recording


def _reorder(recording: Recording, order: list[int]) -> None:
    """For a profile that a tool saved again, sorted by start."""
    moved = {old: new for new, old in enumerate(order)}
    recording.nodes[:] = [recording.nodes[index] for index in order]
    recording.shapes = {moved[index]: shapes for index, shapes in recording.shapes.items()}
    for event in recording.device:
        event.owner = None if event.owner is None else moved[event.owner]


def _number_runs(recording: Recording, runs: list[tuple[float, float, int]]) -> None:
    """Threads that share a session have overlapping runs, so a node's own thread decides."""
    runs.sort()
    recording.runs = [(start, end) for start, end, _ in runs]
    own = grouped(range(len(runs)), lambda number: runs[number][2])
    threads = {key: ([recording.runs[n] for n in numbers], numbers) for key, numbers in own.items()}
    everyone = recording.runs, list(range(len(runs)))  # For the parallel executor's threads.
    for node in recording.nodes:
        spans, numbers = threads.get(node.thread, everyone)
        index = run_at(spans, node.start_us)
        node.run = None if index is None else numbers[index]


def _name_unnamed(nodes: list[NodeEvent]) -> None:
    """Early versions tell unnamed nodes apart only by their order, which every run repeats."""
    turns: Counter[tuple[str, int | None, int]] = Counter()
    for node in nodes:
        if node.name:
            continue
        if node.slot is not None:
            node.name = f"{node.op}_{node.slot}"
        elif node.parent is not None:
            node.name = node.op  # Another node cannot be told from another iteration.
        else:
            turns[key := (node.op, node.run, node.thread)] += 1
            node.name = f"{node.op}#{turns[key]}"


def _shapes(raw: msgspec.Raw) -> list[tuple[str, tuple[int, ...]]]:
    try:
        return [item for output in _SHAPES.decode(raw) for item in output.items()]
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return []


def _place_kernels(recording: Recording, kernels: list[tuple[DeviceEvent, float, str]]) -> None:
    """A profiling build's kernels follow their node in the file, however late they ran.

    The plugin provider's do not, but name it. They belong to its latest call before them.
    """
    nodes = recording.nodes
    calls = _calls_by_name(recording) if any(name for _, _, name in kernels) else {}
    for kernel, start_us, name in kernels:
        if name:
            indexes = calls.get(name.removesuffix(_SUFFIX), [])
            earlier = bisect_right(indexes, start_us, key=lambda i: nodes[i].start_us)
            kernel.owner = indexes[max(earlier - 1, 0)] if indexes else None
        owner = kernel.owner
        kernel.run = run_at(recording.runs, start_us) if owner is None else nodes[owner].run


def _assign_programs(recording: Recording, programs: dict[str, list[DeviceEvent]]) -> None:
    """WebGPU's events name their node but have a clock of their own, so deal them out in order."""
    calls = _calls_by_name(recording) if programs else {}
    for name, events in programs.items():
        if name in calls and len(events) % len(calls[name]) == 0:
            for number, event in enumerate(events):
                event.owner = calls[name][number * len(calls[name]) // len(events)]
                event.run = recording.nodes[event.owner].run


def _calls_by_name(recording: Recording) -> dict[str, list[int]]:
    return grouped(range(len(recording.nodes)), lambda index: recording.nodes[index].name)
