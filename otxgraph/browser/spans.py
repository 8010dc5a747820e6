"""Spans of time: read from what onnxruntime-web's profilers print, and written as trace.json."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from otxgraph.common.files import temporary_folder
from otxgraph.profiles.events import Recording
from otxgraph.profiles.ort_profile import read_ort_profile

_HOST, _GPU = 1, 2
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WEBGL = re.compile(r"Profiler\.(\w+) [^|]*\|([\d.]+)ms on event '(.*)' at ([\d.]+)\s*$")
_WEBGL_PROGRAM = re.compile(r"ProgramManager\.run (.*?)(?: for (.*))?")
_WEBGPU = re.compile(
    r'\[profiling\] kernel "\d+\|(.*)" (?:(?:in|out)put\[.*?)?'
    r"(?:start time: (\d+) ns, )?execution time: (\d+) ns"
)


@dataclass(frozen=True)
class Span:
    """One event, in microseconds.

    Attributes:
        category: ``session``, ``node``, ``op`` or ``backend`` on the host, or ``gpu``.
        start_us: None where the GPU's timer gives only a duration.
        node: For a GPU program, the node that ran it, if the line tells.
    """

    category: str
    name: str
    start_us: float | None
    duration_us: float
    node: str | None = None
    op: str | None = None


def read_profile(printed: str) -> Recording:
    """The profile that ``endProfiling()`` printed, among whatever else was. It may be empty."""
    events = [line for line in printed.split("\n") if line.startswith('{"cat"')]
    if not events:
        return Recording()
    with temporary_folder() as folder:
        (folder / "printed.json").write_text("\n".join(["[", *events, "]"]), "utf-8")
        return read_ort_profile(folder / "printed.json")


def profile_spans(recording: Recording, first_run: int = 0) -> list[Span]:
    """The runs and nodes of ORT's own profile, from one run on."""
    runs = [Span("session", "model_run", a, b - a) for a, b in recording.runs[first_run:]]
    return runs + [
        Span("node", node.name, node.start_us, node.duration_us, op=node.op)
        for node in recording.nodes
        if node.run is not None and node.run >= first_run
    ]


def read_log(printed: str) -> list[Span]:
    """The profiler lines of WebGL and WebGPU. Any other line is skipped."""
    spans = []
    for line in _COLOUR.sub("", printed).split("\n"):
        if found := _WEBGL.search(line):
            spans.append(_webgl_span(*found.groups()))
        elif found := _WEBGPU.search(line):
            spans.append(_webgpu_span(*found.groups()))
    return spans


def _webgl_span(category: str, duration_ms: str, name: str, end_ms: str) -> Span:
    duration_us, end_us = round(float(duration_ms) * 1000, 3), round(float(end_ms) * 1000, 3)
    node = None
    if program := _WEBGL_PROGRAM.fullmatch(name):
        name, node = program.groups()
    if category == "op" and end_us == duration_us:  # A GPU query, which counts from 0.
        return Span("gpu", name, None, duration_us, node)
    return Span(category, name, round(end_us - duration_us, 3), duration_us, node)


def _webgpu_span(label: str, start_ns: str | None, duration_ns: str) -> Span:
    op, node, program = None, label, label
    if older := re.fullmatch(r"\[(\w+)\] (.*)", label):
        op, node, program = older[1], older[2], older[1]
    elif current := re.fullmatch(r"(\w+)\|(.*)\|(.*)", label):
        op, node, program = current.groups()
    start_us = None if start_ns is None else int(start_ns) / 1000
    return Span("gpu", program, start_us, int(duration_ns) / 1000, node or None, op)


def chrome_trace(sessions: Mapping[str, Sequence[Span]]) -> str:
    """For Perfetto: a process per session, with tracks for the host and the GPU, each from 0."""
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
