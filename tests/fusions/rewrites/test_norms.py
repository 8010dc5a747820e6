from hypothesis import given, settings
from hypothesis import strategies as st

from otxgraph.fusions.rewrites import find_matches, residual_sum, rms_norm
from tests.fusions.rewrites.nets import HERE, OPSETS, Net, rewritten

ROOTS = ["Reciprocal", "one over", "Div", "Pow"]


def normed(net, x, square="Pow", root="Div", axis=-1):
    squared = net.op(square, x, net.constant(2) if square == "Pow" else x)
    variance = net.op("Add", net.along("ReduceMean", squared, axis), net.constant(0.01))
    if root == "Pow":
        return net.op("Mul", x, net.op("Pow", variance, net.constant(-0.5)))
    deviation = net.op("Sqrt", variance)
    if root == "Div":
        return net.op("Div", x, deviation)
    if root == "one over":
        return net.op("Mul", net.op("Div", net.constant(1), deviation), x)
    return net.op("Mul", x, net.op("Reciprocal", deviation))


def layer_norm(net, x):
    centred = net.op("Sub", x, net.along("ReduceMean", x, -1))
    return net.op("Mul", normed(net, centred), net.weight(6))


@settings(max_examples=40)
@given(
    OPSETS,
    st.sampled_from(["Pow", "Mul"]),
    st.sampled_from(ROOTS),
    st.sampled_from([-1, 2, 1]),
    st.sampled_from([None, (6,), (1, 1, 6), (6, 1)]),
)
def test_an_rms_norm_over_the_last_axis_becomes_one_op(opset, square, root, axis, weight):
    net = Net(opset)
    y = normed(net, net.input("x", "b", 6, 6), square, root, axis)
    y = net.op("Mul", net.weight(*weight), y) if weight else y
    ops = rewritten(net.model(y), rms_norm.REWRITE)
    assert ops["SimplifiedLayerNormalization"] == (axis != 1)
    assert axis == 1 or ops["Mul"] == (weight == (6, 1))


def test_a_layer_norm_is_left_for_ort_to_fuse():
    net = Net()
    model = net.model(layer_norm(net, net.input("x", "b", 6)))
    assert not find_matches(model, HERE, [rms_norm.REWRITE])


@settings(max_examples=8)
@given(st.sampled_from([17, 20]), st.booleans())
def test_the_add_before_a_norm_becomes_sum(opset, spelled):
    net = Net(opset)
    x = net.input("x", "b", "s", 6)
    total = net.op("Add", x, net.op("Tanh", x))
    y = layer_norm(net, total) if spelled else net.op("LayerNormalization", total, net.weight(6))
    assert rewritten(net.model(y), residual_sum.REWRITE)["Sum"] == 1
