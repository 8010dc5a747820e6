"""What could be known before any run: a node's result, a Reshape's target, two Reshapes as one."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.site import (
    FIX_SHAPES,
    WITHOUT_QDQ,
    Candidate,
    Known,
    Site,
    by_edit,
    in_the_way,
    removes,
)
from otxgraph.model.editable import forget_shapes, repoint, together, with_attribute, with_constant
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.model.protos import attribute, subgraphs
from otxgraph.model.scope import Scope, is_static

_UNFOLDABLE = RANDOM_OPS | {"Dropout"}
_RESHAPE = "ReshapeFusion"
_SHAPE_WORK = ("Unsqueeze", "Squeeze", "Gather", "Slice", "Shape", "Cast", "Mul", "Div", "Reshape")


def find_constant(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.nodes:
        inputs = [name for name in node.input if name]
        stored = bool(inputs) and all(name in scope.stored for name in inputs)
        foldable = stored and node.op_type not in _UNFOLDABLE and not any(subgraphs(node))
        if foldable or (node.op_type == "Shape" and not is_static(scope.shape(inputs[0]))):
            yield Site(
                "ConstantFolding",
                [node],
                node.output[0],
                removes(node.output[0]),
                list(_unfolded(scope, node)),
                constants=dict.fromkeys(inputs if stored else ()),
                opsets=(16, 18, 21) if scope.opset < 16 else (21, 17),
            )


def _unfolded(scope: Scope, node: NodeProto) -> Iterator[Candidate]:
    source = node.input[0]
    if node.op_type == "DequantizeLinear":
        message = (
            "ORT keeps it for its quantized kernels, but none took it, so these weights are "
            "dequantized in every run."
        )
        yield Candidate("preempted", node.name, message, together(), WITHOUT_QDQ)
    elif source not in scope.stored:
        sizes = [size if isinstance(size, int) else 2 for size in scope.shape(source) or [2]]
        edit = suppose_shape(source, sizes)
        message = "Its input's sizes are not all fixed, so they are worked out in every run."
        yield Candidate("shape", node.name, message, edit, FIX_SHAPES)


def find_reshape(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Reshape"):
        if len(node.input) < 2:
            continue
        if before := scope.behind(node.input[1], ("Cast", "Reshape"), "Concat"):
            yield _computed(scope, [*before, node])
        elif first := scope.made_by(node.input[0], "Reshape"):
            yield _chain(scope, first, node)


def _computed(scope: Scope, nodes: list[NodeProto]) -> Site:
    concat, *between, node = nodes
    work = [concat]
    for step in work:
        if step.op_type != "Shape" and len(work) < 24:
            work += filter(None, (scope.made_by(name, *_SHAPE_WORK) for name in step.input))
    candidates = _allowzero(node)
    unknown = sum(name not in scope.stored or scope.scalar(name) == -1 for name in concat.input)
    edit = together(
        forget_shapes,
        # One size stays computed, or ConstantFolding would take the credit.
        repoint(concat, 0, lambda w: w.fed(scope.dtype(concat.output[0]), [1])),
        *(with_constant(concat, slot, [1]) for slot in range(1, len(concat.input))),
    )
    message = "ORT cannot tell more than one of the target's sizes from the input's own."
    candidates.append(Candidate("shape", concat.name, message, edit, FIX_SHAPES, unknown > 1))
    candidates += in_the_way(between, "between the Concat and the Reshape")
    nodes = scope.in_order(work + nodes)
    shared = {name for step in work[1:] for name in step.output}
    return Site(_RESHAPE, nodes, concat.output[0], _target_stored, candidates, shared=shared)


def _target_stored(result: Scope) -> bool:
    return all(node.input[1] in result.stored for node in result.of_type("Reshape")[-1:])


def _merged(result: Scope) -> bool:
    return len(result.of_type("Reshape")) < 2


def _allowzero(node: NodeProto) -> list[Candidate]:
    if not attribute(node, "allowzero"):
        return []
    edit = with_attribute(node, "allowzero", None)
    remedy = "Remove allowzero, which only empty tensors need"
    message = "With allowzero=1, ORT cannot write 0 for a size that is copied."
    return [by_edit("attribute", node, message, edit, remedy)]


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
    return Site(_RESHAPE, [first, second], first.output[0], _merged, candidates)
