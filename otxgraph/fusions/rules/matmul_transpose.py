"""A Transpose that a MatMul reads."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import bypass, suppose_shape
from otxgraph.fusions.site import Candidate, Known, Site, respelling
from otxgraph.model.editable import repoint, together, with_attribute
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMul"):
        for name in dict.fromkeys(matmul.input):
            between = scope.made_by(name, "Cast")
            transpose = scope.made_by(between.input[0] if between else name, "Transpose")
            if transpose is not None and not known.holding(transpose, "AttentionFusion"):
                candidates = list(_candidates(scope, transpose, between, matmul))
                nodes = [transpose, *filter(None, [between]), matmul]
                yield Site("MatmulTransposeFusion", nodes, transpose.output[0], _fired, candidates)


def _fired(result: Scope) -> bool:
    flags = ("transA", "transB", "transBatchA", "transBatchB")
    return any(attribute(node, flag) for node in result.of_type("FusedMatMul") for flag in flags)


def _candidates(
    scope: Scope, transpose: NodeProto, between: NodeProto | None, matmul: NodeProto
) -> Iterator[Candidate]:
    source = transpose.input[0]
    perm = attribute(transpose, "perm") or list(range(scope.rank(source) or 0))[::-1]
    axes = list(range(len(perm)))
    rotated = [*axes[1:-1], *axes[:1], *axes[-1:]]
    ranks = {scope.rank(name) for name in matmul.input}
    counterfactual = together(
        with_attribute(transpose, "perm", [0, 2, 1]),
        *(suppose_shape(name, [2, 4, 4]) for name in (source, *matmul.input)),
    )
    if not perm:
        message = "The Transpose has no perm, and ORT does not know its input's rank."
        yield Candidate("shape", transpose.name, message, counterfactual)
    elif perm[:-2] == rotated[:-2] != axes[:-2] and perm[-2:] in (rotated[-2:], rotated[:-3:-1]):
        if ranks != {len(perm)}:
            message = "To fold a transposed batch, ORT must know that both operands have one rank."
            yield Candidate("shape", matmul.name, message, counterfactual)
    elif perm != axes[:-2] + axes[:-3:-1]:
        message = (
            f"The perm is {perm}. ORT folds only a swap of the last two axes, and a move of the "
            "first axis to just before the last."
        )
        yield Candidate("attribute", transpose.name, message, counterfactual)
    if len({*matmul.input, source}) == 2:
        dtype = scope.dtype(source)
        slot = int(matmul.input[1] in (source, matmul.input[0]))
        edit = repoint(matmul, slot, lambda writer: writer.fed(dtype, None))
        yield respelling(matmul, "Both operands of the MatMul are the same value.", None, edit)
    if between:
        message = "This Cast stands between the Transpose and the MatMul."
        yield Candidate("pattern", between.name, message, bypass(between), likely=False)
