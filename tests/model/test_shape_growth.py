"""A graph whose shapes double is refused before shape inference sees it."""

import numpy as np
import onnx
import pytest

from otxgraph import OtxgraphError
from otxgraph.model.sources import open_source
from tests.support import parse, save

BOUNDS = {"zero": np.int64([0]), "one": np.int64([1]), "end": np.int64([2**62])}


def chain(first, step, count=40):
    steps = " ".join(step.replace("A", f"t{i}").replace("B", f"t{i + 1}") for i in range(count))
    text = f"g (int64[a, b] x, float[2] v) => (int64[?] t{count}) {{ t0 = {first} {steps} }}"
    return parse(text, **BOUNDS)


@pytest.mark.parametrize(
    ("first", "step"),
    [
        ("Shape(x)", "B = Concat<axis=0>(A, A)"),
        ("Identity(v)", "B = Concat<axis=0>(A, A)"),
        ("Shape(x)", "B_a = Mul(A, one) B_b = Slice(A, zero, end) B = Concat<axis=0>(B_a, B_b)"),
        ("Identity(x)", "B_s = Shape(A) B_c = Concat<axis=0>(B_s, B_s) B = Expand(A, B_c)"),
        ("Identity(x)", "B = Gather(A, A)"),
        ("Shape(x)", "B = local.twice(A)"),
    ],
)
def test_doubling_is_refused(tmp_path, first, step):
    model = chain(first, step)
    function = '<domain: "local", opset_import: ["": 17]> twice (a) => (b) {b=Concat<axis=0>(a,a)}'
    model.functions.append(onnx.parser.parse_function(function))
    with pytest.raises(OtxgraphError, match=r"shapes grow from node to node.* of 2,000,000"):
        open_source(save(tmp_path, model))


@pytest.mark.parametrize(
    ("first", "step", "count"),
    [
        ("Shape(x)", "B = Concat<axis=0>(A, A)", 12),
        ("Identity(x)", "B = Concat<axis=0>(A, A)", 40),
        # A rotation.
        ("Shape(x)", "B_a=Slice(A,one,end) B_b=Slice(A,zero,one) B=Concat<axis=0>(B_a,B_b)", 99),
    ],
)
def test_what_inference_can_hold_is_accepted(tmp_path, first, step, count):
    model = chain(first, step, count)
    assert open_source(save(tmp_path, model)).proto == model
