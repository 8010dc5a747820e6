"""Reading an ONNX file without reading its large weights.

Protobuf parses all of a message or none. So the few fields that lead to a weight are walked here
by hand, and each large ``raw_data`` is swapped for a reference to where it lies in the file.
"""

import hashlib
import itertools
import math
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from otxgraph.model.protos import external_entries, external_length, is_external

# The location of data that is in the model's own file.
OWN_FILE = "<own file>"
_LARGE = 2**16
_CHUNK = 2**20
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_VARINT, _BYTES = 0, 2
_FIXED = {1: 8, 5: 4}
_RAW_DATA, _OP_TYPE, _NODE = 9, 4, 1
# For each kind of message, the fields that can lead to a weight.
_LEADS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "constant": {5: "value"},
    "attribute": {6: "graph"},
    "value": {5: "tensor"},
    "tensor": {},
}


@dataclass(frozen=True)
class Span:
    """Where a tensor's bytes are."""

    file: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.file.open("rb", buffering=0) as file:
            file.seek(self.offset)
            for done in range(0, self.length, _CHUNK):
                yield file.read(min(_CHUNK, self.length - done))

    def hash(self, sampled: bool = False) -> str:
        """What ``short_hash`` gives for these bytes, or a hash of evenly spaced parts of them."""
        digest = hashlib.sha256()
        parts = [self]
        if sampled and self.length > _SAMPLES * _SAMPLE_BYTES:
            room = self.length - _SAMPLE_BYTES
            starts = (room * index // (_SAMPLES - 1) for index in range(_SAMPLES))
            parts = [Span(self.file, self.offset + start, _SAMPLE_BYTES) for start in starts]
        for part in parts:
            for chunk in part.chunks():
                digest.update(chunk)
        return digest.hexdigest()[:16]


def span_of(tensor: onnx.TensorProto, files: dict[str, Path]) -> Span:
    """The place of an external tensor, given the real file of each location."""
    entries = external_entries(tensor)
    file, offset = files[entries["location"]], int(entries.get("offset", 0))
    return Span(file, offset, min(external_length(tensor), file.stat().st_size - offset))


def in_own_file(tensor: onnx.TensorProto) -> bool:
    return is_external(tensor) and external_entries(tensor).get("location") == OWN_FILE


class TooManyNodesError(Exception):
    """The walk met more nodes than it was allowed."""


def without_weights(path: Path, most_nodes: float = math.inf) -> bytes:
    """A model's bytes, less its large weights. A malformed file comes back whole."""
    if path.stat().st_size <= _LARGE:
        return path.read_bytes()
    met = itertools.count(1)

    def count_node() -> None:
        if next(met) > most_nodes:
            raise TooManyNodesError

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _slim(data, 0, len(data), "model", count_node)
        except (ValueError, LookupError, RecursionError):
            return data[:]


def _slim(
    data: mmap.mmap, start: int, end: int, kind: str, count_node: Callable[[], None]
) -> bytes:
    fields = []
    for number, head, body, stop in _byte_fields(data, start, end):
        if number == _NODE and kind == "graph":
            count_node()
        if stop - body > _LARGE or (kind, number) == ("node", _OP_TYPE):
            fields.append((number, head, body, stop))
    if kind == "node" and any(n == _OP_TYPE and data[a:b] == b"Constant" for n, _, a, b in fields):
        kind = "constant"
    parts = []
    for number, head, body, stop in fields:
        if number in _LEADS[kind]:
            inner = _slim(data, body, stop, _LEADS[kind][number], count_node)
            parts += [data[start:head], _encode(number << 3 | _BYTES), _encode(len(inner)), inner]
            start = stop
        elif (kind, number) == ("tensor", _RAW_DATA):
            # Last, because a later field wins, and some writers state the default location.
            place = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
            for key, value in (("location", OWN_FILE), ("offset", body), ("length", stop - body)):
                place.external_data.add(key=key, value=str(value))
            return data[start:head] + data[stop:end] + place.SerializeToString()
    return b"".join([*parts, data[start:end]])


def _byte_fields(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each sized field's number, and where its tag starts, its content starts and it ends."""
    while position < end:
        head = position
        tag, position = _decode(data, position)
        if tag & 7 == _BYTES:
            size, body = _decode(data, position)
            position = body + size
            if position <= end:
                yield tag >> 3, head, body, position
        elif tag & 7 == _VARINT:
            _, position = _decode(data, position)
        else:
            position += _FIXED[tag & 7]
    if position != end:
        raise ValueError("a field runs past its message")


def _decode(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("a number is too long")


def _encode(value: int) -> bytes:
    groups = [(value >> shift) & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
