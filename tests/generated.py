"""Generated models in which ORT finds much to do, and ways to disguise a model."""

import random

import numpy as np
import onnx
from hypothesis import strategies as st

from otxgraph.model.protos import all_graphs
from tests.support import parse

SHAPE = "float[1,8,8,8]"
# Each block computes {y} from {a} and {b}, all of one shape. {t} prefixes its own names.
BLOCKS = [
    "{y} = Relu({a})",
    "{y} = Tanh({a})",
    "{y} = Softmax({a})",
    "{y} = Identity({a})",
    "{y} = Cast<to=1>({a})",
    "{y} = Mul({a}, one)",
    "{y} = Div({a}, two)",
    "{y} = Add({a}, {b})",
    "{y} = Mul({a}, {b})",
    "{y} = MatMul({a}, {b})",
    "{y} = Transpose<perm=[0,1,3,2]>({a})",
    "{y} = Transpose<perm=[0,2,3,1]>({a})",
    "{y} = Transpose<perm=[0,3,1,2]>({a})",
    "{y} = Conv({a}, {t}k, {t}v)",
    "{y} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "{y} = BatchNormalization({a}, {t}v, {t}v, {t}v, {t}v)",
    "{t}1 = Conv({a}, {t}k) {t}2 = BatchNormalization({t}1, {t}v, {t}v, {t}v, {t}v)"
    " {y} = Relu({t}2)",
    "{t}1 = Conv({a}, {t}k, {t}v) {t}2 = Add({t}1, {b}) {y} = Relu({t}2)",
    "{t}1 = MatMul({a}, {t}m) {y} = Add({t}1, {t}v)",
    "{t}1 = Exp({t}v) {y} = Sub({a}, {t}1)",
    "{t}1 = Sin({a}) {t}2 = Sin({a}) {y} = Add({t}1, {t}2)",
    "{t}1 = Shape({b}) {y} = Reshape({a}, {t}1)",
    "{t}1 = Sigmoid({a}) {y} = Mul({a}, {t}1)",
    "{t}1 = Relu({a}) {y} = Clip({t}1, minus, two)",
    "{t}1 = Constant<value_float=3.0>() {y} = Add({a}, {t}1)",
    "{y} = HardSwish({a})",
    "{t}1 = QuantizeLinear({a}, half, zero) {y} = DequantizeLinear({t}1, half, zero)",
    "{t}1 = Div({a}, root) {t}2 = Erf({t}1) {t}3 = Add({t}2, one) {t}4 = Mul({a}, {t}3)"
    " {y} = Mul({t}4, half)",
    "{y} = If(flag) <then_branch = p () => (" + SHAPE + " {t}p) {{ {t}1 = Sigmoid({a})"
    " {t}p = Mul({a}, {t}1) }}, else_branch = q () => (" + SHAPE + " {t}q) {{ {t}q = Neg({b}) }}>",
    "{y} = If(yes) <then_branch = p () => (" + SHAPE + " {t}p) {{ {t}1 = Cos({a})"
    " {t}p = Sub({t}1, {b}) }}, else_branch = q () => (" + SHAPE + " {t}q) {{ {t}q = Abs({b}) }}>",
]
SCALARS = {"one": 1, "two": 2, "half": 0.5, "minus": -1, "root": 2**0.5}


def build(steps):
    """Each step is a block and how far back its two inputs were computed."""
    values, lines, read = ["x"], [], set()
    weights = {name: np.float32(value) for name, value in SCALARS.items()}
    weights |= {"zero": np.uint8(128), "yes": np.bool_(True)}
    for index, (block, *back) in enumerate(steps):
        a, b = (values[-1 - distance % len(values)] for distance in back)
        prefix = f"t{index}_"
        lines.append(BLOCKS[block].format(a=a, b=b, y=f"y{index}", t=prefix))
        weights |= {f"{prefix}k": (8, 8, 1, 1), f"{prefix}m": (8, 8), f"{prefix}v": (8,)}
        read |= {a, b} if "{b}" in BLOCKS[block] else {a}
        values.append(f"y{index}")
    outputs = ", ".join(f"{SHAPE} {name}" for name in values if name not in read)
    model = parse(f"g ({SHAPE} x, bool flag) => ({outputs}) {{ {' '.join(lines)} }}", **weights)
    nodes = [node for graph in all_graphs(model) for node in graph.node]
    for node in nodes:
        node.name = f"/{node.output[0]}/{node.op_type}"
    used = {name for node in nodes for name in node.input}
    stored = [tensor for tensor in model.graph.initializer if tensor.name in used]
    del model.graph.initializer[:]
    model.graph.initializer.extend(stored)
    return model


_BACK = st.sampled_from([0, 0, 0, 1, 2, 3])
STEPS = st.lists(st.tuples(st.integers(0, len(BLOCKS) - 1), _BACK, _BACK), min_size=2, max_size=10)


def renamed(model, seed=0, tensors=True):
    """A copy in which no node, and with ``tensors`` no tensor, has its old name."""
    copy, chance = onnx.ModelProto.FromString(model.SerializeToString()), random.Random(seed)
    names = {"": ""}

    def new(name):
        return names.setdefault(name, f"v{chance.getrandbits(40)}") if tensors else name

    for graph in all_graphs(copy):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = new(value.name)
        for node in graph.node:
            node.name = f"n{chance.getrandbits(40)}"
            node.input[:], node.output[:] = map(new, node.input[:]), map(new, node.output[:])
    return copy


def reordered(model, seed=0):
    """A copy with its nodes in any order, which ORT accepts though ONNX does not."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    del copy.graph.node[:]
    copy.graph.node.extend(random.Random(seed).sample(model.graph.node[:], len(model.graph.node)))
    return copy
