import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otxgraph.fusions.rewrites import (
    find_matches,
    folded_scales,
    gemm,
    linear_as_conv,
    packed_linears,
)
from tests.fusions.rewrites.nets import HERE, OPSETS, Net, rewritten

ROWS = st.sampled_from([("b", "s"), ("b", 5), (2, 3), ("b", "s", "t"), ("s",)])
STEPS = ["Relu", "Tanh", "Clip", "erf", "gate", "scale", "divide", "layer", "residual", "flatten"]


def step(net, kind, x, entry):
    if kind == "Clip":
        return net.op("Clip", x, "", net.constant(0.5))
    if kind == "erf":
        erf = net.op("Erf", net.op("Div", x, net.constant(2**0.5)))
        return net.op(
            "Mul", net.op("Mul", x, net.op("Add", erf, net.constant([1]))), net.constant(0.5)
        )
    if kind == "gate":
        return net.op("Mul", net.op("Sigmoid", x), net.linear(entry, 16, 16, bias=False))
    if kind == "scale":
        return net.op("Mul", net.weight(1, 16), x)
    if kind == "divide":
        return net.op("Div", net.weight(16), net.op("Exp", net.op("Tanh", x)))
    if kind == "layer":
        return net.linear(x, 16, 16)
    if kind == "residual":
        return net.op("Add", x, entry)
    if kind == "flatten":
        return net.op("Reshape", net.reshape(x, -1, 16), net.op("Shape", x))
    return net.op(kind, x)


@pytest.mark.slow
@given(OPSETS, ROWS, st.lists(st.sampled_from(STEPS), max_size=4), st.booleans())
def test_a_run_of_layers_becomes_convs(opset, rows, steps, exposed):
    net = Net(opset)
    entry = net.input("x", *rows, 16)
    tensors = [net.linear(entry, 16, 16)]
    for kind in steps:
        tensors.append(step(net, kind, tensors[-1], entry))
    outputs = [net.linear(tensors[-1], 16, 6), *(tensors[len(steps) // 2 :][:1] if exposed else [])]
    ops = rewritten(net.model(*outputs), linear_as_conv.REWRITE)
    assert not ops["MatMul"]
    assert ops["Conv"] - 2 - steps.count("gate") - steps.count("layer") in (0, "gate" in steps)


@settings(max_examples=20)
@given(OPSETS, st.sampled_from([("s", "t"), (4, 6)]), st.booleans())
def test_a_run_between_images_needs_no_transpose(opset, area, flat):
    net = Net(opset)
    image = net.conv(net.input("x", "b", 8, *area), 8, 16, 1, 1)
    batch, height, width = (net.size(image, axis) for axis in (0, 2, 3))
    if flat:
        x = net.transpose(net.reshape(image, batch, 16, -1), 0, 2, 1)
    else:
        x = net.transpose(image, 0, 2, 3, 1)
    x = net.linear(net.op("Relu", net.linear(net.op("Tanh", x), 16, 32)), 32, 16)
    if flat:
        x = net.reshape(net.transpose(x, 0, 2, 1), batch, 16, height, width)
    else:
        x = net.transpose(x, 0, 3, 1, 2)
    ops = rewritten(net.model(net.op("Add", x, image)), linear_as_conv.REWRITE)
    assert (ops["Conv"], ops["Transpose"], ops["Reshape"]) == (3, 0, 0)


def test_a_transpose_that_swaps_height_and_width_stays():
    net = Net()
    x = net.linear(net.transpose(net.input("x", "b", 8, 4, 4), 0, 3, 2, 1), 8, 8)
    ops = rewritten(net.model(net.transpose(x, 0, 3, 2, 1)), linear_as_conv.REWRITE)
    assert (ops["Conv"], ops["Transpose"]) == (1, 4)


@pytest.mark.parametrize(
    ("attributes", "convs"), [({}, 1), ({"transB": 1}, 1), ({"alpha": 2.0}, 0), ({"transA": 1}, 0)]
)
def test_gemm_is_a_linear_layer_if_it_is_plain(attributes, convs):
    net = Net()
    y = net.op("Gemm", net.input("x", 8, 8), net.weight(8, 8), net.weight(1, 8), **attributes)
    assert rewritten(net.model(y), linear_as_conv.REWRITE)["Conv"] == convs


def test_rows_that_the_data_selects_are_an_assumption():
    net = Net()
    x = net.input("x", "s", 8)
    kept = net.op("Greater", net.op("ReduceMax", x, axes=[1], keepdims=0), net.constant(1))
    model = net.model(net.linear(net.op("Compress", x, kept, axis=0), 8, 8))
    (match,) = find_matches(model, HERE, [linear_as_conv.REWRITE])
    assert "at least one row" in match.assumption


@settings(max_examples=25)
@given(OPSETS, st.sampled_from([("b", "s"), ("b", 5), ("b", "s", "t")]), st.booleans())
def test_matmul_and_add_become_gemm(opset, rows, relu):
    net = Net(opset)
    y = net.linear(net.input("x", *rows, 6), 6, 10)
    ops = rewritten(net.model(net.op("Relu", y) if relu else y), gemm.REWRITE)
    assert (ops["Gemm"], ops["MatMul"], ops["Add"]) == (1, 0, 0)


@settings(max_examples=25)
@given(OPSETS, ROWS, st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=2, max_size=4))
def test_layers_of_one_input_are_packed(opset, rows, layers):
    net = Net(opset)
    x = net.input("x", *rows, 6)
    ops = rewritten(
        net.model(*(net.linear(x, 6, *each) for each in layers)), packed_linears.REWRITE
    )
    assert (ops["MatMul"], ops["Split"]) == (1, 1)


SCALES = st.tuples(st.sampled_from(["Mul", "Div"]), st.sampled_from([(), (1,), (6,), (1, 6)]))


@settings(max_examples=30)
@given(OPSETS, SCALES, SCALES, st.booleans())
def test_scales_are_folded(opset, before, after, bias):
    net = Net(opset)

    def scaled(x, op, shape):
        return net.op(op, x, net.constant(net.random.uniform(0.5, 2, shape)))

    y = scaled(net.linear(scaled(net.input("x", "b", "s", 6), *before), 6, 6, bias), *after)
    assert set(rewritten(net.model(y), folded_scales.REWRITE)) <= {"MatMul", "Add"}


def test_a_scale_along_the_rows_is_not_folded():
    net = Net()
    y = net.op("Mul", net.linear(net.input("x", "b", 6, 6), 6, 6), net.weight(6, 1))
    assert rewritten(net.model(y), folded_scales.REWRITE)["Mul"] == 1
