"""Telling a recording's format from its content."""

import re
from pathlib import Path
from typing import Literal

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import read_head

Format = Literal["ort", "sqlite", "ncu-rep", "ncu-json", "json", "text"]

_SIGNATURES: dict[bytes, Format] = {b"SQLite format 3\0": "sqlite", b"NVR\0": "ncu-rep"}
_REFUSED = {
    b"NVIDIA Tegra Profiler Report": (
        "is in Nsight Systems' own format. Give what `nsys export --type sqlite` makes of it"
    ),
    b"version https://git-lfs": "is a Git LFS pointer, not the recording. Run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive or a workbook. Unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it first",
    b'{"model":': "is one of otxgraph's captures. Open it with `otxgraph report`",
}
_JSON = re.compile(rb'\s*(\{\s*"|\[\s*(\{|\]|$))')


def recognise(path: Path) -> Format:
    """``json`` is any JSON but a profile, and ``text`` anything else that is not binary."""
    head = read_head(path)
    if not head.strip():
        raise OtxgraphError(f"{path}: is empty. Record it again; ORT writes at end_profiling().")
    for signature, problem in _REFUSED.items():
        if head.startswith(signature):
            raise OtxgraphError(f"{path}: {problem}.")
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if head.startswith(b"\x08"):  # Every writer starts with ir_version.
        raise OtxgraphError(f"{path}: looks like an ONNX model. Give a model with --model.")
    if not _JSON.match(head):
        return "text"
    if b'"kernels"' in head and b'"ncu"' in head and b'"Index"' in head:
        return "ncu-json"
    listed = head.lstrip().startswith(b"[") or b'"traceEvents"' in head
    return "ort" if listed and (b'"cat"' in head or head.split() == [b"[", b"]"]) else "json"


def unknown_format(path: Path) -> OtxgraphError:
    return OtxgraphError(
        f"{path}: is not a recording that otxgraph reads. Give an ONNX Runtime profile, ncu's CSV "
        "or .ncu-rep, nsys's CSV or SQLite export, or trtexec's JSON."
    )
