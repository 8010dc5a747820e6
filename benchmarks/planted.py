"""Families of small models in which known optimizers gain or lose a large share of the time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NORMS = ["LayerNormFusionL1", "LayerNormFusionL2", "SimplifiedLayerNormFusion"]
TRANSPOSES = ["TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"]
SKIP = ["SkipLayerNormFusion", "BiasSkipLayerNormFusion"]
PRODUCTS = ["MatmulTransposeFusion", "MatMulScaleFusion"]
# Left on, MatMulScaleFusion would take the last Mul of each Gelu that is not fused.
GELU = ["GeluFusionL2", "BiasGeluFusion", "MatMulScaleFusion"]


class Builder:
    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(seed)

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, value: object, dtype: type = np.float32) -> str:
        name = f"c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(0.5, 1.5, shape))

    def linear(self, x: str, rows: int, columns: int) -> str:
        values = self.random.standard_normal((rows, columns)) / rows**0.5
        return self.op("MatMul", x, self.constant(values))

    def gelu(self, x: str, width: int) -> str:
        x = self.op("Add", x, self.weight(width))
        erf = self.op("Erf", self.op("Div", x, self.constant(2**0.5)))
        gated = self.op("Mul", x, self.op("Add", erf, self.constant(1)))
        return self.op("Mul", gated, self.constant(0.5))

    def rms_norm(self, x: str, width: int) -> str:
        variance = self.op("ReduceMean", self.op("Pow", x, self.constant(2)), axes=[-1])
        deviation = self.op("Sqrt", self.op("Add", variance, self.constant(1e-5)))
        return self.op("Mul", self.op("Div", x, deviation), self.weight(width))

    def layer_norm(self, x: str, width: int) -> str:
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        return self.op("Add", self.rms_norm(centred, width), self.weight(width))


def mlp(b: Builder, x: str, width: int) -> str:
    hidden = b.gelu(b.linear(b.layer_norm(x, width), width, 2 * width), 2 * width)
    return b.linear(hidden, 2 * width, width)


def gated(b: Builder, x: str, width: int) -> str:
    x = b.linear(b.rms_norm(x, width), width, width)
    return b.op("Mul", x, b.op("Sigmoid", x))


def residual(b: Builder, x: str, width: int) -> str:
    """Fused, this is slower on x86 CPUs."""
    summed = b.op("Add", x, b.op("Tanh", b.linear(x, width, width)))
    return b.op("LayerNormalization", summed, b.weight(width), b.weight(width))


def attention(b: Builder, x: str, width: int) -> str:
    keys = b.op("Transpose", b.linear(x, width, width), perm=[0, 2, 1])
    scores = b.op("Div", b.op("MatMul", x, keys), b.constant(width**0.5))
    return b.op("MatMul", b.op("Relu", scores), b.op("Sigmoid", x))


def folded(b: Builder, x: str, width: int) -> str:
    """A weight that is computed in every run, and so not packed, and nodes that do nothing."""
    weight = b.op("Div", b.weight(width, width), b.constant(width))
    x = b.op("MatMul", b.op("Mul", x, b.constant(1)), weight)
    return b.op("Tanh", b.op("Add", x, b.constant(0)))


def convolution(b: Builder, x: str, channels: int) -> str:
    kernel = b.constant(np.full((channels, 1, 3, 3), 0.1))
    x = b.op("Conv", x, kernel, group=channels, pads=[1] * 4)
    x = b.op("BatchNormalization", x, *(b.weight(channels) for _ in range(4)))
    mixing = b.constant(np.full((channels, channels, 1, 1), 1 / channels))
    return b.op("Conv", x, mixing)


def swiglu(b: Builder, x: str, width: int) -> str:
    gate = b.linear(x, width, 3 * width)
    gated = b.op("Mul", b.op("Mul", gate, b.op("Sigmoid", gate)), b.linear(x, width, 3 * width))
    return b.op("Tanh", b.op("Add", x, b.linear(gated, 3 * width, width)))


def post_norm(b: Builder, x: str, width: int) -> str:
    return b.layer_norm(b.op("Add", x, b.op("Relu", b.linear(x, width, width))), width)


def perceptron(b: Builder, x: str, width: int) -> str:
    return b.op("LeakyRelu", b.op("Add", b.linear(x, width, width), b.weight(width)))


def bottleneck(b: Builder, x: str, channels: int) -> str:
    inner, fan_in = x, channels
    for size, outputs in ((1, channels // 2), (3, channels // 2), (1, channels)):
        kernel = b.constant(np.full((outputs, fan_in, size, size), 0.5 / fan_in / size**2))
        inner = b.op("Relu", b.op("Conv", inner, kernel, b.weight(outputs), pads=[size // 2] * 4))
        fan_in = outputs
    return b.op("Add", x, inner)


def turned(b: Builder, x: str, width: int) -> str:
    """Transposes that cancel, around ops that do not mind the order of the axes."""
    inner = b.op("Tanh", b.op("Transpose", b.linear(x, width, width), perm=[0, 2, 1]))
    return b.op("Transpose", b.op("Abs", inner), perm=[0, 2, 1])


def repeated(b: Builder, x: str, width: int) -> str:
    """The same work twice, as where every layer computes the mask again."""
    first, second = (b.op("Softmax", b.op("Sin", x)) for _ in range(2))
    return b.op("Add", b.op("Tanh", b.linear(first, width, width)), second)


def tanh_gelu(b: Builder, x: str, width: int) -> str:
    x = b.linear(x, width, width)
    cubic = b.op("Add", x, b.op("Mul", b.op("Pow", x, b.constant(3)), b.constant(0.044715)))
    gate = b.op("Add", b.op("Tanh", b.op("Mul", cubic, b.constant(0.7978845608))), b.constant(1))
    return b.op("Mul", b.op("Mul", x, b.constant(0.5)), gate)


def mixer(b: Builder, x: str, width: int) -> str:
    """The bias is added to a product of two computed tensors, so no Gemm takes it."""
    normed = b.layer_norm(x, width)
    return b.gelu(b.op("Mul", b.linear(normed, width, width), b.op("Tanh", normed)), width)


def llama(b: Builder, x: str, width: int) -> str:
    return b.op("Sub", x, swiglu(b, b.rms_norm(x, width), width))


def scaled(b: Builder, x: str, width: int) -> str:
    x = b.linear(b.op("Mul", x, b.constant(1.5)), width, width)
    return b.op("Softsign", b.op("Div", x, b.constant(0.7)))


def mobile(b: Builder, x: str, channels: int) -> str:
    kernel = b.constant(np.full((channels, channels, 3, 3), 0.1 / channels))
    x = b.op("Mul", b.op("Conv", x, kernel, pads=[1] * 4), b.weight(channels, 1, 1))
    return b.op("Add", x, b.weight(channels, 1, 1))


def pooled(b: Builder, x: str, channels: int) -> str:
    kernel = b.constant(np.full((channels, channels, 1, 1), 1 / channels))
    x = b.op("Sigmoid", b.op("Conv", x, kernel))
    return b.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)


def classifier(b: Builder, x: str, width: int) -> str:
    return b.op("Relu", b.op("Add", b.linear(x, width, width), b.weight(width)))


def word_head(b: Builder, x: str, width: int) -> str:
    """As before BERT's output layer: a norm straight after a Gelu."""
    return b.layer_norm(b.gelu(b.op("Softsign", b.linear(x, width, width)), width), width)


