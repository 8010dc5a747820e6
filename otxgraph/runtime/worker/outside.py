"""Other projects' optimizers and ORT's quantizers. These need onnx, and their own packages."""

from __future__ import annotations

import hashlib
import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

_PACKAGES = ("onnxslim", "onnxscript", "onnxsim")
_TRANSFORMERS = "onnxruntime.transformers "  # Followed by a model type.
_COMMON_TYPES = ("bert", "t5", "gpt2", "vit", "clip", "bart")


def optimizers() -> list[str]:
    """Those that are installed, the quickest and the most common first."""
    from onnxruntime.transformers.optimizer import MODEL_TYPES

    types = dict.fromkeys([*(name for name in _COMMON_TYPES if name in MODEL_TYPES), *MODEL_TYPES])
    packages = filter(importlib.util.find_spec, _PACKAGES)
    return [*packages, *(_TRANSFORMERS + name for name in types)]


def transform(tool: str, source: str, target: str, data_folder: str) -> None:
    """Write what a tool makes of a model. Weights that it left alone stay in ``data_folder``."""
    import onnx

    logging.disable(logging.CRITICAL)
    os.chdir(Path(target).parent)  # Some write files of their own when they fail.
    model = onnx.load(source, load_external_data=False)
    stored = model.graph.initializer
    places = {t.name: t.SerializeToString() for t in stored if t.external_data}
    onnx.load_external_data_for_model(model, data_folder)
    known = {_content(tensor): places[tensor.name] for tensor in stored if tensor.name in places}
    result = _run(onnx, tool, model, target)
    for tensor in result.graph.initializer:
        if place := known.get(_content(tensor)):
            name = tensor.name
            tensor.ParseFromString(place)
            tensor.name = name
    Path(target).write_bytes(result.SerializeToString())


def _content(tensor: Any) -> tuple[object, ...]:
    digest = hashlib.sha1(tensor.raw_data, usedforsecurity=False).digest()
    return tensor.data_type, tuple(tensor.dims), digest


def _run(onnx: Any, tool: str, model: Any, target: str) -> Any:
    if tool == "onnxslim":
        import onnxslim

        return onnxslim.slim(model)
    if tool == "onnxsim":
        import onnxsim

        return onnxsim.simplify(model)[0]
    if tool == "onnxscript":
        from onnxscript import ir
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        return ir.to_proto(optimize_for_ort(ir.from_proto(model))[0])
    if tool == "int8":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(model, target, ["MatMul", "Gemm", "Attention"], per_channel=True)
        return onnx.load(target)
    if tool == "int4":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
        quantizer.process()
        return quantizer.model.model
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    return optimize_by_fusion(model, tool.removeprefix(_TRANSFORMERS)).model
