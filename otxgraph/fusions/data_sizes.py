"""Sizes that depend on the inputs' values, and so stay open when the inputs' sizes are fixed."""

from dataclasses import replace

from otxgraph.fusions.site import FIX_SHAPES, Candidate
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.model.scope import Scope, is_static

# For each op, the first of the inputs whose values decide the size of its result.
_SIZED_BY = dict.fromkeys(
    "NonZero Unique NonMaxSuppression Range ConstantOfShape If Loop".split(), 0
) | dict.fromkeys("Compress Expand Reshape Tile TopK Pad Split Slice Resize".split(), 1)


class DataSizes:
    """The values of a scope that have such sizes."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._sized: set[str] = set()
        varying = {name for name in scope.inputs if name not in scope.stored}
        for node, reads in zip(scope.nodes, scope.reads, strict=True):
            deciding = node.input[_SIZED_BY.get(node.op_type, len(node.input)) :]
            follows = not self._sized.isdisjoint(reads)
            if follows or not varying.isdisjoint(deciding):
                self._sized.update(name for name in node.output if not is_static(scope.shape(name)))
            reads_values = node.op_type not in ("Shape", "Size") and not varying.isdisjoint(reads)
            if follows or reads_values or node.op_type in RANDOM_OPS:
                varying.update(node.output)

    def checked(self, candidate: Candidate, result: str) -> Candidate:
        """Without the remedy of fixed sizes, if a site with this ``result`` would not get them."""
        if candidate.fix != FIX_SHAPES:
            return candidate
        if self._sized.isdisjoint([result, *self._scope.node(candidate.node).input]):
            return candidate
        message = f"{candidate.message} Here sizes depend on the inputs' values."
        return replace(candidate, message=message, fix=None)
