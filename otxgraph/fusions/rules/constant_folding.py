"""A node whose result could be known before any run."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.site import FIX_SHAPES, Candidate, Fix, Known, Site
from otxgraph.model.editable import together
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.model.protos import subgraphs
from otxgraph.model.scope import Scope, is_static

_WITHOUT_QDQ = Fix(
    "disable",
    "Set session.disable_quant_qdq, so that weights are dequantized once",
    config=(("session.disable_quant_qdq", "1"),),
)


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.nodes:
        inputs = [name for name in node.input if name]
        stored = bool(inputs) and all(name in scope.stored for name in inputs)
        foldable = (
            stored and node.op_type not in (*RANDOM_OPS, "Dropout") and not any(subgraphs(node))
        )
        if foldable or (node.op_type == "Shape" and not is_static(scope.shape(inputs[0]))):
            yield Site(
                "ConstantFolding",
                [node],
                node.output[0],
                partial(_folded, node.output[0]),
                list(_candidates(scope, node)),
                constants=dict.fromkeys(inputs if stored else ()),
                opsets=(16, 18, 21) if scope.opset < 16 else (21, 17),
            )


def _folded(output: str, result: Scope) -> bool:
    return result.maker(output) is None


def _candidates(scope: Scope, node: NodeProto) -> Iterator[Candidate]:
    source = node.input[0]
    if node.op_type == "DequantizeLinear":
        message = (
            "ORT keeps it for its quantized kernels, but none took it, so these weights are "
            "dequantized in every run."
        )
        yield Candidate("preempted", node.name, message, together(), _WITHOUT_QDQ)
    elif source not in scope.stored:
        sizes = [size if isinstance(size, int) else 2 for size in scope.shape(source) or [2]]
        edit = suppose_shape(source, sizes)
        message = "Its input's sizes are not all fixed, so they are worked out in every run."
        yield Candidate("shape", node.name, message, edit, FIX_SHAPES)
