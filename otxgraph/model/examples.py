"""Built-in models, generated with seeded weights and spelled as PyTorch exports them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from otxgraph.common.errors import OtxgraphError


class _Builder:
    """Collects nodes named ``/scope/Op_N`` and their initializers."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._uses: dict[str, int] = {}
        self._random = np.random.default_rng(0)

    def _name(self, stem: str) -> str:
        count = self._uses.get(stem, 0)
        self._uses[stem] = count + 1
        return f"{stem}_{count}" if count else stem

    def op(self, scope: str, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = self._name(f"{scope}/{op}")
        output = output or f"{name}_output_0"
        self._nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def constant(self, scope: str, value: Any, dtype: type = np.float32) -> str:
        name = self._name(f"{scope}/constant")
        self._initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, scope: str, *shape: int, scale: float = 0.05, mean: float = 0.0) -> str:
        return self.constant(scope, self._random.normal(mean, scale, shape))

    def model(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], output: onnx.ValueInfoProto
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, name, inputs, [output], self._initializers)
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", 14)],
            ir_version=8,
            producer_name="otxgraph",
        )


_WIDTH, _HEADS, _LAYERS, _VOCABULARY = 128, 4, 3, 1000


def _linear(b: _Builder, scope: str, x: str, rows: int, columns: int) -> str:
    product = b.op(scope, "MatMul", x, b.weight(scope, rows, columns))
    return b.op(scope, "Add", b.weight(scope, columns), product)


def _layer_norm(b: _Builder, scope: str, x: str, output: str = "") -> str:
    centred = b.op(scope, "Sub", x, b.op(scope, "ReduceMean", x, axes=[-1]))
    squared = b.op(scope, "Pow", centred, b.constant(scope, 2))
    variance = b.op(scope, "ReduceMean", squared, axes=[-1])
    deviation = b.op(scope, "Sqrt", b.op(scope, "Add", variance, b.constant(scope, 1e-5)))
    normal = b.op(scope, "Div", centred, deviation)
    scaled = b.op(scope, "Mul", normal, b.weight(scope, _WIDTH, mean=1))
    return b.op(scope, "Add", scaled, b.weight(scope, _WIDTH), output=output)


def _gelu(b: _Builder, scope: str, x: str) -> str:
    erf = b.op(scope, "Erf", b.op(scope, "Div", x, b.constant(scope, math.sqrt(2))))
    product = b.op(scope, "Mul", x, b.op(scope, "Add", erf, b.constant(scope, 1)))
    return b.op(scope, "Mul", product, b.constant(scope, 0.5))


def _attention(b: _Builder, scope: str, x: str, mask: str) -> str:
    def heads(name: str, perm: list[int]) -> str:
        projected = _linear(b, f"{scope}/{name}", x, _WIDTH, _WIDTH)
        shape = b.constant(scope, [0, 0, _HEADS, _WIDTH // _HEADS], np.int64)
        return b.op(scope, "Transpose", b.op(scope, "Reshape", projected, shape), perm=perm)

    scores = b.op(scope, "MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
    scaled = b.op(scope, "Div", scores, b.constant(scope, math.sqrt(_WIDTH // _HEADS)))
    weights = b.op(scope, "Softmax", b.op(scope, "Add", scaled, mask), axis=-1)
    context = b.op(scope, "MatMul", weights, heads("value", [0, 2, 1, 3]))
    merged = b.op(scope, "Transpose", context, perm=[0, 2, 1, 3])
    flat = b.op(scope, "Reshape", merged, b.constant(scope, [0, 0, _WIDTH], np.int64))
    return _linear(b, f"{scope}/output", flat, _WIDTH, _WIDTH)


def encoder() -> onnx.ModelProto:
    """A three-layer BERT-like encoder with LayerNorm, Gelu and the attention scale spelled out."""
    b = _Builder()
    table = b.weight("/embeddings", _VOCABULARY, _WIDTH, scale=1)
    x = _layer_norm(b, "/embeddings/norm", b.op("/embeddings", "Gather", table, "input_ids"))
    mask = b.op("/mask", "Unsqueeze", "attention_mask", b.constant("/mask", [1, 2], np.int64))
    mask = b.op("/mask", "Cast", mask, to=TensorProto.FLOAT)
    mask = b.op("/mask", "Sub", b.constant("/mask", 1), mask)
    mask = b.op("/mask", "Mul", mask, b.constant("/mask", -10000))
    for index in range(_LAYERS):
        scope = f"/layer.{index}"
        x = b.op(scope, "Add", _attention(b, f"{scope}/attention", x, mask), x)
        x = _layer_norm(b, f"{scope}/attention/norm", x)
        hidden = _gelu(b, f"{scope}/mlp/act", _linear(b, f"{scope}/mlp/up", x, _WIDTH, 4 * _WIDTH))
        x = b.op(scope, "Add", _linear(b, f"{scope}/mlp/down", hidden, 4 * _WIDTH, _WIDTH), x)
        x = _layer_norm(b, f"{scope}/mlp/norm", x, "hidden_state" if index == _LAYERS - 1 else "")
    tokens = ["batch", "sequence"]
    names = "input_ids", "attention_mask"
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, tokens) for name in names]
    output = helper.make_tensor_value_info("hidden_state", TensorProto.FLOAT, [*tokens, _WIDTH])
    return b.model("encoder", inputs, output)


def _conv_bn(b: _Builder, scope: str, x: str, inputs: int, outputs: int, stride: int = 1) -> str:
    kernel = b.weight(scope, outputs, inputs, 3, 3, scale=1 / math.sqrt(9 * inputs))
    x = b.op(scope, "Conv", x, kernel, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)
    statistics = [b.weight(scope, outputs, mean=mean) for mean in (1, 0, 0, 1)]
    return b.op(scope, "BatchNormalization", x, *statistics)


def cnn() -> onnx.ModelProto:
    """A small residual image classifier with its BatchNormalizations not yet folded."""
    b = _Builder()
    x = b.op("/stem", "Relu", _conv_bn(b, "/stem", "image", 3, 32, stride=2))
    x = b.op("/stem", "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    for index in range(3):
        scope = f"/block.{index}"
        y = b.op(scope, "Relu", _conv_bn(b, f"{scope}/conv1", x, 32, 32))
        y = _conv_bn(b, f"{scope}/conv2", y, 32, 32)
        x = b.op(scope, "Relu", b.op(scope, "Add", y, x))
    x = b.op("/head", "Flatten", b.op("/head", "GlobalAveragePool", x))
    x = b.op("/head", "Relu", _linear(b, "/head/fc1", x, 32, 64))
    b.op("/head", "Softmax", _linear(b, "/head/fc2", x, 64, 10), output="probabilities")
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 96, 96])
    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])
    return b.model("cnn", [image], output)


def build_example(name: str) -> onnx.ModelProto:
    """Generate the model behind ``example:NAME``."""
    examples = {"encoder": encoder, "cnn": cnn}
    if name not in examples:
        known = " or ".join(f"example:{known}" for known in examples)
        raise OtxgraphError(f"example:{name}: no such example. Use {known}.")
    return examples[name]()
