"""The activation after a Conv, a Gemm, or a MatMul with or without its bias."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.rules.conv import convolutions
from otxgraph.fusions.rules.gelu import ACTIVATIONS, SPELLED
from otxgraph.fusions.rules.matmul import MATMUL_ADD, lost_rank
from otxgraph.fusions.site import (
    Candidate,
    Fix,
    Known,
    Site,
    alone,
    by_edit,
    in_the_way,
    makes,
    still_runs,
)
from otxgraph.model.editable import Writer, drop_outputs, respell
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, other, show

_ACTIVATIONS = """Relu LeakyRelu PRelu ThresholdedRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish
    Tanh ScaledTanh Softplus ParametricSoftplus Softsign Clip Mish Swish Shrink Max""".split()
_SUPPORTED = {
    "FusedConv": "Relu LeakyRelu Sigmoid HardSigmoid Tanh Clip".split(),
    "FusedGemm": """Relu LeakyRelu Elu Selu Sigmoid HardSigmoid Tanh Softplus Softsign
        ThresholdedRelu""".split(),
}
_DIRECT_ML = "DmlExecutionProvider"
_MOVES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


def find_after_conv(scope: Scope, known: Known) -> Iterator[Site]:
    for head in convolutions(scope, known):
        if site := _activation(scope, known, head.output, "Conv"):
            yield site.building_on(scope, head)


def find_after_gemm(scope: Scope, known: Known) -> Iterator[Site]:
    heads = [alone(node) for node in scope.of_type("Gemm", "MatMul")]
    for head in (*heads, *known.of(MATMUL_ADD)):
        first, site = head.nodes[0], _activation(scope, known, head.output, "Gemm")
        if site is None:
            continue
        flat = first.op_type == "Gemm" or {*map(scope.rank, first.input)} == {2}
        bare = first.op_type == "MatMul" and len(head.nodes) == 1
        if bare and not site.candidates:
            nodes, fired = [first, *site.nodes], makes("FusedMatMulActivation")
            yield Site("MatMulActivationFusion", nodes, site.joint, fired, only_on=_DIRECT_ML)
        if bare and flat:
            site.candidates.append(_without_bias(first))
        elif bare or (site.candidates and not flat):
            continue  # Too far from a Gemm and an activation.
        elif not flat:
            site.candidates.append(_reshaped(scope, first))
            head = replace(head, candidates=[s for s in head.candidates if s.node != first.name])
        yield site.building_on(scope, head)


def _activation(scope: Scope, known: Known, tensor: str, op: str) -> Site | None:
    """The activation of a Conv's or Gemm's result, perhaps a step away, without that node."""
    fused = f"Fused{op}"
    for between, source in scope.onward(tensor, *_MOVES, "Cast", "MaxPool"):
        for consumer in scope.consumers(source):
            whole = known.holding(consumer, *ACTIVATIONS)
            nodes = whole.nodes if whole else [consumer]
            if whole.source != source if whole else not _activates(scope, consumer, source):
                continue
            site = Site(f"{op}ActivationFusion", between + nodes, source, makes(fused))
            _describe(scope, site, whole, fused)
            if between:
                fix = _move_before(between[0], nodes)
                site.candidates += in_the_way(between, "before the activation", fix)
            return site
    return None


def _describe(scope: Scope, site: Site, whole: Site | None, fused: str) -> None:
    """Add what depends on the kind of activation. ``whole`` is one of several nodes."""
    last = site.nodes[-1]
    name = _name(whole) if whole else last.op_type
    spelling = whole.candidates if whole and whole.optimizer.startswith(SPELLED) else []
    if last.op_type == "Clip":
        site.constants = dict(zip(last.input[1:], (0, 6), strict=False))
    if spelling:  # ORT may have taken in its first steps.
        site.missed, site.fired = still_runs(last), partial(_activated, last)
    if (fused, name) == ("FusedConv", "HardSwish"):
        site.in_layout, site.fired = True, partial(_activated, last)
        if site.output in scope.outputs:
            message = "ORT does not fuse a HardSwish whose own result is an output of the graph."
            site.candidates.append(
                by_edit("graph_output", last, message, drop_outputs(site.output))
            )
    if name in _SUPPORTED[fused] or site.in_layout:
        site.candidates += spelling
    if name not in _SUPPORTED[fused]:
        site.candidates.append(_unsupported(scope, last, name, site.joint, fused, bool(spelling)))


def _name(activation: Site) -> str:
    if activation.optimizer.startswith("QuickGelu") and len(activation.nodes) == 2:
        return "SiLU"
    return activation.optimizer.removeprefix(SPELLED).partition("Fusion")[0]


def _activated(last: NodeProto, result: Scope) -> bool:
    fused = result.of_type("Conv", "FusedConv", "FusedGemm")
    return any(attribute(node, "activation") for node in fused) and last.name not in result.position


def _activates(scope: Scope, node: NodeProto, source: str) -> bool:
    if node.op_type == "Max":
        return len(node.input) == 2 and scope.scalar(other(node, source)) is not None
    return node.op_type in _ACTIVATIONS and node.input[0] == source


def _unsupported(
    scope: Scope, node: NodeProto, name: str, source: str, fused: str, spelled: bool
) -> Candidate:
    message = f"{fused} has no {name}. It takes {', '.join(_SUPPORTED[fused])}."
    if (fused, name) == ("FusedConv", "HardSwish"):
        message += " Only a Conv in NCHWc, ORT's blocked channel layout, takes a HardSwish."
    if spelled:
        message = f"This is {name} spelled out. {message}"
    direct = len(node.input) == 2 and source in node.input
    value = scope.scalar(other(node, source)) if direct else None
    if node.op_type == "PRelu" and value is not None:
        edit = respell(node, lambda writer: writer.op("LeakyRelu", source, alpha=value))
        remedy = "Write the PRelu as a LeakyRelu"
        return replace(by_edit("pattern", node, message, edit, remedy), cure="LeakyRelu")
    same = node.op_type in ("Max", "Clip") and value == 0
    edit = respell(node, lambda writer: writer.op("Relu", source))
    remedy = f"Write the {name} as a Relu" if same else ""
    return replace(by_edit("pattern", node, message, edit, remedy), cure="Relu")


def _move_before(between: NodeProto, nodes: list[NodeProto]) -> Fix | None:
    def copy(writer: Writer, node: NodeProto, source: str) -> str:
        return writer.like(node, source, *node.input[1:]).output[0]

    last = nodes[-1]
    commutes = between.op_type in _MOVES or (between.op_type, last.op_type) == ("MaxPool", "Relu")
    if commutes and len(nodes) == 1 and last.op_type not in ("PRelu", "Max"):
        edit = respell(last, lambda w: copy(w, between, copy(w, last, between.input[0])))
        return Fix("respell", f"Move the activation before the {between.op_type}", last.name, edit)
    return None


def _without_bias(matmul: NodeProto) -> Candidate:
    edit = respell(matmul, lambda writer: writer.op("Gemm", *matmul.input))
    message = "Without a bias the MatMul does not become a Gemm, which alone takes an activation."
    return by_edit("pattern", matmul, message, edit, "Write the MatMul as a Gemm")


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
