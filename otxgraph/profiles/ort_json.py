"""The events of an ORT profile, decoded a piece at a time so that memory stays small."""

import json
import re
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import msgspec
from msgspec import Struct

from otxgraph.common import limits
from otxgraph.common.bounds import Count, Figure
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import open_trace, read_head, read_utf8

_CHUNK_BYTES, _LINE_BYTES = 1 << 20, 1 << 24
_NAME_LINES = 16


class Args(Struct, frozen=True, gc=False):
    op_name: str = ""
    provider: str = ""
    node_index: int | None = None
    parent_name: str = ""
    output_type_shape: msgspec.Raw = msgspec.Raw()
    dropped_event_count: Count = 0
    ort_event_name: str = ""


class Event(Struct, gc=False):
    cat: str
    name: str
    ts: Figure
    dur: Figure
    tid: int = 0
    args: Args = Args()


class _Wrapped(Struct):
    traceEvents: list[Event]


# Not strict, because ORT writes its arguments' numbers as strings.
_MANY = msgspec.json.Decoder(list[Event], strict=False)
_ONE = msgspec.json.Decoder(Event, strict=False)
_WHOLE = msgspec.json.Decoder(list[Event] | _Wrapped, strict=False)
_ORT_LAYOUT = re.compile(rb'\s*\[\r?\n\{"cat" : [^\n]*(\},?\r?\n|$)')
_NAME = re.compile(r'("(?:parent_)?name" : ?")(.*?)(","\w+" : |"\}\})', re.S)
_EVENT_END = re.compile(r"(?<=\}),?\r*\n")


def is_ort_profile(head: bytes) -> bool:
    listed = head.lstrip().startswith(b"[") or b'"traceEvents"' in head
    return listed and (b'"cat"' in head or head.split() == [b"[", b"]"])


def read_events(path: Path, warnings: list[str]) -> Iterator[Event]:
    """Yield every whole event. A file that ends early adds a warning."""
    read = _as_written if _ORT_LAYOUT.match(read_head(path)) else _reformatted
    try:
        yield from read(path, warnings)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise OtxgraphError(
            f"{path}: is damaged or not an ONNX Runtime profile ({error}). "
            "Give the file that end_profiling() wrote."
        ) from error


def _as_written(path: Path, warnings: list[str]) -> Iterator[Event]:
    """ORT itself writes an event a line."""
    with open_trace(path) as stream:
        chunk, closed = _read_chunk(stream).lstrip()[1:], False
        while chunk:
            body = chunk.strip()
            if body and closed:
                raise ValueError("more follows the closing bracket")
            closed = closed or body == b"]" or body.endswith(b"\n]")
            body = (body[:-1] if closed else body).rstrip(b",\r\n")
            chunk = _read_chunk(stream)
            try:
                yield from _MANY.decode(b"[" + body + b"]")
            except (msgspec.MsgspecError, UnicodeDecodeError):
                yield from _line_by_line(body, may_be_cut=not chunk and not closed)
    if not closed:
        warnings.append(_cut_off(path))


def _read_chunk(stream: BufferedIOBase) -> bytes:
    """Up to the end of an event, which is not that of a line if a name has a line break."""
    chunk = stream.read(_CHUNK_BYTES) + stream.readline(_LINE_BYTES)
    for _ in range(_NAME_LINES):
        if chunk[-8:].rstrip(b",\r\n").endswith((b"}", b"]")):
            break
        chunk += stream.readline(_CHUNK_BYTES)
    return chunk


def _cut_off(path: Path) -> str:
    return f"{path} is cut off; only its whole events were read."


def _line_by_line(body: bytes, may_be_cut: bool) -> Iterator[Event]:
    """Older writers leave names unescaped, and a quote or line break in one is not JSON."""
    lines = [line for line in _EVENT_END.split(body.decode(errors="replace")) if line.strip()]
    for number, line in enumerate(lines, 1):
        line = line.rstrip(",\r")
        try:
            yield _ONE.decode(line)
        except msgspec.MsgspecError:
            try:
                yield _ONE.decode(_NAME.sub(lambda m: m[1] + json.dumps(m[2])[1:-1] + m[3], line))
            except msgspec.MsgspecError:
                if not (may_be_cut and number == len(lines)):
                    raise


def _reformatted(path: Path, warnings: list[str]) -> Iterator[Event]:
    """A profile that some tool wrote again in its own layout."""
    data = read_utf8(path, limits.WHOLE_TRACE_BYTES)
    try:
        whole = _WHOLE.decode(data)
    except msgspec.DecodeError as error:
        text = data.decode(errors="replace").lstrip()
        if "truncated" not in str(error) or not text.startswith("["):
            raise
        decoder, gap, position = json.JSONDecoder(), re.compile(r"[\s,]*"), 1
        while found := gap.match(text, position):
            try:
                _, position = decoder.raw_decode(text, found.end())
            except json.JSONDecodeError:
                break
            yield _ONE.decode(text[found.end() : position])
        warnings.append(_cut_off(path))
    else:
        yield from whole.traceEvents if isinstance(whole, _Wrapped) else whole
