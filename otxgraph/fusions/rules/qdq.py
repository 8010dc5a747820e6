"""An op between DequantizeLinear and QuantizeLinear, which can run as one quantized kernel."""

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.fusions.site import Candidate, Fix, Known, Site, makes
from otxgraph.model.editable import Edit, EditableModel, together, with_constant
from otxgraph.model.protos import all_graphs, keep
from otxgraph.model.scope import Scope

QDQ = "QDQSelectorActionTransformer"
_KERNELS = {
    "Conv": "QLinearConv",
    "MatMul": "QLinearMatMul",
    "Gemm": "QGemm",
    "Add": "QLinearAdd",
    "Mul": "QLinearMul",
}


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type(*_KERNELS):
        sources = [scope.made_by(name, "DequantizeLinear") for name in node.input if name]
        before = [source for source in sources if source is not None]
        after = scope.consumers(node.output[0], "QuantizeLinear")[:1]
        if not after or len(before) < len(sources):
            continue
        ends = [each for each in (*before, *after) if each.input[0] not in scope.stored]
        signed = [each for each in ends if scope.dtype(_integers(each)) == TensorProto.INT8]
        yield Site(
            QDQ,
            scope.in_order([*before, node, *after]),
            node.output[0],
            makes(_KERNELS[node.op_type]),
            [_int8(scope, node, signed)] if signed else [],
            shared={each.output[0] for each in before},  # ORT gives each consumer its own.
        )


def _integers(node: NodeProto) -> str:
    return node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]


def _int8(scope: Scope, node: NodeProto, signed: list[NodeProto]) -> Candidate:
    """The same values fit uint8 exactly, with every zero point 128 higher."""
    message = (
        f"The {node.op_type} runs in float, as its activations are int8. On x86 ORT wants uint8, "
        "and converts only a value that has one reader."
    )
    tensors = list(dict.fromkeys(map(_integers, signed)))
    makers = [scope.made_by(name, "QuantizeLinear") for name in tensors]
    users = [*filter(None, makers), *(each for name in tensors for each in scope.consumers(name))]
    closed = all(makers) and scope.outputs.keys().isdisjoint(tensors)
    edit = _unsigned(scope, users, tensors) if closed else None
    fix = edit and Fix("respell", "Quantize the activations as uint8", node.name, edit)
    return Candidate("dtype", node.name, message, _unsigned(scope, signed, tensors), fix)


def _unsigned(scope: Scope, nodes: Sequence[NodeProto], tensors: list[str]) -> Edit | None:
    """None unless each node quantizes or dequantizes with a stored zero point."""
    edits = []
    for node in nodes:
        zero = scope.value(node.input[2]) if len(node.input) > 2 else None
        if zero is None or node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            return None
        edits.append(with_constant(node, 2, zero.astype(np.int16) + 128, TensorProto.UINT8))

    def retype(model: EditableModel) -> None:
        for node in nodes:
            if node.op_type == "QuantizeLinear":
                model.set_attribute(node.name, "output_dtype", None)
        for graph in all_graphs(model.proto):
            keep(graph.value_info, lambda value: value.name not in tensors)
        for value in model.graph.input:  # Only an extracted subgraph is fed these.
            if value.name in tensors:
                value.type.tensor_type.elem_type = TensorProto.UINT8

    return together(*edits, retype)
