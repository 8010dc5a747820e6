"""A multiplication by a scalar, before or after a MatMul."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.rules.layer_norm import NORMS
from otxgraph.fusions.site import Candidate, Fix, Known, Site, in_the_way, respelling
from otxgraph.model.editable import with_constant
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, show

_BETWEEN = ("Reshape", "Transpose", "Cast")


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Mul", "Div"):
        if known.holding(node, *ACTIVATIONS, *NORMS):
            continue
        slot = next((slot for slot in (1, 0) if _is_factor(scope, node.input[slot])), None)
        if slot is None:
            continue
        data = node.input[1 - slot]
        between = scope.made_by(data, *_BETWEEN) if scope.size(node.input[slot]) == 1 else None
        before = scope.made_by(between.input[0] if between else data, "MatMul")
        if before is not None:
            yield _site(scope, node, slot, [before, *filter(None, [between]), node], data)
        for after in scope.consumers(node.output[0], "MatMul")[:1]:
            yield _site(scope, node, slot, [node, after], node.output[0])


def _is_factor(scope: Scope, name: str) -> bool:
    vector = scope.is_given(name) and scope.rank(name) == 1
    return name in scope.stored or scope.size(name) == 1 or vector


def _site(scope: Scope, node: NodeProto, slot: int, nodes: list[NodeProto], joint: str) -> Site:
    factor, candidates = node.input[slot], []
    if scope.shape(factor) not in ((), (1,)):
        value, dtype, fix = scope.scalar(factor), scope.dtype(factor), None
        if value is not None:
            edit = with_constant(node, slot, value, dtype)
            fix = Fix("respell", "Store the factor as a scalar", node.name, edit)
        message = f"The factor is {show(scope.shape(factor))}, and ORT folds only a scalar."
        candidates.append(Candidate("shape", node.name, message, suppose_shape(factor, []), fix))
    if node.op_type == "Div" and slot == 0:
        message = "The constant is divided by the product, which is not a scaling."
        candidates.append(
            respelling(node, message, None, lambda d: d.nodes[node.name].input.reverse())
        )
    if len(nodes) == 3:
        candidates.append(in_the_way(nodes[1], "between the MatMul and its scaling"))
    return Site(
        "MatMulScaleFusion",
        nodes,
        joint,
        _fired,
        candidates,
        constants={factor: None},
        taken=partial(_is_gone, node),
    )


def _is_gone(node: NodeProto, result: Scope) -> bool:
    maker = result.maker(node.output[0])
    return maker is None or maker.op_type == "FusedMatMul"


def _fired(result: Scope) -> bool:
    return any(attribute(node, "alpha", 1) != 1 for node in result.of_type("FusedMatMul"))
