"""ONNX's reference evaluator. Only a worker under otxgraph's own Python, with onnx, runs it."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from .wire import RawTensor


def load() -> None:
    import onnx.reference.ops  # noqa: F401


def evaluate(path: str) -> dict[str, Any]:
    """Evaluate a model that has no inputs with ONNX's reference evaluator."""
    import onnx
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(onnx.load(path))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = evaluator.run(None, {})
    found: dict[str, Any] = {}
    for name, value in zip(evaluator.output_names, results):
        found[name] = np.asarray(value) if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray) and value.dtype.type.__module__ != "numpy":
            packed = onnx.numpy_helper.from_array(value)
            found[name] = RawTensor(packed.data_type, value.shape, packed.raw_data)
    return found
