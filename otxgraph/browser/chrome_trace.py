"""trace.json, for chrome://tracing and Perfetto."""

import json
from collections.abc import Mapping, Sequence

from otxgraph.browser.logs import Span

_HOST, _GPU = 1, 2


def chrome_trace(sessions: Mapping[str, Sequence[Span]]) -> str:
    """One process per session, with a track for the host and one for the GPU, each from 0."""
    events: list[Mapping[str, object]] = []
    for pid, (title, spans) in enumerate(sessions.items(), 1):
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": title}})
        host = [span for span in spans if span.category != "gpu"]
        gpu = [span for span in spans if span.category == "gpu"]
        placed = all(span.start_us is not None for span in gpu)
        tracks = (
            (_HOST, "Host", _nested(host)),
            (_GPU, "GPU, on its own clock" if placed else "GPU, end to end", _in_a_row(gpu)),
        )
        for tid, name, timed in tracks:
            place = {"pid": pid, "tid": tid}
            if timed:
                events.append(place | {"ph": "M", "name": "thread_name", "args": {"name": name}})
            for span, start_us, end_us in timed:
                about = {"op": span.op, "node": span.node}
                events.append(
                    place
                    | {"ph": "X", "cat": span.category, "name": span.name}
                    | {"ts": round(start_us, 3), "dur": round(end_us - start_us, 3)}
                    | {"args": {key: value for key, value in about.items() if value}}
                )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def _nested(spans: Sequence[Span]) -> list[tuple[Span, float, float]]:
    """Viewers drop a span that sticks out of its parent, as one with rounded times can."""
    ordered = sorted(spans, key=lambda span: (span.start_us or 0, -span.duration_us))
    timed: list[tuple[Span, float, float]] = []
    open_until: list[float] = []
    for span in ordered:
        start_us = (span.start_us or 0) - (ordered[0].start_us or 0)
        end_us = start_us + span.duration_us
        start_us = max(start_us, timed[-1][1] if timed else 0)
        end_us = max(end_us, start_us)
        while open_until and end_us > open_until[-1]:
            if open_until[-1] - start_us > end_us - open_until[-1]:
                end_us = open_until[-1]  # Mostly inside it, so its child.
            else:
                start_us = max(start_us, open_until.pop())
        open_until.append(end_us)
        timed.append((span, start_us, end_us))
    return timed


def _in_a_row(spans: Sequence[Span]) -> list[tuple[Span, float, float]]:
    """A span without a start follows the one before."""
    origin = min((span.start_us for span in spans if span.start_us is not None), default=0.0)
    timed, end_us = [], 0.0
    for span in sorted(spans, key=lambda span: span.start_us or 0):
        start_us = end_us if span.start_us is None else max(span.start_us - origin, end_us)
        end_us = start_us + span.duration_us
        timed.append((span, start_us, end_us))
    return timed
