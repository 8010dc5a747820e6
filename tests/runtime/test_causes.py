"""A model that fails with optimization off is refused with the true cause."""

import numpy as np
import pytest

from otxgraph import OtxgraphError
from tests.support import parse
from tests.workflows.faults import plain_run, run_check, share_one_worker

TWO_LENGTHS = """g (float[len,4] a, float[NAME,4] b) => (float[?,4] y) DECLARED { m = MatMul(a, w)
  t = Tanh(m) r = ReduceMean<axes=[0]>(t) s = Mul(b, r) u = MatMul(s, w) y = MatMul(u, w) }"""
FIVE_AND_NINE = {"a": np.ones((5, 4), "f"), "b": np.ones((9, 4), "f")}


def refusal(tmp_path, text, feed, **weights):
    try:
        plain_run(parse(text, **weights).SerializeToString(), feed, "ORT_DISABLE_ALL")
    except Exception:
        with pytest.raises(OtxgraphError) as caught:
            run_check(tmp_path, text, feed, weights)
        return str(caught.value)
    pytest.skip("this ONNX Runtime runs the model")


@pytest.fixture(autouse=True)
def one_worker(tmp_path, monkeypatch, request):
    share_one_worker(tmp_path, monkeypatch, request)


def test_one_name_for_two_sizes(tmp_path):
    text = TWO_LENGTHS.replace("NAME", "len").replace("DECLARED", "")
    message = refusal(tmp_path, text, FIVE_AND_NINE, w=(4, 4))
    assert "'a' and 'b' share the dimension name 'len', but were given 5 and 9" in message
    assert "enable_mem_reuse=False" in message and "--inputs" not in message
    options = {"session_options": {"enable_mem_reuse": False}}
    assert run_check(tmp_path, text, FIVE_AND_NINE, {"w": (4, 4)}, **options).verdict == "same"


def test_a_stale_shape(tmp_path):
    declared = "<float[5,4] m, float[5,4] s>"
    text = TWO_LENGTHS.replace("NAME", "other").replace("DECLARED", declared)
    message = refusal(tmp_path, text, FIVE_AND_NINE, w=(4, 4))
    assert "value_info for 's' is stale: it says 5x4, and the tensor is 9x4" in message


def test_a_stale_type(tmp_path):
    text = "g (float[2] x) => (float[2] y) <float16[2] n> { n = Neg(x) y = Abs(n) }"
    message = refusal(tmp_path, text, {"x": np.ones(2, "f")})
    assert "value_info entries is stale" in message and "float16" in message


def test_a_model_that_needs_optimization_to_load(tmp_path):
    text = "g (float[2] x) => (float[2] y) {h=Cast<to=16>(x) e=Expand(h, s) y=Cast<to=1>(e)}"
    message = refusal(tmp_path, text, {"x": np.ones(2, "f")}, s=np.int64([2]))
    assert "runs at level all, ORT's default, and fails only below level basic" in message
    assert "even with" not in message


def test_nobody_who_gave_every_input_is_told_to_give_inputs(tmp_path):
    text = "g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    message = refusal(tmp_path, text, {"x": np.ones(4, "f"), "i": np.int64([9])})
    assert "even with optimization off" in message and "--inputs" not in message
