"""Telling TensorRT's files by their content. They are read in ``otxgraph.trt``."""

import re

# Of a trtexec log, by the names that trt-engine-explorer gives them in JSON.
SECTIONS = (
    "model_options",
    "build_options",
    "system_options",
    "inference_options",
    "reporting_options",
    "device_information",
    "performance_summary",
)
_JSON_MARKS = re.compile(
    rb'"(?:Layers|LayerType|I/O Tensors|averageMs|computeMs|ComputeCapability|%b)"\s*:'
    rb'|\A\s*\[\s*\{\s*"count"\s*:' % "|".join(SECTIONS).encode()
)
_LOG_MARKS = re.compile(
    rb"&&&& \w+ TensorRT\.trtexec|\[I\] === (?:Model Options|Performance summary|Profile \()"
    rb"|Engine Layer Information:"
)


def is_export(head: bytes) -> bool:
    """Whether a file starts as trtexec's JSON does, or the metadata made from a log."""
    return bool(re.match(rb'\s*(\{\s*"|\[\s*\{)', head) and _JSON_MARKS.search(head))


def is_tensorrt(head: bytes) -> bool:
    """Whether a file starts as an export or a log does."""
    return is_export(head) or bool(_LOG_MARKS.search(head))
