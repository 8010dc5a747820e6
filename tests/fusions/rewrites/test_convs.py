import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otxgraph.fusions.rewrites import (
    conv1d,
    conv_before_resize,
    conv_transpose,
    find_matches,
    winograd,
)
from tests.fusions.rewrites.nets import HERE, OPSETS, Net, rewritten

LONG = [{"b": 1, "s": 13, "t": 6}, {"b": 2, "s": 8, "t": 9}]
MODES = st.sampled_from(
    [
        {"mode": "linear"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        {"mode": "cubic"},
        {
            "mode": "nearest",
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        },
    ]
)
BRANCHES = st.tuples(st.sampled_from(["linear", "conv", "relu"]), st.sampled_from([1, 2, 3]))


@pytest.mark.slow
@settings(max_examples=30)
@given(
    OPSETS,
    st.sampled_from([("s", "t"), (8, 12)]),
    st.lists(BRANCHES, min_size=1, max_size=3),
    MODES,
    st.booleans(),
)
def test_a_pointwise_conv_moves_before_concat_and_resize(opset, area, branches, mode, norm):
    net = Net(opset)
    x = net.input("x", "b", 4, *area)
    parts = []
    for kind, stride in branches:
        y = net.op("Tanh", net.conv(x, 4, 8, 1, 1, strides=[stride] * 2))
        if kind == "linear":
            sizes = [net.size(y, axis) for axis in (0, 2, 3)]
            y = net.linear(net.transpose(net.reshape(y, 0, 8, -1), 0, 2, 1), 8, 16)
            y = net.reshape(net.transpose(y, 0, 2, 1), sizes[0], 16, *sizes[1:])
        else:
            y = net.conv(y, 8, 16, 1, 1)
        y = net.op("Relu", y) if kind == "relu" else y
        sizes = net.shape(net.size(y, 0), net.size(y, 1), net.size(x, 2), net.size(x, 3))
        unused = net.constant([]) if opset < 13 else ""
        parts.append(net.op("Resize", y, unused, unused, sizes, **mode))
    y = net.conv(net.op("Concat", *parts, axis=1), 16 * len(parts), 16, 1, 1)
    if norm:
        statistics = [net.weight(16), net.weight(16), net.weight(16), net.constant([0.7] * 16)]
        y = net.op("BatchNormalization", y, *statistics)
    ops = rewritten(net.model(y), conv_before_resize.REWRITE, sizes=LONG)
    kinds = [kind for kind, _ in branches]
    assert (ops["MatMul"], ops["BatchNormalization"]) == (0, 0)
    assert ops["Conv"] == 2 * len(kinds) + kinds.count("relu")
    assert ops["Resize"] == sum(stride > 1 for _, stride in branches)


@pytest.mark.parametrize(
    ("scales", "kernel", "moves"),
    [([1, 1, 2, 1.5], 1, 1), ([1, 2, 2, 2], 1, 0), ([1, 1, 2, 2], 3, 0)],
)
def test_only_a_pointwise_conv_passes_only_a_spatial_resize(scales, kernel, moves):
    net = Net()
    y = net.op("Resize", net.input("x", "b", 4, 6, 6), "", net.constant(scales))
    model = net.model(net.conv(y, int(4 * scales[1]), 4, kernel, kernel))
    assert len(find_matches(model, HERE, [conv_before_resize.REWRITE])) == moves
    rewritten(model, conv_before_resize.REWRITE)


@st.composite
def transposed_axes(draw):
    kernel, stride = draw(st.integers(1, 6)), draw(st.integers(1, 4))
    return (
        kernel,
        stride,
        draw(st.integers(0, 2)),
        draw(st.integers(0, 2)),
        draw(st.integers(0, stride - 1)),
    )


def transposed(net, x, channels, axes, bias=True):
    kernel, strides, starts, ends, extra = zip(*axes, strict=True)
    weights = [net.weight(channels, 16, *kernel), *([net.weight(16)] if bias else [])]
    return net.op(
        "ConvTranspose", x, *weights, strides=strides, pads=starts + ends, output_padding=extra
    )


@settings(max_examples=40)
@given(OPSETS, st.lists(transposed_axes(), min_size=1, max_size=2), st.booleans())
def test_a_transposed_conv_becomes_a_conv(opset, axes, bias):
    net = Net(opset)
    y = transposed(net, net.input("x", "b", 4, *"st"[: len(axes)]), 4, axes, bias)
    ops = rewritten(net.model(y), conv_transpose.REWRITE, sizes=LONG)
    assert (ops["ConvTranspose"], ops["Conv"]) == (0, 1)


STEPS = [
    "residual",
    "LeakyRelu",
    "third",
    "mask",
    "gate",
    "pad",
    "up",
    "down",
    "norm",
    "channel",
    "same",
]


def step(net, kind, x):
    if kind == "residual":
        inner = net.op("LeakyRelu", x, alpha=0.1)
        return net.op("Add", x, net.conv(inner, 16, 16, 3, dilations=[2], pads=[2, 2], group=2))
    if kind == "third":
        return net.op("Div", x, net.constant(3))
    if kind == "mask":
        return net.op("Mul", x, net.op("Sigmoid", net.slice(x, 1, 0, 1)))
    if kind == "gate":
        first, second = net.split(x, 1, 8, 8)
        return net.op("Concat", net.op("Mul", first, net.op("Tanh", second)), first, axis=1)
    if kind == "pad":
        return net.op("Pad", x, net.ints(0, 0, 2, 0, 0, 1), mode="edge")
    if kind == "up":
        return transposed(net, x, 16, [(4, 2, 1, 1, 0)])
    if kind == "down":
        return net.conv(x, 16, 16, 2, strides=[2], pads=[1, 0])
    if kind == "same":
        return net.conv(x, 16, 16, 4, auto_pad="SAME_UPPER")
    if kind == "norm":
        statistics = [net.weight(16), net.weight(16), net.weight(16), net.constant([0.7] * 16)]
        return net.op("BatchNormalization", x, *statistics)
    return net.op("Sub", net.weight(16, 1), x) if kind == "channel" else net.op(kind, x)


@pytest.mark.slow
@given(OPSETS, st.lists(st.sampled_from(STEPS), max_size=5))
def test_a_run_of_1d_convs_stays_4d(opset, steps):
    net = Net(opset)
    x = net.conv(net.input("x", "b", 4, "s"), 4, 16, 3, pads=[1, 1])
    for kind in steps:
        x = step(net, kind, x)
    ops = rewritten(net.model(net.conv(x, 16, 2, 1)), conv1d.REWRITE, sizes=LONG)
    assert (ops["Unsqueeze"], ops["Squeeze"], ops["ConvTranspose"]) == (1, 1, 0)


@settings(max_examples=25)
@given(
    OPSETS,
    st.sampled_from([("s", "t"), (5, 12), (4, 13)]),
    st.sampled_from([(3, 1, 1), (1, 0, 0), (5, 0, 3)]),
    st.sampled_from(["Relu", "Add", "nothing"]),
)
def test_a_conv_of_width_three_takes_fewer_products(opset, area, rows, after):
    net, (height, top, bottom) = Net(opset), rows
    x = net.input("x", "b", 32, *area)
    y = net.conv(x, 32, 48, height, 3, pads=[top, 1, bottom, 1])
    y = y if after == "nothing" else net.op(after, *[y] * (1 + (after == "Add")))
    ops = rewritten(net.model(y), winograd.REWRITE, sizes=LONG)
    assert ops["Conv"] == 9 + (after == "Add")


@pytest.mark.parametrize("attributes", [{"strides": [1, 2]}, {"dilations": [1, 2]}, {"group": 2}])
def test_winograd_takes_only_a_plain_conv(attributes):
    net = Net()
    y = net.conv(net.input("x", "b", 64, 32, 32), 64, 64, 3, 3, pads=[1] * 4, **attributes)
    assert not find_matches(net.model(y), HERE, [winograd.REWRITE])
