"""What ORT does on this machine, asked without otxgraph, for tests to skip on."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest

from tests.support import parse


def optimized(source, target, level):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    ort.InferenceSession(source, options, ["CPUExecutionProvider"])
    return target


def graph_at(model, level):
    with tempfile.TemporaryDirectory() as folder:
        return onnx.load(optimized(model.SerializeToString(), Path(folder, "m.onnx"), level)).graph


def skip_without_nchwc():
    text = "g (float[1,16,8,8] x) => (float[1,16,8,8] y) { y = Conv(x, w) }"
    graph = graph_at(parse(text, w=(16, 16, 1, 1)), "ORT_ENABLE_ALL")
    if not any(node.domain == "com.microsoft.nchwc" for node in graph.node):
        pytest.skip("this CPU has no NCHWc kernels")


def skip_with_float16_kernels(model):
    if not any(node.op_type == "Cast" for node in graph_at(model, "ORT_DISABLE_ALL").node):
        pytest.skip("this CPU has float16 kernels")
