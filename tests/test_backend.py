import unittest
import warnings

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.base
import onnx.backend.test
import pytest

import otxgraph
from otxgraph import backend
from otxgraph.runtime.worker import cuda
from tests.support import parse, save
from tests.workflows.faults import A_B, INTEGERS, ONE, require_div_mul

SUB = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
A, B = np.float32([5, 7]), np.float32([1, 2])


def run_suite(tested, pattern):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        suite = onnx.backend.test.BackendTest(tested, __name__).include(pattern).test_suite
    result = unittest.TestResult()
    suite.run(result)
    assert not result.failures and not result.errors, (result.failures + result.errors)[0]
    return result.testsRun - len(result.skipped), {why for _, why in result.skipped}


@pytest.mark.slow
@pytest.mark.parametrize("tested", [otxgraph.backend, backend.at_level("basic")])
def test_onnx_runs_its_suite_on_it(tested):
    names = (
        "gemm|if|loop1[13]|sequence|optional|string_concat|cast_FLOAT_to_(BFLOAT16|FLOAT8E4M3FN)"
    )
    passed, reasons = run_suite(tested, f"^test_({names}|adam).*_cpu$")
    assert passed > 30
    assert any("Adam" in reason for reason in reasons)


def test_it_is_a_backend():
    assert issubclass(backend.at_level("extended"), onnx.backend.base.Backend)
    assert isinstance(backend.prepare(SUB), onnx.backend.base.BackendRep)


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}])
def test_inputs_as_list_or_dict(inputs):
    outputs = backend.run_model(SUB, inputs)
    assert outputs[0].tolist() == outputs["y"].tolist() == [4, 5]


def test_one_array_and_a_model_as_path_or_bytes(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=B)
    model.graph.input.add(name="w", type=model.graph.input[0].type)
    for source in (model.SerializeToString(), save(tmp_path, model)):
        assert backend.run_model(source, A)[0].tolist() == [6, 9]
    assert backend.run_model(model, {"x": A, "w": A})[0].tolist() == [10, 14]


def test_the_level_reaches_ort():
    require_div_mul()
    model = parse(INTEGERS, **ONE)
    right = [
        backend.at_level("disable").run_model(model, A_B),
        backend.run_model(model, A_B, level="disable"),
        backend.run_model(model, A_B, disabled_optimizers="DivMulFusion"),
    ]
    assert [outputs[0].tolist() for outputs in right] == [[0, 0, 0]] * 3
    assert backend.run_model(model, A_B)[0].tolist() == [10, 10, 10]


def test_one_node():
    cast = onnx.helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.BFLOAT16)
    (y,) = backend.run_node(cast, A)
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [5, 7])
    clip = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert backend.run_node(clip, [A, np.float32(6)])[0].tolist() == [5, 6]


def test_what_ort_lacks_is_a_skip_and_what_goes_wrong_is_not():
    with pytest.raises(unittest.SkipTest, match="opset 999"):
        backend.prepare(parse("g (float x) => (float y) { y = Neg(x) }", opset=999))
    gather = parse("g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    with pytest.raises(otxgraph.OtxgraphError, match="cannot run the model") as caught:
        backend.run_model(gather, [A, np.int64([9])])
    assert not isinstance(caught.value, unittest.SkipTest)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: backend.run_model(SUB, A), r"takes 2 inputs \(a, b\), and was given 1"),
        (lambda: backend.prepare(SUB, level="max"), "level max: is not known"),
        (lambda: backend.prepare(SUB, "TPU"), "device TPU: is not known"),
        (lambda: backend.prepare(SUB, "CUDA:99"), "device CUDA:99: does not start"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(otxgraph.OtxgraphError, match=message):
        call()


def test_devices_are_claimed_only_where_they_start():
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert cuda.device_count() or not backend.supports_device("CUDA")


def test_the_cpu_device_leaves_the_cuda_driver_alone(monkeypatch):
    monkeypatch.setattr(cuda, "_driver", lambda: pytest.fail("it loaded the CUDA driver"))
    backend._provider.cache_clear()
    assert backend.supports_device("CPU")
    assert backend.run_model(SUB, [A, B])[0].tolist() == [4, 5]
