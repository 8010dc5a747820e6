"""A Gemm, or a MatMul with or without its bias, and the activation after it."""

from collections.abc import Iterator
from dataclasses import replace

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.rules.epilogue import activations
from otxgraph.fusions.rules.matmul_add import MATMUL_ADD, lost_rank
from otxgraph.fusions.site import Candidate, Known, Site, alone, makes, respelling
from otxgraph.model.editable import respell
from otxgraph.model.scope import Scope, show

_NAME = "GemmActivationFusion"
_SUPPORTED = "Relu LeakyRelu Elu Selu Sigmoid HardSigmoid Tanh Softplus Softsign ThresholdedRelu"


def find(scope: Scope, known: Known) -> Iterator[Site]:
    heads = [alone(node) for node in scope.of_type("Gemm", "MatMul")]
    for head in (*heads, *known.of(MATMUL_ADD)):
        first = head.nodes[0]
        for site in activations(scope, known, _NAME, head.output, _SUPPORTED, "FusedGemm"):
            flat = first.op_type == "Gemm" or {*map(scope.rank, first.input)} == {2}
            bare = first.op_type == "MatMul" and len(head.nodes) == 1
            if bare and not site.candidates:
                yield Site(
                    "MatMulActivationFusion",
                    [first, *site.nodes],
                    site.joint,
                    makes("FusedMatMulActivation"),
                    only_on="DmlExecutionProvider",
                )
            if bare and flat:
                site.candidates.append(_without_bias(first))
            elif bare or (site.candidates and not flat):
                continue  # Too far from a Gemm and an activation.
            elif not flat:
                site.candidates.append(_reshaped(scope, first))
                head = replace(
                    head, candidates=[s for s in head.candidates if s.node != first.name]
                )
            yield site.building_on(scope, head)


def _without_bias(matmul: NodeProto) -> Candidate:
    edit = respell(matmul, lambda writer: writer.op("Gemm", *matmul.input))
    message = "Without a bias the MatMul does not become a Gemm, which alone takes an activation."
    return respelling(matmul, message, "Write the MatMul as a Gemm", edit)


def _reshaped(scope: Scope, matmul: NodeProto) -> Candidate:
    a, b = matmul.input
    rows = (scope.shape(b) or (8,))[0]
    inner = rows if isinstance(rows, int) else 8
    if lost := lost_rank(scope, matmul, inner):
        return lost
    message = (
        f"The MatMul's input is {show(scope.shape(a))}. With other than two dimensions there is "
        "no Gemm, or a Reshape stands between it and the activation."
    )
    return Candidate("shape", matmul.name, message, suppose_shape(a, [2, inner]))
