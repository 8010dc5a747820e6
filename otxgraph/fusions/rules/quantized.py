"""Quantized kernels: for an op between DequantizeLinear and QuantizeLinear, and MatMulInteger."""

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.fusions.counterfactuals import suppose_unread
from otxgraph.fusions.site import Candidate, Fix, Known, Site, by_edit, makes
from otxgraph.model.editable import (
    Edit,
    EditableModel,
    Writer,
    respell,
    together,
    with_constant,
    with_input,
)
from otxgraph.model.protos import all_graphs, keep
from otxgraph.model.scope import Scope, other

QDQ = "QDQSelectorActionTransformer"
_KERNELS = {
    "Conv": "QLinearConv",
    "MatMul": "QLinearMatMul",
    "Gemm": "QGemm",
    "Add": "QLinearAdd",
    "Mul": "QLinearMul",
}
_DYNAMIC = "DynamicQuantizeMatMul"


def find_qdq(scope: Scope, known: Known) -> Iterator[Site]:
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
        "and converts only a value that has one consumer."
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


def find_integer_matmul(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMulInteger"):
        for cast in scope.consumers(matmul.output[0], "Cast")[:1]:
            for mul in scope.consumers(cast.output[0], "Mul", "Div")[:1]:
                site = _rescaled(scope, matmul, cast, mul)
                yield site
                if quantizer := scope.made_by(matmul.input[0], "DynamicQuantizeLinear"):
                    yield _dynamic(scope, quantizer, matmul, site)


def _rescaled(scope: Scope, matmul: NodeProto, cast: NodeProto, mul: NodeProto) -> Site:
    floats, scale = cast.output[0], other(mul, cast.output[0])
    nodes, candidates = [matmul, cast, mul], []
    product = scope.made_by(scale, "Mul")
    following = scope.consumers(mul.output[0], "Mul")
    again = next((n for n in following if scope.rank(other(n, mul.output[0])) in (0, 1)), None)
    if product is not None and mul.op_type == "Mul":
        nodes.append(product)
    elif again and mul.op_type == "Mul":
        second = other(again, mul.output[0])
        edit = respell(again, lambda w: w.op("Mul", floats, w.op("Mul", scale, second)))
        message = "The two scales are applied one after the other, and ORT looks for their product."
        nodes.append(again)
        candidates.append(by_edit("pattern", again, message, edit, "Multiply the two scales first"))
    else:

        def write(w: Writer) -> str:
            scales = [w.fed(scope.dtype(scale), []) for _ in range(2)]
            return w.op("Mul", floats, w.op("Mul", *scales))

        message = (
            "ORT looks for a Mul by the product of two scales that it has not folded into one."
        )
        candidates.append(by_edit("pattern", mul, message, respell(mul, write)))
    nodes, fired = scope.in_order(nodes), makes("MatMulIntegerToFloat", _DYNAMIC)
    return Site("MatMulIntegerToFloatFusion", nodes, matmul.output[0], fired, candidates)


def _dynamic(scope: Scope, quantizer: NodeProto, matmul: NodeProto, inner: Site) -> Site:
    candidates = []
    sharing = scope.consumers(quantizer.output[0], "MatMulInteger")
    if len(sharing) > 1:

        def own_quantizer(model: EditableModel) -> None:
            made = model.beside(matmul.name).make(quantizer.op_type, quantizer.input, 3)
            names = dict(zip(quantizer.output, made.output, strict=True))
            for node in (model.nodes[each.name] for each in inner.nodes):
                node.input[:] = [names.get(name, name) for name in node.input]

        merging = "CommonSubexpressionElimination"
        sentence = f"Quantize for each MatMul, and disable {merging}"
        fix = Fix("respell", sentence, matmul.name, own_quantizer, (merging,))
        message = (
            f"{len(sharing)} MatMuls share one quantizer, and ORT fuses only one that has its own."
        )
        edit = suppose_unread(quantizer.output)
        candidates.append(Candidate("extra_consumer", quantizer.name, message, edit, fix))
    if quantizer.output[2] not in matmul.input:
        message = "The MatMulInteger does not take the quantizer's zero point."
        edit = with_input(matmul, 2, quantizer.output[2])
        candidates.append(by_edit("pattern", matmul, message, edit))
    site = Site(f"{_DYNAMIC}Fusion", [quantizer], quantizer.output[0], makes(_DYNAMIC), candidates)
    return site.building_on(scope, inner)