def inverted(b: Builder, x: str, channels: int) -> str:
    """MobileNetV2's block, without the skip."""
    wide = 2 * channels
    for outputs, fan_in, size in ((wide, channels, 1), (wide, 1, 3), (channels, wide, 1)):
        kernel = b.constant(np.full((outputs, fan_in, size, size), 0.5 / fan_in / size**2))
        x = b.op("Conv", x, kernel, group=wide if size == 3 else 1, pads=[size // 2] * 4)
        x = b.op("BatchNormalization", x, *(b.weight(outputs) for _ in range(4)))
        x = b.op("Clip", x, b.constant(0), b.constant(6))
    return x


def padded(b: Builder, x: str, channels: int) -> str:
    x = b.op("Pad", x, b.constant([0, 0, 1, 1] * 2, np.int64))
    kernel = b.constant(np.full((channels, 1, 3, 3), 0.1))
    return b.op("Softsign", b.op("Conv", x, kernel, group=channels))


def reciprocal(b: Builder, x: str, width: int) -> str:
    size = b.op("Add", b.op("Abs", b.linear(x, width, width)), b.weight(width))
    return b.op("Mul", b.op("Div", b.constant(1), size), b.op("Erf", x))


def clip_encoder(b: Builder, x: str, width: int) -> str:
    hidden = b.linear(b.layer_norm(x, width), width, 4 * width)
    gate = b.op("Sigmoid", b.op("Mul", hidden, b.constant(1.702)))
    return b.op("Sub", x, b.linear(b.op("Mul", hidden, gate), 4 * width, width))


def heads(b: Builder, x: str, width: int) -> str:
    keys = b.op("Transpose", b.linear(x, width, width), perm=[1, 0])
    scores = b.op("Mul", b.op("MatMul", b.linear(x, width, width), keys), b.constant(0.1))
    return b.op("Sub", x, b.op("MatMul", b.op("Softmax", scores), b.op("Tanh", x)))


def quantized(b: Builder, x: str, width: int) -> str:
    values = b.op("DynamicQuantizeLinear", x)
    scale, zero = f"{values}_scale", f"{values}_zero"
    b.nodes[-1].output.extend([scale, zero])
    weight = b.constant(b.random.integers(-60, 60, (width, width)), np.int8)
    product = b.op("MatMulInteger", values, weight, zero, b.constant(0, np.int8))
    as_floats = b.op("Cast", product, to=TensorProto.FLOAT)
    return b.op("Tanh", b.op("Mul", as_floats, b.op("Mul", scale, b.constant(0.003))))


def skipped(b: Builder, x: str, width: int) -> str:
    summed = b.op("Add", x, b.linear(tanh_gelu(b, x, width), width, width))
    return b.op("LayerNormalization", summed, b.weight(width), b.weight(width))


def masked(b: Builder, x: str, width: int) -> str:
    hidden = b.linear(x, width, width)
    is_kept = b.op("Not", b.op("Less", hidden, b.constant(-9)))
    return b.op("Where", is_kept, b.op("Tanh", hidden), x)


def gated_linear(b: Builder, x: str, width: int) -> str:
    value, gate = (b.op("Add", b.linear(x, width, width), b.weight(width)) for _ in range(2))
    return b.op("Mul", b.op("Tanh", value), b.op("HardSigmoid", gate))


class Family(NamedTuple):
    """``groups`` are the optimizers behind each planted gain, in the order in which ORT runs."""

    layer: Callable[[Builder, str, int], str]
    layers: int
    shape: tuple[int, ...]
    groups: list[list[str]]

    def model(self, seed: int = 0) -> onnx.ModelProto:
        b = Builder(seed)
        x = b.op("Neg", "x")
        for _ in range(self.layers):
            x = self.layer(b, x, self.shape[1 if len(self.shape) == 4 else -1])
        ends = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shape)
            for name in ("x", b.op("Neg", x))
        )
        graph = helper.make_graph(b.nodes, "planted", *([end] for end in ends), b.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


# The method was worked out on these.
TUNED = {
    "mlp": Family(mlp, 4, (1, 384, 48), [NORMS, GELU]),
    "short mlp": Family(mlp, 12, (1, 8, 64), [NORMS, GELU]),
    "gated": Family(gated, 6, (1, 512, 64), [NORMS, ["QuickGeluFusion"]]),
    "residual": Family(residual, 6, (1, 192, 96), [SKIP]),
    "attention": Family(attention, 4, (2, 256, 16), [PRODUCTS]),
    # Left on, MatMulScaleFusion would take the weight's Div where ConstantFolding does not.
    "folded": Family(folded, 5, (1, 24, 256), [["NoopElimination", "ConstantFolding", *PRODUCTS]]),
    "convolutions": Family(
        convolution, 4, (1, 32, 40, 40), [["ConvBNFusion"], ["NchwcTransformer"]]
    ),
    "swiglu": Family(swiglu, 5, (1, 160, 40), [["QuickGeluFusion"]]),
    "post-norm": Family(post_norm, 8, (1, 128, 80), [NORMS, SKIP]),
    "perceptron": Family(perceptron, 24, (16, 48), [["MatMulAddFusion"], ["GemmActivationFusion"]]),
    "bottleneck": Family(
        bottleneck, 3, (1, 32, 36, 36), [["ConvActivationFusion", "NchwcTransformer"]]
    ),
    # Left on, MatmulTransposeFusion would take the Transposes that do not cancel.
    "turned": Family(turned, 6, (4, 100, 72), [[*TRANSPOSES, *PRODUCTS]]),
    "repeated": Family(repeated, 6, (1, 96, 128), [["CommonSubexpressionElimination"]]),
    "tanh gelu": Family(tanh_gelu, 5, (1, 120, 56), [["FastGeluFusion", *PRODUCTS]]),
    "mixer": Family(mixer, 4, (1, 64, 112), [NORMS, GELU]),
    "llama": Family(llama, 5, (1, 48, 88), [NORMS, ["QuickGeluFusion"]]),
    "scaled": Family(scaled, 8, (3, 150, 24), [PRODUCTS]),
    "mobile": Family(
        mobile, 3, (1, 16, 44, 44), [["ConvMulFusion", "ConvAddFusion"], ["NchwcTransformer"]]
    ),
    "pooled": Family(pooled, 3, (1, 48, 28, 28), [["ConvActivationFusion", "NchwcTransformer"]]),
    "classifier": Family(
        classifier, 10, (200, 36), [["MatMulAddFusion"], ["GemmActivationFusion"]]
    ),
    "reciprocal": Family(reciprocal, 7, (2, 140, 32), [["DivMulFusion"]]),
    "heads": Family(heads, 6, (144, 24), [PRODUCTS]),
}
# Nothing in the method was chosen by a result on these. Whoever does so moves that one up.
HELD_OUT = {
    "word head": Family(word_head, 5, (1, 200, 72), [NORMS, GELU]),
    "inverted": Family(
        inverted,
        2,
        (1, 16, 52, 52),
        [["ConvBNFusion"], ["ConvActivationFusion", "NchwcTransformer"]],
    ),
    "padded": Family(padded, 5, (1, 32, 30, 30), [["Pad_Fusion"], ["NchwcTransformer"]]),
    "masked": Family(masked, 7, (2, 110, 40), [["NotWhereFusion"]]),
    "clip encoder": Family(clip_encoder, 3, (1, 400, 64), [NORMS, ["QuickGeluFusion"]]),
    "gated linear": Family(
        gated_linear, 6, (130, 60), [["MatMulAddFusion"], ["GemmActivationFusion"]]
    ),
    "quantized": Family(
        quantized, 8, (1, 96, 160), [["MatMulIntegerToFloatFusion", "DynamicQuantizeMatMulFusion"]]
    ),
    "skipped": Family(skipped, 4, (1, 72, 104), [["FastGeluFusion", *SKIP, *PRODUCTS]]),
}
FAMILIES = TUNED | HELD_OUT
