"""An Add and the Softmax after it, which only CUDA fuses."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shapes
from otxgraph.fusions.site import Candidate, Known, Site, makes, shape_fix
from otxgraph.model.editable import with_attribute
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, show


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for softmax in scope.of_type("Softmax"):
        add = scope.made_by(softmax.input[0], "Add")
        if add is None or any(
            scope.made_by(n, "MatMul") and _is_bias(scope, add) for n in add.input
        ):
            continue
        candidates = _shapes(scope, add)
        axis = attribute(softmax, "axis", -1)
        if scope.opset >= 13 and axis not in (-1, (scope.rank(add.output[0]) or axis + 1) - 1):
            message = f"The Softmax is over axis {axis}, and ORT needs the last."
            edit = with_attribute(softmax, "axis", -1)
            candidates.append(Candidate("attribute", softmax.name, message, edit))
        yield Site(
            "BiasSoftmaxFusion",
            [add, softmax],
            add.output[0],
            makes("BiasSoftmax"),
            candidates,
            only_on="CUDAExecutionProvider",
        )


def _is_bias(scope: Scope, add: NodeProto) -> bool:
    return any(name in scope.stored and scope.rank(name) == 1 for name in add.input)


def _shapes(scope: Scope, add: NodeProto) -> list[Candidate]:
    """Before the last axis, the broadcast axes must all come first or all come last."""
    a, b = (scope.shape(name) for name in add.input)
    message = f"The addends are {show(a)} and {show(b)}"
    pairs = zip(reversed(a or ()), reversed(b or ()), strict=False)
    unclear = any(x is None or y is None or (x != y and 1 not in (x, y)) for x, y in pairs)
    if a is None or b is None or unclear:
        message += " as far as ORT can infer, and it must know how they broadcast."
        fix, likely = shape_fix(scope, *add.input), a is None or b is None
    else:
        rank = max(len(a), len(b))
        a, b = ((1,) * (rank - len(shape)) + shape for shape in (a, b))
        spread = [x != y for x, y in zip(a, b, strict=True) if (x, y) != (1, 1)]
        if not any(spread[-1:]) and spread[:-1] in (sorted(spread[:-1]), sorted(spread[:-1])[::-1]):
            return []
        message += ", and ORT broadcasts only one block of leading axes."
        fix, likely = None, True
    edit = suppose_shapes(add.input, [2, 4, 4, 4], [2, 4, 4, 4])
    return [Candidate("shape", add.name, message, edit, fix, likely)]
