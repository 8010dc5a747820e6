"""Telling by its content what a TensorRT file holds, and reading that."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import read_head, read_text
from otxgraph.profiles.formats import SECTIONS, is_tensorrt, is_trtexec_json
from otxgraph.trt.engine import Layer
from otxgraph.trt.readers import layers, log, times


@dataclass
class Part:
    """What one file says of an engine. ``is_log`` marks what was only printed on the way."""

    path: Path
    layers: list[Layer] = field(default_factory=list)
    bindings: list[str] = field(default_factory=list)
    profile: times.LayerTimes | None = None
    compute_us: list[float] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    is_log: bool = False
    lines: int = 0


def read_part(path: Path) -> Part:
    """Read one file.

    Raises:
        OtxgraphError: It is not a TensorRT file, or is damaged.
    """
    head = read_head(path)
    if not is_tensorrt(head):
        what = "not a layer list, profile, timing file or log of trtexec" if head else "empty"
        raise OtxgraphError(f"{path}: is {what}. `otxgraph trt process` writes them.")
    text = read_text(path)
    try:
        part = _from_json(path, text) if is_trtexec_json(head) else _from_log(path, text)
        msgspec.json.encode([part.layers, part.bindings, part.profile])  # No half characters.
    except json.JSONDecodeError as error:
        raise OtxgraphError(
            f"{path}: is cut off or not valid JSON (line {error.lineno}). Export it again."
        ) from error
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
        msgspec.ValidationError,
    ) as error:
        reason = f"a record lacks {error}" if isinstance(error, KeyError) else error
        raise OtxgraphError(
            f"{path}: is not as trtexec wrote it: {reason!s:.200}. Export it again."
        ) from error
    return part


def _from_log(path: Path, text: str) -> Part:
    entries = log.messages(log.split_lines(text.rstrip("\r\n")))
    lines = [line for _, line in entries]
    metadata = log.checked(log.log_metadata(entries))
    found, bindings = layers.layers_from_log(lines)
    return Part(path, found, bindings, times.times_from_log(lines), [], metadata, True, len(lines))


def _from_json(path: Path, text: str) -> Part:
    if profile := times.times_from_text(log.split_lines(text)):
        return Part(path, profile=profile)
    # TensorRT 8.6 writes the separators in Metadata unescaped.
    document = json.loads(text, strict=False)
    keys = set(document) if isinstance(document, dict) else {k for r in document[:2] for k in r}
    if keys & {"Layers", "LayerType"}:
        found, bindings = layers.layers_from_json(document)
        if not found:
            raise ValueError("it lists no layers")
        return Part(path, found, bindings)
    if isinstance(document, dict):
        if not keys & set(SECTIONS):
            raise ValueError("it has neither Layers nor a log's sections")
        return Part(path, metadata=log.checked(document))
    if "computeMs" in keys:
        return Part(path, compute_us=times.compute_times(document))
    if "ComputeCapability" in keys:
        # trt-engine-explorer's list of the machine's GPUs does not say which one was used.
        return Part(path, metadata=log.checked({"devices": [row["Name"] for row in document]}))
    profile = times.times_from_json(document)
    if not profile.layers:
        raise ValueError("it has no layer times")
    return Part(path, profile=profile)
