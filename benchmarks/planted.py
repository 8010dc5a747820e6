"""Models made of independent branches, so that each branch's true gain can be timed alone."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Branch:
    """A chain from an input of its own to an output of its own. Every name starts with its own."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.name, self.shape, self.input = name, shape, f"{name}/x"
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"{self.name}/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, value: object) -> str:
        name = f"{self.name}/c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def weight(self, *shape: int, scale: float = 1.0) -> str:
        return self.constant(scale * self._random.uniform(0.5, 1.5, shape))


Layer = Callable[[Branch, str], str]


def identity(b: Branch, x: str) -> str:
    return b.op("Identity", x)


def times_one(b: Branch, x: str) -> str:
    return b.op("Mul", x, b.constant(1))


def gelu(b: Branch, x: str) -> str:
    x = b.op("Add", x, b.weight(b.shape[-1]))
    gate = b.op("Add", b.op("Erf", b.op("Div", x, b.constant(2**0.5))), b.constant(1))
    return b.op("Mul", b.op("Mul", x, gate), b.constant(0.5))


def silu(b: Branch, x: str) -> str:
    return b.op("Mul", x, b.op("Sigmoid", x))


def layer_norm(b: Branch, x: str) -> str:
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes=[-1]))
    variance = b.op("ReduceMean", b.op("Pow", centred, b.constant(2)), axes=[-1])
    normal = b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, b.constant(1e-5))))
    return b.op("Add", b.op("Mul", normal, b.weight(b.shape[-1])), b.weight(b.shape[-1]))


def skip_norm(b: Branch, x: str) -> str:
    """Fused, this is slower on x86 CPUs."""
    summed = b.op("Add", x, b.op("Neg", b.op("Abs", x)))
    return b.op("LayerNormalization", summed, b.weight(b.shape[-1]), b.weight(b.shape[-1]))


def constant_work(b: Branch, x: str) -> str:
    return b.op("Add", x, b.op("Exp", b.op("Transpose", b.weight(*b.shape[::-1]))))


def conv_block(b: Branch, x: str) -> str:
    width = b.shape[1]
    x = b.op("Conv", x, b.weight(width, width, 3, 3, scale=0.1 / width), pads=[1] * 4)
    return b.op("Relu", b.op("BatchNormalization", x, *(b.weight(width) for _ in range(4))))


def thin_conv(b: Branch, x: str) -> str:
    """In the blocked layout, this is slower."""
    return b.op("Abs", b.op("Conv", x, b.weight(3, 3, 1, 1, scale=0.3)))


def ballast(b: Branch, x: str) -> str:
    return b.op("MatMul", x, b.weight(b.shape[-1], b.shape[-1], scale=1 / b.shape[-1]))


def small_ballast(b: Branch, x: str) -> str:
    """Every layer has the same weight, which leaves most of a core's cache to other branches."""
    width = b.shape[-1]
    return b.op(
        "MatMul", x, b.weights[0].name if b.weights else b.weight(width, width, scale=1 / width)
    )


def chain(layer: Layer, repeats: int, *shape: int) -> Branch:
    branch = Branch(layer.__name__.removeprefix("small_"), shape)
    x = branch.op("Neg", branch.input)
    for _ in range(repeats):
        x = layer(branch, x)
    branch.op("Neg", x)
    return branch


def model_of(branches: list[Branch]) -> onnx.ModelProto:
    def value(name: str, branch: Branch) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, branch.shape)

    graph = helper.make_graph(
        [node for branch in branches for node in branch.nodes],
        "planted",
        [value(branch.input, branch) for branch in branches],
        [value(branch.nodes[-1].output[0], branch) for branch in branches],
        [weight for branch in branches for weight in branch.weights],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


MODELS = {
    "large tensors": [
        chain(gelu, 2, 1, 256, 2048),
        chain(layer_norm, 2, 1, 512, 768),
        chain(silu, 3, 1, 256, 1024),
    ],
    "tiny nodes": [chain(identity, 400, 8), chain(times_one, 200, 1, 2, 4), chain(gelu, 50, 2, 8)],
    "harmful fusion": [chain(skip_norm, 4, 1, 128, 384), chain(gelu, 3, 1, 128, 512)],
    "ballast": [
        chain(ballast, 4, 128, 768),
        chain(identity, 400, 8),
        chain(gelu, 3, 1, 128, 1536),
    ],
    "small ballast": [
        chain(small_ballast, 64, 128, 96),
        chain(identity, 400, 8),
        chain(gelu, 12, 1, 32, 256),
    ],
    "convolutions": [chain(conv_block, 4, 1, 32, 56, 56), chain(thin_conv, 6, 1, 3, 96, 96)],
    "mixed": [
        chain(constant_work, 3, 256, 256),
        chain(layer_norm, 30, 1, 4, 64),
        chain(skip_norm, 2, 1, 64, 384),
        chain(ballast, 2, 64, 512),
    ],
}
