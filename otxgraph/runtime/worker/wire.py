"""Messages between otxgraph and its worker: a JSON header, then raw buffers. Never pickle."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

_LENGTH = struct.Struct("<4sQ")
_MAGIC = b"OTXG"


@dataclass(frozen=True)
class RawTensor:
    """A tensor of a type that numpy lacks (bfloat16, float8, int4), in ONNX's packing."""

    element_type: int
    shape: tuple[int, ...]
    data: bytes


def send(stream: IO[bytes], message: Any) -> None:
    buffers: list[bytes] = []
    body = _encode(message, buffers)
    header = json.dumps([body, [len(buffer) for buffer in buffers]]).encode()
    for part in (_LENGTH.pack(_MAGIC, len(header)), header, *buffers):
        stream.write(part)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Read one message. Raises EOFError if the other side is gone or speaks something else."""
    magic, length = _LENGTH.unpack(_read(stream, _LENGTH.size))
    if magic != _MAGIC:
        raise EOFError
    body, sizes = json.loads(_read(stream, length))
    return _decode(body, [_read(stream, size) for size in sizes])


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _encode(value: Any, buffers: list[bytes]) -> Any:
    """Every JSON object in the result is a tagged value; a dict travels as its pairs."""
    if isinstance(value, dict):
        return {"map": [[key, _encode(item, buffers)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_encode(item, buffers) for item in value]
    if isinstance(value, RawTensor):
        buffers.append(value.data)
        return {"raw": value.element_type, "shape": value.shape, "buffer": len(buffers) - 1}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            items = [x.decode() if isinstance(x, bytes) else x for x in value.ravel().tolist()]
            return {"strings": items, "shape": value.shape}
        buffers.append(value.tobytes())
        return {"array": value.dtype.str, "shape": value.shape, "buffer": len(buffers) - 1}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, buffers: list[bytes]) -> Any:
    if isinstance(value, list):
        return [_decode(item, buffers) for item in value]
    if not isinstance(value, dict):
        return value
    if "map" in value:
        return {key: _decode(item, buffers) for key, item in value["map"]}
    shape = tuple(value["shape"])
    if "strings" in value:
        return np.array(value["strings"], dtype=object).reshape(shape)
    if "raw" in value:
        return RawTensor(value["raw"], shape, buffers[value["buffer"]])
    return np.frombuffer(buffers[value["buffer"]], value["array"]).reshape(shape).copy()
