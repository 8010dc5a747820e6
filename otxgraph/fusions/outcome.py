"""Whether a site was missed: its nodes must be left in the graph that really runs."""

from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from otxgraph.fusions.site import Site
from otxgraph.model.ops import ANCHORS, CONVOLUTIONS, NCHWC, PRECISION_CAST
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope

PRODUCTS = ANCHORS | CONVOLUTIONS


@dataclass(frozen=True)
class Outcome:
    """What ORT made of one scope.

    Attributes:
        extended: The graph at that level, where the names of values can still be followed.
        final: The graph at the last level.
    """

    extended: Scope
    final: Scope

    def missed(self, scope: Scope, site: Site) -> bool:
        if site.missed:
            return site.missed(self.final)
        if site.unfused:
            return site.unfused(self.extended)
        if not _stands(self.extended, site) or self._add_is_taken(site):
            return False
        # A float16 model gets a second chance at the last level, once its weights are converted.
        if scope.dtype(site.joint) == TensorProto.FLOAT16:
            return _stands(self.final, site)
        return self._is_computed(site.joint)

    def _add_is_taken(self, site: Site) -> bool:
        """Whether the neighbour on its other side has taken in the Add that the site would save."""
        first, last = site.nodes[0], site.nodes[-1]
        if first.op_type in PRODUCTS and last.op_type == "Add" and site.joint in last.input:
            return last.name not in self.extended.position
        if first.op_type not in ("Add", "Sum") or site.joint not in first.output:
            return False
        maker = self.extended.maker(site.joint)
        if maker is not None and maker.op_type == "Reshape":  # A Gemm's, around a batch.
            maker = self.extended.maker(maker.input[0])
        return maker is not None and maker.op_type in PRODUCTS

    def _is_computed(self, tensor: str) -> bool:
        """Whether a node still ends in this value of level extended, after the layout's fusions."""
        node = self.extended.maker(tensor)
        if node is None:
            return False
        # NchwcTransformer renames the values, and names each node after the one that it computed.
        for suffix in ("_nchwc", "_bn_nchwc", "_mul_nchwc"):
            if tensor + suffix in self.final.position:
                return _steps(self.final.node(tensor + suffix)) == _steps(node)
        if node.name in self.final.position and node.name:
            return _steps(self.final.node(node.name)) == _steps(node)
        maker = self.final.maker(tensor)
        # What ORT has inlined has no name to look for.
        return not node.name or (maker is not None and maker.domain != NCHWC)


def _steps(node: NodeProto) -> tuple[bool, bool]:
    """Whether it is a Conv that also adds a residual, and whether it applies an activation."""
    if node.op_type not in ("Conv", "FusedConv"):
        return False, False
    return any(node.input[3:]), attribute(node, "activation") is not None


def _stands(result: Scope, site: Site) -> bool:
    if result.maker(site.joint) is None or (site.taken and site.taken(result)):
        return False
    # A scaling or a Transpose that a MatMul has taken in stays for its other consumers.
    last = result.maker(site.output)
    if last is None or site.nodes[-1].op_type != "MatMul":
        return True
    return last.op_type == "MatMul" or site.joint in (
        n.removeprefix(PRECISION_CAST) for n in last.input
    )
