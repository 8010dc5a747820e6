"""An Nsight Systems capture as a recording, alone or with ORT's profile of the same process."""

import re
from dataclasses import replace
from typing import cast

from otxgraph.capture.records import Work
from otxgraph.common.errors import OtxgraphError
from otxgraph.profiles.clocks import find_offsets
from otxgraph.profiles.correlate import Activity, ApiCall, DeviceWork, correlate
from otxgraph.profiles.events import DeviceEvent, NodeEvent, Recording, finish, nest
from otxgraph.profiles.nsys_rows import Report, Row

# A build with --enable_nvtx_profile calls each node's range OP.SLOT(NAME). nsys puts its domain
# before that, and with the option nvtx-name puts the range before a kernel's name.
_NODE = r"(?:\w*:)?([A-Z]\w*)\.(\d{1,9})\((.*?)\)"
_NODE_RANGE, _NODE_KERNEL = re.compile(_NODE, re.S), re.compile(_NODE + "/(.+)", re.S)
_NO_THREAD = -1


def nsys_recording(report: Report) -> Recording:
    """Kernels have nodes only where ORT marked those with NVTX ranges."""
    recording = Recording(warnings=list(report.warnings))
    ranges = [*report.rows.get("api", ()), *report.rows.get("nvtx", ())]
    for row in sorted(ranges, key=lambda row: (row.start_us or 0) + row.duration_us):
        if row.kind == "nvtx" and (found := _NODE_RANGE.fullmatch(row.name)):
            recording.nodes.append(_node(found, row))
        else:
            recording.add_range(row.kind, row.name.removeprefix(":"), row.duration_us, row.count)
    timed = all(row.start_us is not None for row in report.rows.get("nvtx", ()))
    if timed:
        recording.nodes.sort(key=finish)
        nest(recording.nodes)
    if timed and recording.nodes and (launches := _launches(report)):
        recording.device = _correlate(recording, launches, [0.0] * len(launches))
        return recording

    work = sorted(report.work, key=lambda row: (row.correlation or 0, row.start_us or 0))
    recording.in_order = all(row.start_us is not None for row in work if row.kind == "kernel")
    known = {(node.name, node.slot): index for index, node in enumerate(recording.nodes)}
    for row in work:
        event = DeviceEvent(row.name, cast(Work, row.kind), row.duration_us, launches=row.count)
        if found := _NODE_KERNEL.fullmatch(row.name):
            node = _node(found, Row("nvtx", "", 0.0, 0))
            event.name = found[4]
            event.owner = known.setdefault((node.name, node.slot), len(recording.nodes))
            if event.owner == len(recording.nodes):
                recording.nodes.append(node)
        recording.device.append(event)
    return recording


def join_nsys(profile: Recording, report: Report) -> Recording:
    """The profile, with the work that its inferences launched.

    Raises:
        OtxgraphError: They cannot be joined. The message is only the reason.
    """
    launches = _launches(report)
    if not launches:
        raise OtxgraphError(
            "it does not tell who launched each kernel. Give the SQLite export, or both "
            "cuda_gpu_trace and cuda_api_trace"
        )
    threads = {node.thread for node in profile.nodes}
    ours = [(work, call) for work, call in launches if call and call.thread in threads]
    if not ours:
        raise OtxgraphError(
            "none of its kernels was launched by a thread of the profile. Run the process that "
            "writes the profile under nsys"
        )
    spans = [(call.thread or 0, call.start_us or 0.0, call.duration_us) for _, call in ours]
    offsets = find_offsets(profile, spans)
    placed = [(pair, found) for pair, found in zip(ours, offsets, strict=True) if found]
    events = _correlate(
        profile,
        [pair for pair, _ in placed],
        [found.offset_us for _, found in placed],
        [found.sure for _, found in placed],
    )
    device = [event for event in events if event.run is not None or event.owner is not None]
    return replace(profile, device=device, warnings=profile.warnings + report.warnings)


def _node(found: re.Match[str], row: Row) -> NodeEvent:
    op, slot, name = found[1], int(found[2]), found[3]
    times = row.start_us or 0.0, row.duration_us, row.duration_us
    return NodeEvent(name or f"{op}_{slot}", op, "", slot, row.thread or 0, *times, calls=row.count)


def _launches(report: Report) -> list[tuple[Row, Row | None]]:
    """Each piece of device work with the call that launched it, in launch order.

    Correlation ids start again in each process, and cuda_gpu_trace does not name the process.
    Empty where kernels cannot be tied to calls, as in summaries.
    """
    calls: dict[int | None, dict[int | None, Row]] = {}
    for row in report.rows.get("api", ()):
        if row.correlation is not None:
            calls.setdefault(row.correlation, {}).setdefault(row.process, row)
    found = []
    for work in report.work:
        callers = calls.get(work.correlation, {})
        only = next(iter(callers.values())) if len(callers) == 1 else None
        found.append((work, only if work.process is None else callers.get(work.process)))
    tied = {work.kind for work, call in found if call}
    if (
        not tied
        or any(work.start_us is None for work, _ in found)
        or ("kernel" in report.rows and "kernel" not in tied)
    ):
        return []
    return sorted(
        found, key=lambda pair: ((pair[1] or pair[0]).start_us or 0, pair[0].start_us or 0)
    )


def _correlate(
    recording: Recording,
    launches: list[tuple[Row, Row | None]],
    offsets_us: list[float],
    sure: list[bool] | None = None,
) -> list[DeviceEvent]:
    """Put each launch on the recording's clock. One that is not sure gets a run but no node."""
    activity = Activity([], [], 0, 0)
    for number, ((work, call), offset_us) in enumerate(zip(launches, offsets_us, strict=True)):
        activity.work.append(DeviceWork(number, cast(Work, work.kind), work.name, 0, 0))
        if call:
            start_ns = round(((call.start_us or 0.0) + offset_us) * 1000)
            thread = (call.thread or 0) if sure is None or sure[number] else _NO_THREAD
            end_ns = start_ns + round(call.duration_us * 1000)
            activity.calls.append(ApiCall(number, thread, start_ns, end_ns))
    events = correlate(recording, activity, 0)
    for event, (work, _) in zip(events, launches, strict=True):
        event.duration_us = work.duration_us
        if found := _NODE_KERNEL.fullmatch(work.name):
            event.name = found[4]
    return events
