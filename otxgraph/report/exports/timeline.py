"""A trace for Perfetto or chrome://tracing, with a track for each level.

A capture holds each node's typical time, not the clock, so the nodes are laid end to end.
"""

import json
from collections.abc import Iterable, Iterator

from otxgraph.analysis.results.records import Record
from otxgraph.common.errors import OtxgraphError
from otxgraph.report.page.view import View
from otxgraph.report.text import printable

_NAMED_ORIGINS = 3
# Perfetto drops slices that overlap without nesting. Eighths add up exactly, in binary and in ns.
_TICKS_PER_US = 8

Slice = tuple[str, str, float, Record]


def as_trace(view: View) -> dict[str, str]:
    tracks: dict[str, list[Slice]] = {}
    for level in view.levels:
        tracks[level] = list(_nodes(view, level))
        tracks[f"{level}: kernels"] = list(_kernels(view, level))
    tracks = {title: slices for title, slices in tracks.items() if slices}
    if not tracks:
        raise OtxgraphError(
            "perfetto: this capture has no times for single nodes, since its provider cannot be "
            "profiled that way. Use --export csv for the gains."
        )
    title = f"{view.result['model']} (typical times, end to end)"
    events = [_metadata("process_name", 0, name=printable(title))]
    for track, (title, slices) in enumerate(tracks.items(), 1):
        events.append(_metadata("thread_name", track, name=title))
        events.append(_metadata("thread_sort_index", track, sort_index=track))
        events += _end_to_end(track, slices)
    return {"trace.json": json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})}


def _metadata(kind: str, track: int, **arguments: object) -> Record:
    return {"ph": "M", "name": kind, "pid": 1, "tid": track + 1, "args": arguments}


def _end_to_end(track: int, slices: Iterable[Slice]) -> Iterator[Record]:
    elapsed_us = start = 0.0
    for name, category, time_us, arguments in slices:
        elapsed_us += time_us
        end = round(elapsed_us * _TICKS_PER_US) / _TICKS_PER_US
        event = {"ph": "X", "name": printable(name), "cat": printable(category), "pid": 1}
        yield event | {"tid": track + 1, "ts": start, "dur": end - start, "args": arguments}
        start = end


def _origins(view: View, level: str, name: str) -> list[str]:
    return [printable(view.file_name(life)) for life in view.origins(view.life(level, name))]


def _nodes(view: View, level: str) -> Iterator[Slice]:
    for name, time_us in view.times(level).items():
        life, origins = view.life(level, name), _origins(view, level, name)
        title = " + ".join(origins[:_NAMED_ORIGINS]) or name
        if origins[_NAMED_ORIGINS:]:
            title += f" + {len(origins) - _NAMED_ORIGINS} more"
        arguments = {"op": printable(life.op), "node": printable(name), "origins": origins}
        yield title if life.made_by is None else f"{life.op}: {title}", life.op, time_us, arguments


def _kernels(view: View, level: str) -> Iterator[Slice]:
    for kernel in view.result["kernels"]:
        if kernel["level"] == level:
            node = kernel["node"]
            arguments = (
                {"node": printable(node), "origins": _origins(view, level, node)} if node else {}
            )
            yield kernel["name"], kernel["kind"], kernel["duration_us"], arguments
