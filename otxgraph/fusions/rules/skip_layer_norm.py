"""A residual Add and the layer norm after it."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.edits import Draft, bypass, respell, together
from otxgraph.fusions.rules.layer_norm import LAYER_NORM, native_suspects
from otxgraph.fusions.scope import Scope, show
from otxgraph.fusions.site import Known, Site, Suspect, makes, respelling, shape_fix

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
        suspects = [*native_suspects(scope, norm), *as_add(add)]
        if between:
            message = f"This {between.op_type} stands between the residual Add and the layer norm."
            lift = together(bypass(between), partial(_suppose_equal, scope, add, norm))
            suspects.append(respelling(between, message, None, lift))
        else:
            suspects += _shapes(scope, add, norm)
        nodes = [add, between] if between else [add]
        site = Site("SkipLayerNormFusion", nodes, add.output[0], makes("SkipLayerNormalization"))
        site.suspects = suspects
        yield site.building_on(scope, norm)


def as_add(node: NodeProto) -> list[Suspect]:
    """A Sum or Sub where ORT looks for an Add."""
    if node.op_type == "Add":
        return []
    a, b = node.input
    edit = respell(node, lambda w: w.op("Add", a, w.op("Neg", b) if node.op_type == "Sub" else b))
    message = f"The addition is written as {node.op_type}, and ORT looks for Add."
    return [respelling(node, message, f"Write the {node.op_type} as an Add", edit)]


def unequal_addends(scope: Scope, add: NodeProto, rank: int) -> str | None:
    """Why ORT cannot tell that both addends have one shape, of this rank."""
    a, b = (scope.shape(name) for name in add.input)
    if a is None or b is None:
        return "ORT cannot infer the addends' shapes, and it must know that they are equal."
    start = f"The addends are {show(a)} and {show(b)}"
    if None in a or None in b:
        return f"{start} as far as ORT can infer, and it must know that they are equal."
    if len(a) != rank or len(b) != rank:
        return f"{start}, and ORT needs {rank} dimensions in both."
    if a == b:
        return None
    if any(x != y and 1 in (x, y) for x, y in zip(a, b, strict=True)):
        return f"{start}, and ORT does not broadcast here."
    return f"{start}, which ORT cannot prove equal."


def _shapes(scope: Scope, add: NodeProto, norm: Site) -> list[Suspect]:
    message = unequal_addends(scope, add, 3)
    if message is None:
        return []
    lift = partial(_suppose_equal, scope, add, norm)
    curable = "broadcast" not in message and {*map(scope.rank, add.input)} <= {3, None}
    return [
        Suspect("shape", add.name, message, lift, shape_fix(scope, *add.input) if curable else None)
    ]


def _suppose_equal(scope: Scope, add: NodeProto, norm: Site, draft: Draft) -> None:
    parameters = [name for node in norm.nodes for name in node.input if name in scope.stored]
    for name in add.input:
        draft.suppose_shape(name, [2, 4, scope.width(*parameters, *add.input) or 8])
