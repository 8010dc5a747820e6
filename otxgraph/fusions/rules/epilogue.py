"""The activation after a Gemm or a Conv, for the rules of both."""

from collections.abc import Iterator
from typing import Any

from onnx import NodeProto, helper

from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.site import Candidate, Fix, Known, Site, in_the_way, makes, respelling
from otxgraph.model.editable import Writer, respell
from otxgraph.model.scope import Scope, other

_ACTIVATIONS = """Relu LeakyRelu PRelu ThresholdedRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish
    Tanh ScaledTanh Softplus ParametricSoftplus Softsign Clip Mish Swish Shrink Max""".split()
_MOVES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


def activations(
    scope: Scope, known: Known, optimizer: str, tensor: str, supported: str, result: str
) -> Iterator[Site]:
    """The activation of ``tensor``, perhaps a step away, as a site without its producer."""
    for between in (None, *scope.consumers(tensor, *_MOVES, "Cast", "MaxPool")):
        source = between.output[0] if between else tensor
        for consumer in scope.consumers(source):
            whole = known.holding(consumer, *ACTIVATIONS)
            nodes = whole.nodes if whole else [consumer]
            if whole.source != source if whole else not _activates(scope, consumer, source):
                continue
            last = nodes[-1]
            site = Site(optimizer, list(nodes), source, makes(result))
            if last.op_type == "Clip":
                site.constants = dict(zip(last.input[1:], (0, 6), strict=False))
            if whole or last.op_type not in supported.split():
                name = whole.optimizer.partition("Fusion")[0] if whole else last.op_type
                site.candidates.append(_unsupported(scope, last, name, source, supported, result))
            if between:
                site.nodes.insert(0, between)
                site.candidates.append(_step(between, nodes))
            yield site
            return


def _activates(scope: Scope, node: NodeProto, source: str) -> bool:
    if node.op_type == "Max":
        return len(node.input) == 2 and scope.scalar(other(node, source)) is not None
    return node.op_type in _ACTIVATIONS and node.input[0] == source


def _unsupported(
    scope: Scope, node: NodeProto, name: str, source: str, supported: str, result: str
) -> Candidate:
    message = f"{result} has no {name}. It takes {', '.join(supported.split())}."
    value = scope.scalar(other(node, source)) if len(node.input) == 2 else None
    if node.op_type == "PRelu" and value is not None:
        edit = respell(node, lambda writer: writer.op("LeakyRelu", source, alpha=value))
        return respelling(node, message, "Write the PRelu as a LeakyRelu", edit)
    same = node.op_type in ("Max", "Clip") and value == 0
    edit = respell(node, lambda writer: writer.op("Relu", source))
    return respelling(node, message, f"Write the {name} as a Relu" if same else None, edit)


def _step(between: NodeProto, nodes: list[NodeProto]) -> Candidate:
    def copy(writer: Writer, node: NodeProto, source: str) -> str:
        given: dict[str, Any] = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        return writer.op(node.op_type, source, *node.input[1:], **given)

    last, fix = nodes[-1], None
    commutes = between.op_type in _MOVES or (between.op_type, last.op_type) == ("MaxPool", "Relu")
    if commutes and len(nodes) == 1 and last.op_type not in ("PRelu", "Max"):
        edit = respell(last, lambda w: copy(w, between, copy(w, last, between.input[0])))
        fix = Fix("respell", f"Move the activation before the {between.op_type}", last.name, edit)
    return in_the_way(between, "before the activation", fix)
