"""A linear layer, however it is spelled, and the constants that can be folded into it."""

from dataclasses import dataclass, replace

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.view import STANDARD, View
from otxgraph.model.protos import attribute
from otxgraph.model.scope import other


@dataclass(frozen=True)
class Linear:
    """A float32 product with a constant matrix, along the last axis.

    Attributes:
        after: Nodes that then add, multiply or divide by a constant for each channel.
    """

    node: NodeProto
    inputs: int
    outputs: int
    after: tuple[NodeProto, ...] = ()

    @property
    def source(self) -> str:
        return self.node.input[0]

    @property
    def result(self) -> str:
        return (self.node, *self.after)[-1].output[0]

    @property
    def has_bias(self) -> bool:
        return any(self.node.input[2:]) or any(node.op_type == "Add" for node in self.after)

    def weights(self, builder: Builder) -> tuple[str, str]:
        """The matrix, inputs by outputs, and the bias or "", with the later nodes folded in."""
        matrix, bias = [*self.node.input[1:], ""][:2]
        if attribute(self.node, "transB"):
            matrix = builder.transpose(matrix, 1, 0)
        tensor, bias = self.node.output[0], bias and as_vector(builder, bias, self.outputs)
        for node in self.after:
            vector = as_vector(builder, other(node, tensor), self.outputs)
            if node.op_type == "Add":
                bias = builder.op("Add", bias, vector) if bias else vector
            else:
                matrix = builder.op(node.op_type, matrix, vector)
                bias = bias and builder.op(node.op_type, bias, vector)
            tensor = node.output[0]
        return matrix, bias

    def write(self, builder: Builder, source: str, matrix: str, bias: str) -> str:
        """The layer as MatMul and Add, with other weights."""
        builder.origin = self.node
        result = builder.op("MatMul", source, matrix)
        return builder.op("Add", result, bias) if bias else result


def linear_at(view: View, node: NodeProto) -> Linear | None:
    if node.op_type not in ("MatMul", "Gemm") or node.domain not in STANDARD:
        return None
    source, matrix, bias = [*node.input, ""][:3]
    if not (matrix in view.fixed and view.is_float(matrix, 2) and view.is_float(source)):
        return None
    plain = [attribute(node, name, usual) == usual for name, usual in _GEMM_DEFAULTS.items()]
    inputs, outputs = view.sizes[matrix][:: -1 if attribute(node, "transB") else 1]
    if not all(plain) or source in view.fixed or len(view.sizes[source]) < 2:
        return None
    if bias and not is_per_channel(view, bias, node.output[0]):
        return None
    layer = Linear(node, inputs, outputs)
    while (step := view.only_reader(layer.result)) and channel_operand(view, step, layer.result):
        layer = replace(layer, after=(*layer.after, step))
    return layer


_GEMM_DEFAULTS = {"alpha": 1, "beta": 1, "transA": 0}


def linears(view: View) -> list[Linear]:
    return [layer for node in view.of_type("MatMul", "Gemm") if (layer := linear_at(view, node))]


def channel_operand(view: View, node: NodeProto, tensor: str) -> str:
    """The constant for each channel by which a node shifts or scales a tensor, or ""."""
    if node.op_type not in ("Add", "Mul") and (node.op_type, node.input[0]) != ("Div", tensor):
        return ""
    return other(node, tensor) if is_per_channel(view, other(node, tensor), tensor) else ""


def is_per_channel(view: View, constant: str, tensor: str) -> bool:
    """Whether it is a constant that varies along the tensor's last axis at most."""
    if constant not in view.fixed or constant not in view.sizes or tensor not in view.sizes:
        return False
    sizes, (*others, channels) = view.sizes[constant], view.sizes[tensor]
    lead_is_ones = len(sizes) <= len(others) + 1 and all(size == 1 for size in sizes[:-1])
    return lead_is_ones and sizes[-1:] in ((), (1,), (channels,))


def as_vector(builder: Builder, constant: str, length: int) -> str:
    if builder.view.sizes[constant][-1:] == (length,):
        return builder.reshape(constant, [length])
    return builder.op("Expand", builder.reshape(constant, [1]), builder.constant([length]))


def pointwise_conv(builder: Builder, image: str, matrix: str, bias: str) -> str:
    """A 1x1 Conv with a matrix of inputs by outputs."""
    inputs, outputs = builder.view.sizes[matrix]
    kernel = builder.reshape(builder.transpose(matrix, 1, 0), [outputs, inputs, 1, 1])
    return builder.op("Conv", image, kernel, *filter(None, [bias]), kernel_shape=[1, 1])
