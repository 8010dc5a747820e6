"""A residual Add and the layer norm after it."""

from collections.abc import Iterator
from typing import NamedTuple

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import bypass, suppose_shapes
from otxgraph.fusions.rules.layer_norm import LAYER_NORM, native_candidates
from otxgraph.fusions.site import Candidate, Known, Site, makes, respelling, shape_fix
from otxgraph.model.editable import Edit, respell, together
from otxgraph.model.scope import Scope, show

_BETWEEN = ("Cast", "Reshape", "Transpose", "Relu", "Mul")


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for norm in known.of(LAYER_NORM):
        between = scope.made_by(norm.source, *_BETWEEN)
        add = scope.made_by(between.input[0] if between else norm.source, "Add", "Sum", "Sub")
        if add is None or len(add.input) != 2 or known.holding(add, LAYER_NORM):
            continue
        biased = any(name in scope.stored and scope.rank(name) == 1 for name in add.input)
        if biased and (between or any(scope.made_by(name, "MatMul") for name in add.input)):
            continue  # A linear layer's bias, not a residual.
        candidates = [*native_candidates(scope, norm), *as_add(add)]
        if between:
            message = f"This {between.op_type} stands between the residual Add and the layer norm."
            edit = together(bypass(between), _suppose_equal(scope, add, norm))
            candidates.append(respelling(between, message, None, edit))
        else:
            candidates += _shapes(scope, add, norm)
        nodes = [add, between] if between else [add]
        site = Site("SkipLayerNormFusion", nodes, add.output[0], makes("SkipLayerNormalization"))
        site.candidates = candidates
        yield site.building_on(scope, norm)


def as_add(node: NodeProto) -> list[Candidate]:
    """A Sum or Sub where ORT looks for an Add."""
    if node.op_type == "Add":
        return []
    a, b = node.input
    edit = respell(node, lambda w: w.op("Add", a, w.op("Neg", b) if node.op_type == "Sub" else b))
    message = f"The addition is written as {node.op_type}, and ORT looks for Add."
    return [respelling(node, message, f"Write the {node.op_type} as an Add", edit)]


class Unequal(NamedTuple):
    message: str
    broadcasts: bool = False


def unequal_addends(scope: Scope, add: NodeProto, rank: int) -> Unequal | None:
    """Why ORT cannot tell that both addends have one shape, of this rank."""
    a, b = (scope.shape(name) for name in add.input)
    must_know = "and it must know that they are equal"
    if a is None or b is None:
        return Unequal(f"ORT cannot infer the addends' shapes, {must_know}.")
    start = f"The addends are {show(a)} and {show(b)}"
    if None in a or None in b:
        return Unequal(f"{start} as far as ORT can infer, {must_know}.")
    if len(a) != rank or len(b) != rank:
        return Unequal(f"{start}, and ORT needs {rank} dimensions in both.")
    if any(x != y and 1 in (x, y) for x, y in zip(a, b, strict=True)):
        return Unequal(f"{start}, and ORT does not broadcast here.", broadcasts=True)
    return None if a == b else Unequal(f"{start}, which ORT cannot prove equal.")


def _shapes(scope: Scope, add: NodeProto, norm: Site) -> list[Candidate]:
    unequal = unequal_addends(scope, add, 3)
    if unequal is None:
        return []
    curable = not unequal.broadcasts and {*map(scope.rank, add.input)} <= {3, None}
    fix = shape_fix(scope, *add.input) if curable else None
    return [Candidate("shape", add.name, unequal.message, _suppose_equal(scope, add, norm), fix)]


def _suppose_equal(scope: Scope, add: NodeProto, norm: Site) -> Edit:
    parameters = [name for node in norm.nodes for name in node.input if name in scope.stored]
    shape = [2, 4, scope.width(*parameters, *add.input) or 8]
    return suppose_shapes(add.input, shape, shape)
