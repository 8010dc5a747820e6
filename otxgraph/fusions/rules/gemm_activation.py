"""A Gemm, or a MatMul with or without its bias, and the activation after it."""

from collections.abc import Iterator
from dataclasses import replace

from onnx import NodeProto

from otxgraph.fusions.edits import Draft, respell
from otxgraph.fusions.rules.epilogue import activations
from otxgraph.fusions.rules.matmul_add import MATMUL_ADD, lost_rank
from otxgraph.fusions.scope import Scope, show
from otxgraph.fusions.site import Known, Site, Suspect, makes, respelling

_NAME = "GemmActivationFusion"
_SUPPORTED = "Relu LeakyRelu Elu Selu Sigmoid HardSigmoid Tanh Softplus Softsign ThresholdedRelu"


def find(scope: Scope, known: Known) -> Iterator[Site]:
    heads = [Site("", [node], "", makes()) for node in scope.of_type("Gemm", "MatMul")]
    for head in (*heads, *known.of(MATMUL_ADD)):
        first = head.nodes[0]
        for site in activations(scope, known, _NAME, head.output, _SUPPORTED, "FusedGemm"):
            flat = first.op_type == "Gemm" or {*map(scope.rank, first.input)} == {2}
            bare = first.op_type == "MatMul" and len(head.nodes) == 1
            if bare and not site.suspects:
                yield Site(
                    "MatMulActivationFusion",
                    [first, *site.nodes],
                    site.joint,
                    makes("FusedMatMulActivation"),
                    only_on="DmlExecutionProvider",
                )
            if bare and flat:
                site.suspects.append(_without_bias(first))
            elif bare or (site.suspects and not flat):
                continue  # Too far from a Gemm and an activation.
            elif not flat:
                site.suspects.append(_reshaped(scope, first))
                head = replace(head, suspects=[s for s in head.suspects if s.node != first.name])
            yield site.building_on(scope, head)


def _without_bias(matmul: NodeProto) -> Suspect:
    edit = respell(matmul, lambda writer: writer.op("Gemm", *matmul.input))
    message = "Without a bias the MatMul does not become a Gemm, which alone takes an activation."
    return respelling(matmul, message, "Write the MatMul as a Gemm", edit)


def _reshaped(scope: Scope, matmul: NodeProto) -> Suspect:
    a, b = matmul.input
    rows = (scope.shape(b) or (8,))[0]
    inner = rows if isinstance(rows, int) else 8
    if lost := lost_rank(scope, matmul, inner):
        return lost

    def lift(draft: Draft) -> None:
        draft.suppose_shape(a, [2, inner])

    message = (
        f"The MatMul's input is {show(scope.shape(a))}. With other than two dimensions there is "
        "no Gemm, or a Reshape stands between it and the activation."
    )
    return Suspect("shape", matmul.name, message, lift)
