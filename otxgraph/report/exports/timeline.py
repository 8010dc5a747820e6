"""A trace for Perfetto or chrome://tracing, with a track for each level.

A capture holds each node's typical time, not the clock, so the nodes are laid end to end.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.rows import as_json
from otxgraph.report.page.view import View
from otxgraph.report.text import printable

_NAMED_ORIGINS = 3
# Perfetto drops slices that overlap without nesting. Eighths add up exactly, in binary and in ns.
_TICKS_PER_US = 8
_PID = 1


class _Metadata(Struct, tag_field="ph", tag="M"):
    name: str
    pid: int
    tid: int
    args: Mapping[str, str | int]


class _Slice(Struct, tag_field="ph", tag="X"):
    name: str
    cat: str
    pid: int
    tid: int
    ts: float
    dur: float
    args: Mapping[str, Sequence[str]]


class _Work(NamedTuple):
    """A node or a kernel, before it has a place on a track."""

    name: str
    category: str
    time_us: float
    details: Mapping[str, Sequence[str]]


def as_trace(view: View) -> dict[str, str]:
    tracks: dict[str, list[_Work]] = {}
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
    events: list[_Metadata | _Slice] = [_Metadata("process_name", _PID, _PID, {"name": title})]
    for place, (title, work) in enumerate(tracks.items(), 1):
        tid = _PID + place
        events.append(_Metadata("thread_name", _PID, tid, {"name": title}))
        events.append(_Metadata("thread_sort_index", _PID, tid, {"sort_index": place}))
        events += _end_to_end(tid, work)
    return {"trace.json": json.dumps({"traceEvents": as_json(events), "displayTimeUnit": "ns"})}


def _end_to_end(tid: int, work: Iterable[_Work]) -> Iterator[_Slice]:
    elapsed_us = start = 0.0
    for name, category, time_us, details in work:
        elapsed_us += time_us
        end = round(elapsed_us * _TICKS_PER_US) / _TICKS_PER_US
        yield _Slice(printable(name), printable(category), _PID, tid, start, end - start, details)
        start = end


def _origins(view: View, level: str, name: str) -> list[str]:
    return list(map(printable, view.origin_names(level, name)))


def _nodes(view: View, level: str) -> Iterator[_Work]:
    for name, time_us in view.times(level).items():
        life, origins = view.life(level, name), _origins(view, level, name)
        title = " + ".join(origins[:_NAMED_ORIGINS]) or name
        if origins[_NAMED_ORIGINS:]:
            title += f" + {len(origins) - _NAMED_ORIGINS} more"
        if life.made_by is not None:
            title = f"{life.op}: {title}"
        details = {"op": printable(life.op), "node": printable(name), "origins": origins}
        yield _Work(title, life.op, time_us, details)


def _kernels(view: View, level: str) -> Iterator[_Work]:
    for kernel in view.result.kernels:
        if kernel.level == level:
            node = kernel.node
            details = (
                {"node": printable(node), "origins": _origins(view, level, node)} if node else {}
            )
            yield _Work(kernel.name, kernel.kind, kernel.duration_us, details)
