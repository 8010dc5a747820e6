"""A Reshape whose target could be a constant, and two Reshapes that could be one."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.site import FIX_SHAPES, Candidate, Fix, Known, Site, in_the_way
from otxgraph.model.editable import forget_shapes, repoint, together, with_attribute, with_constant
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, is_static

_NAME = "ReshapeFusion"
_SHAPE_WORK = ("Unsqueeze", "Squeeze", "Gather", "Slice", "Shape", "Cast", "Mul", "Div", "Reshape")


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Reshape"):
        if len(node.input) < 2:
            continue
        between = scope.made_by(node.input[1], "Cast", "Reshape")
        concat = scope.made_by(between.input[0] if between else node.input[1], "Concat")
        first = scope.made_by(node.input[0], "Reshape")
        if concat is not None:
            yield _computed(scope, node, between, concat)
        elif first is not None:
            yield _chain(scope, first, node)


def _computed(scope: Scope, node: NodeProto, between: NodeProto | None, concat: NodeProto) -> Site:
    work = [concat]
    for step in work:
        if step.op_type != "Shape" and len(work) < 24:
            work += filter(None, (scope.made_by(name, *_SHAPE_WORK) for name in step.input))
    candidates = _allowzero(node)
    open_slots = [
        slot
        for slot, name in enumerate(concat.input)
        if name not in scope.stored or scope.scalar(name) == -1
    ]
    edit = together(
        forget_shapes,
        # One size stays computed, or ConstantFolding would take the credit.
        repoint(concat, 0, lambda w: w.fed(scope.dtype(concat.output[0]), [1])),
        *(with_constant(concat, slot, [1]) for slot in range(1, len(concat.input))),
    )
    message = "ORT cannot tell more than one of the target's sizes from the input's own."
    candidates.append(
        Candidate("shape", concat.name, message, edit, FIX_SHAPES, len(open_slots) > 1)
    )
    if between:
        candidates.append(in_the_way(between, "between the Concat and the Reshape"))
    nodes = scope.in_order([*work, *filter(None, [between]), node])
    shared = {name for step in work[1:] for name in step.output}
    return Site(_NAME, nodes, concat.output[0], partial(_stored, node), candidates, shared=shared)


def _stored(node: NodeProto, result: Scope) -> bool:
    return all(found.input[1] in result.stored for found in result.of_type(node.op_type)[-1:])


def _allowzero(node: NodeProto) -> list[Candidate]:
    if not attribute(node, "allowzero"):
        return []
    edit = with_attribute(node, "allowzero", None)
    fix = Fix("respell", "Remove allowzero, which only empty tensors need", node.name, edit)
    message = "With allowzero=1, ORT cannot write 0 for a size that is copied."
    return [Candidate("attribute", node.name, message, edit, fix)]


def _chain(scope: Scope, first: NodeProto, second: NodeProto) -> Site:
    edit = together(
        suppose_shape(first.input[0], [2, 4, 4]),
        with_constant(first, 1, [8, 4]),
        with_constant(second, 1, [32]),
    )
    candidates = _allowzero(first) + _allowzero(second)
    if not is_static(scope.shape(second.output[0])):
        message = "ORT merges two Reshapes only when all sizes of the result are fixed."
        candidates.append(Candidate("shape", second.name, message, edit, FIX_SHAPES))
    return Site(
        _NAME,
        [first, second],
        first.output[0],
        lambda result: len(result.of_type("Reshape")) < 2,
        candidates,
    )
