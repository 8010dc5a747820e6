"""`check`, `conformance` and the backend on providers other than the CPU."""

import os

import numpy as np
import pytest

import otxgraph
from otxgraph.runtime.worker.cuda import device_count
from tests.support import parse, save, unavailable
from tests.test_backend import run_suite
from tests.workflows.faults import ONE, require_div_mul

CUDA = "CUDAExecutionProvider"


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not device_count(), reason="no NVIDIA GPU")(test))


def assert_a_fault_is_traced(folder, **options):
    """The fault is on the host, and a matrix product on the device passes it on."""
    require_div_mul()
    text = """g (int64[1,3] a, int64[1,3] b) => (float[1,400] z) { r = Div(one, a) y = Mul(r, b)
      f = Cast<to=1>(y) p = MatMul(f, w) q = Add(p, c) z = Relu(q) }"""
    path = save(folder, parse(text, **ONE, w=(3, 400), c=(400,)))
    feed = {"a": np.int64([[2, 3, 4]]), "b": np.int64([[20, 30, 40]])}
    result = otxgraph.check(path, inputs=feed, output_dir=folder, **options)
    assert (result.culprits, result.first_tensor) == (["DivMulFusion"], "y"), result.warnings
    assert result.places.origin.tolist()[0] == "new" and "inherited" in set(result.places.origin)
    assert result.workaround.verified and result.reproducer.confirmed, result.warnings
    return result


@pytest.mark.slow
def test_a_fault_on_webgpu(tmp_path):
    python = os.environ.get("OTXGRAPH_WEBGPU_PYTHON")
    if not python:
        unavailable("OTXGRAPH_WEBGPU_PYTHON does not name a Python with onnxruntime-webgpu")
    result = assert_a_fault_is_traced(tmp_path, provider="webgpu", python=python)
    assert "WebGpuExecutionProvider" in result.workaround.python


@on_gpu
def test_a_fault_on_cuda(tmp_path):
    result = assert_a_fault_is_traced(tmp_path, provider="cuda")
    assert (result.environment.provider, result.environment.provider_options["use_tf32"]) == (
        CUDA,
        "0",
    )


@on_gpu
@pytest.mark.parametrize("model", ["example:encoder", "example:cnn"])
def test_no_false_alarm_on_cuda(model):
    assert otxgraph.check(model, provider="cuda").verdict == "same"


@on_gpu
def test_rounding_is_placed_on_cuda():
    repeatable = {"cudnn_conv_algo_search": "HEURISTIC"}
    result = otxgraph.check(
        "example:cnn", provider="cuda", provider_options=repeatable, rtol=0, atol=0
    )
    assert result.first_tensor == "/stem/BatchNormalization_output_0", result
    assert "ConvBNFusion" in result.culprits and result.places.right[0] == "both"


@on_gpu
def test_the_backend_on_cuda():
    model = parse("g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }")
    prepared = otxgraph.backend.prepare(model, "CUDA:0")
    assert prepared.session.get_providers()[0] == CUDA
    assert prepared.run(np.float32([[1, 2], [3, 4]]))["y"].tolist() == [[7, 10], [15, 22]]
    passed, _ = run_suite(
        otxgraph.backend, "^test_(gemm_(al|beta|default|transpose).*|matmul_[234]d|relu|if)_cuda$"
    )
    assert passed >= 10


@on_gpu
def test_conformance_on_cuda():
    result = otxgraph.conformance(
        include="^test_(gemm_(al|beta|default|transpose)|conv_with)", provider="cuda"
    )
    assert result.environment.provider == CUDA and result.counts["passes"] >= 10
    assert result.counts["wrong"] == result.counts["broken"] == 0, result.cases.reason.unique()
