"""A trace for Perfetto or chrome://tracing, with a track for each level.

A capture holds each node's typical time, not the clock, so the nodes are laid end to end.
"""

import json
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.rows import as_json
from otxgraph.report.page.view import View
from otxgraph.report.text import printable

_NAMED_ORIGINS = 3
# Perfetto drops slices that overlap without nesting. Eighths add up exactly, in binary and in ns.
_TICKS_PER_US = 8
_PID = 1


class _Event(Struct, tag_field="ph"):
    name: str
    args: Mapping[str, object]
    tid: int = _PID
    pid: int = _PID


class _Metadata(_Event, tag="M"):
    """Names or orders a process or a track."""


class _Slice(_Event, tag="X", kw_only=True):
    cat: str
    dur: float
    ts: float = 0.0


def as_trace(view: View) -> dict[str, str]:
    tracks: dict[str, list[_Slice]] = {}
    for level in view.levels:
        tracks[level] = list(_nodes(view, level))
        tracks[f"{level}: kernels"] = list(_kernels(view, level))
    tracks = {title: work for title, work in tracks.items() if work}
    if not tracks:
        raise OtxgraphError(
            "perfetto: this capture has no times for single nodes, since its provider cannot be "
            "profiled that way. Use --export csv for the gains."
        )
    title = printable(f"{view.result.model} (typical times, end to end)")
    events: list[_Event] = [_Metadata("process_name", {"name": title})]
    for place, (title, work) in enumerate(tracks.items(), 1):
        events.append(_Metadata("thread_name", {"name": title}, _PID + place))
        events.append(_Metadata("thread_sort_index", {"sort_index": place}, _PID + place))
        events += _end_to_end(_PID + place, work)
    return {"trace.json": json.dumps({"traceEvents": as_json(events), "displayTimeUnit": "ns"})}


def _end_to_end(tid: int, work: Iterable[_Slice]) -> Iterator[_Slice]:
    elapsed_us = start = 0.0
    for each in work:
        elapsed_us += each.dur
        end = round(elapsed_us * _TICKS_PER_US) / _TICKS_PER_US
        yield replace(each, tid=tid, ts=start, dur=end - start)
        start = end


def _origins(view: View, level: str, name: str) -> list[str]:
    return list(map(printable, view.origin_names(level, name)))


def _nodes(view: View, level: str) -> Iterator[_Slice]:
    for name, time_us in view.times(level).items():
        life, origins = view.life(level, name), _origins(view, level, name)
        title = " + ".join(origins[:_NAMED_ORIGINS]) or name
        if origins[_NAMED_ORIGINS:]:
            title += f" + {len(origins) - _NAMED_ORIGINS} more"
        if life.made_by is not None:
            title = f"{life.op}: {title}"
        details = {"op": printable(life.op), "node": printable(name), "origins": origins}
        yield _Slice(printable(title), details, cat=printable(life.op), dur=time_us)


def _kernels(view: View, level: str) -> Iterator[_Slice]:
    for kernel in view.result.kernels:
        if kernel.level == level:
            details: dict[str, object] = {}
            if node := kernel.node:
                details = {"node": printable(node), "origins": _origins(view, level, node)}
            yield _Slice(printable(kernel.name), details, cat=kernel.kind, dur=kernel.duration_us)
