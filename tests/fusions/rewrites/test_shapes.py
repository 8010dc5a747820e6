import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from otxgraph.fusions.rewrites import apply_matches, find_matches, shape_arithmetic, transposes
from otxgraph.fusions.rewrites.core.view import View
from tests.fusions.rewrites.nets import HERE, OPSETS, SIZES, Net, feeds, rewritten, session

MOVES = ["transpose", "merge", "halve", "unsqueeze"]
OTHERS = ["slice", "concat", "pad", "expand", "broadcast", "same"]


def moved(data, net, x, kinds):
    """A chain of random ops on a tensor of b, 4, s, 6. Returns each tensor of it."""
    tensors, even = [x], [False, True, False, True]
    for kind in data.draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=6)):
        x, rank = tensors[-1], len(even)
        axis, sizes = data.draw(st.integers(0, rank - 1)), [net.size(x, i) for i in range(rank)]
        if kind == "transpose":
            order = data.draw(st.permutations(range(rank)))
            x, even = net.transpose(x, *order), [even[i] for i in order]
        elif kind == "merge" and axis:
            both = data.draw(st.sampled_from([-1, net.op("Mul", *sizes[axis - 1 : axis + 1])]))
            x = net.reshape(x, *sizes[: axis - 1], both, *sizes[axis + 1 :])
            even[axis - 1 : axis + 1] = [any(even[axis - 1 : axis + 1])]
        elif kind == "halve" and even[axis]:
            half = net.op("Div", sizes[axis], net.ints(2))
            x = net.reshape(x, *sizes[:axis], 2, half, *sizes[axis + 1 :])
            even[axis : axis + 1] = [True, False]
        elif kind == "unsqueeze":
            x = net.along("Unsqueeze", x, axis)
            even.insert(axis, False)
        elif kind == "slice":
            start, end = data.draw(st.sampled_from([(0, 3), (-2, 2**63 - 1), (0, 2**31), (-3, 5)]))
            x, even[axis] = net.slice(x, axis, start, end), False
            x = net.op("Concat", x, net.slice(tensors[-1], axis, 0, 1), axis=axis)
        elif kind == "concat":
            x, even[axis] = net.op("Concat", x, x, axis=axis), True
        elif kind == "pad":
            pads = [0] * axis + [sizes[0]] + [0] * (2 * rank - axis - 1)
            x, even[axis] = net.op("Pad", x, net.shape(*pads)), False
        elif kind == "expand":
            x, even = net.op("Expand", x, net.shape(sizes[axis], *[1] * rank)), [False, *even]
        elif kind == "broadcast":
            x = net.op("Add", net.slice(x, axis, 0, 1), x)
        else:
            x = net.op("Reshape", x, net.op("Shape", x))
        tensors.append(x)
    return tensors


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data(), OPSETS)
def test_inferred_sizes_are_those_of_every_run(data, opset):
    net = Net(opset)
    tensors = moved(data, net, net.input("x", "b", 4, "s", 6), MOVES + OTHERS)[1:]
    model = net.model(*tensors)
    view, runner = View(model, HERE), session(model, "ORT_DISABLE_ALL")
    for sizes in SIZES:
        fed = feeds(model, sizes)
        shapes = dict(zip(tensors, (y.shape for y in runner.run(None, fed)), strict=True))
        shapes["x"] = fed["x"].shape
        pairs = [pair for t in shapes for pair in zip(view.sizes[t], shapes[t], strict=True)]
        symbols = {size: value for size, value in pairs if getattr(size, "is_Symbol", False)}
        for size, value in pairs:
            stated = size if isinstance(size, int) else size.subs(symbols)
            assert stated == value or stated.free_symbols


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data(), OPSETS)
def test_folded_shapes_keep_the_outputs(data, opset):
    net = Net(opset)
    *_, y = moved(data, net, net.input("x", "b", 4, "s", 6), MOVES + OTHERS)
    rewritten(net.model(net.op("Neg", y)), shape_arithmetic.REWRITE)


@pytest.mark.parametrize("opset", [11, 20])
def test_reshapes_need_no_shape(opset):
    net = Net(opset)
    x = net.input("x", "b", "s", 12)
    y = net.reshape(
        x, net.size(x, 0), net.size(x, 1), -1, net.op("Div", net.size(x, 2), net.ints(3))
    )
    y = net.reshape(net.transpose(y, 0, 2, 1, 3), -1, net.size(x, 1), 4)
    width = net.op("Sqrt", net.op("Cast", net.size(y, 2), to=1))
    ops = rewritten(net.model(net.op("Div", y, width)), shape_arithmetic.REWRITE)
    assert ops["Sqrt"] == ops["Cast"] == 0
    assert (ops["Reshape"], ops["Concat"], ops["Div"]) == (2, 1, 1)


def test_sizes_that_the_file_declares_are_not_trusted():
    net = Net()
    y = net.op("Tanh", net.input("x", "b", "s"))
    model = net.model(net.op("Mul", y, net.op("Cast", net.size(y, 1), to=1)))
    stale = model.graph.value_info.add(name=y).type.tensor_type
    stale.elem_type = 1
    stale.shape.dim.add(dim_value=1), stale.shape.dim.add(dim_value=7)
    assert not np.issubdtype(type(View(model, HERE).sizes[y][1]), np.integer)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data(), OPSETS)
def test_merged_transposes_keep_the_outputs(data, opset):
    net = Net(opset)
    image = net.conv(net.input("x", "b", 4, "s", 6), 4, 4, 1, 1)
    *_, y = moved(data, net, image, ["transpose", *MOVES])
    rewritten(net.model(net.op("Neg", y)), transposes.REWRITE)


@pytest.mark.parametrize("area", [("s", "t"), (4, 6)])
def test_transposes_beside_convs_become_4d(area):
    net = Net()
    image = net.conv(net.input("x", "b", 4, *area), 4, 8, 1, 1)
    tokens = net.transpose(net.reshape(image, 0, 8, -1), 0, 2, 1)
    tokens = net.op("LayerNormalization", tokens, net.weight(8))
    sizes = [net.size(image, axis) for axis in range(4)]
    model = net.model(net.conv(net.reshape(net.transpose(tokens, 0, 2, 1), *sizes), 8, 8, 1, 1))
    matches = find_matches(model, HERE, [transposes.REWRITE])
    nodes = apply_matches(model, matches).graph.node
    orders = [list(node.attribute[0].ints) for node in nodes if node.op_type == "Transpose"]
    assert orders == [[0, 2, 3, 1], [0, 3, 1, 2]]
    rewritten(model, transposes.REWRITE)


def test_two_transposes_with_reshapes_between_become_one():
    net = Net()
    x = net.input("x", "b", "s", 4, 6)
    rows = net.reshape(net.transpose(x, 0, 2, 1, 3), -1, net.size(x, 1), 6)
    y = net.reshape(net.transpose(rows, 0, 2, 1), net.size(x, 0), 4, 6, net.size(x, 1))
    assert rewritten(net.model(y), transposes.REWRITE) == {"Transpose": 1}


def test_a_name_in_the_file_tells_that_a_computed_size_is_an_earlier_one():
    net = Net()
    x = net.input("x", "b", "s", 12)
    y = net.reshape(x, net.size(x, 0), net.op("Abs", net.size(x, 1)), -1, 4)
    model = net.model(net.op("Neg", y))
    assert View(model, HERE).sizes[y][3] == 4
    model.graph.value_info.append(helper.make_tensor_value_info(y, 1, ["b", "s", None, None]))
    view = View(model, HERE)
    assert view.sizes[y] == (*view.sizes[x][:2], 3, 4)
