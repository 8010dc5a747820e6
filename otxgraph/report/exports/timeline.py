"""A trace for Perfetto or chrome://tracing, with a track for each level.

A capture holds each node's typical time, not the clock, so the nodes are laid end to end.
"""

import json
from collections.abc import Iterable, Iterator

from otxgraph.common.errors import OtxgraphError
from otxgraph.report.page.view import View
from otxgraph.report.text import printable

_NAMED_ORIGINS = 3
# Perfetto drops slices that overlap without nesting. Eighths add up exactly, in binary and in ns.
_TICKS_PER_US = 8
_PID = 1


_Event = dict[str, object]
_Work = tuple[float, _Event]  # A duration, and an event that has no place on a track yet.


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
    events = [_metadata(_PID, "process_name", name=title)]
    for place, (title, work) in enumerate(tracks.items(), 1):
        events.append(_metadata(_PID + place, "thread_name", name=title))
        events.append(_metadata(_PID + place, "thread_sort_index", sort_index=place))
        events += _end_to_end(_PID + place, work)
    return {"trace.json": json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})}


def _metadata(tid: int, key: str, **args: object) -> _Event:
    return {"ph": "M", "name": key, "args": args, "tid": tid, "pid": _PID}


def _end_to_end(tid: int, work: Iterable[_Work]) -> Iterator[_Event]:
    elapsed_us = start = 0.0
    for duration_us, event in work:
        elapsed_us += duration_us
        end = round(elapsed_us * _TICKS_PER_US) / _TICKS_PER_US
        yield event | {"ph": "X", "tid": tid, "pid": _PID, "ts": start, "dur": end - start}
        start = end


def _nodes(view: View, level: str) -> Iterator[_Work]:
    for name, time_us in view.times(level).items():
        life, origins = view.life(level, name), view.origin_names(level, name)
        op, title = printable(life.op), " + ".join(origins[:_NAMED_ORIGINS]) or name
        if origins[_NAMED_ORIGINS:]:
            title += f" + {len(origins) - _NAMED_ORIGINS} more"
        if life.made_by is not None:
            title = f"{op}: {title}"
        details = {"op": op, **_details(name, origins)}
        yield time_us, {"name": printable(title), "cat": op, "args": details}


def _kernels(view: View, level: str) -> Iterator[_Work]:
    for kernel in view.result.kernels:
        if kernel.level == level:
            name, node = printable(kernel.name), kernel.node
            details = _details(node, view.origin_names(level, node)) if node else {}
            yield kernel.duration_us, {"name": name, "cat": kernel.kind, "args": details}


def _details(node: str, origins: list[str]) -> dict[str, object]:
    return {"node": printable(node), "origins": list(map(printable, origins))}
