"""A BatchNormalization, Add or Mul that could be folded into the weights of the Conv before it."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_float, suppose_shape
from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.rules.skip_layer_norm import as_add
from otxgraph.fusions.site import (
    Candidate,
    Fix,
    Known,
    Site,
    alone,
    in_the_way,
    reordering,
    respelling,
)
from otxgraph.model.editable import repoint, respell
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, other, show

FOLDS = ("ConvBNFusion", "ConvAddFusion", "ConvMulFusion")
_OPTIMIZER = {
    "BatchNormalization": FOLDS[0],
    **dict.fromkeys(["Add", "Sub", "Sum"], FOLDS[1]),
    **dict.fromkeys(["Mul", "Div"], FOLDS[2]),
}
_BETWEEN = """Relu LeakyRelu PRelu Elu Selu Sigmoid Tanh Clip HardSwish HardSigmoid Abs Neg Cast
    MaxPool AveragePool Transpose Reshape Pad""".split()


def convolutions(scope: Scope, known: Known) -> list[Site]:
    """Each Conv alone, and with every step that might be folded into it."""
    plain = [alone(node) for node in scope.of_type("Conv")]
    folded = [
        s for s in known.of(*FOLDS) if all(n.op_type in ("Conv", *_OPTIMIZER) for n in s.nodes)
    ]
    return plain + [site for site in folded if _steady(scope, site)]


def _steady(scope: Scope, site: Site) -> bool:
    return all(name in scope.stored for name in site.constants if name)


def find(scope: Scope, known: Known) -> Iterator[Site]:
    heads = [alone(node) for node in scope.of_type("Conv", "ConvTranspose")]
    for head in heads:
        for between in (None, *scope.consumers(head.output, *_BETWEEN)):
            tensor = between.output[0] if between else head.output
            for node in scope.consumers(tensor, *_OPTIMIZER):
                if _is_step(scope, known, node, tensor, between is not None):
                    site = _site(scope, head, between, node, tensor)
                    heads += [] if between else [site]
                    yield site


def _is_step(scope: Scope, known: Known, node: NodeProto, tensor: str, distant: bool) -> bool:
    if node.op_type == "BatchNormalization":
        return node.input[0] == tensor
    if len(node.input) != 2 or known.holding(node, *ACTIVATIONS):
        return False
    if node.op_type in ("Sub", "Div") and node.input[0] != tensor:
        return False
    operand = other(node, tensor)
    if distant:
        return operand in scope.stored and node.op_type == "Add"
    # A value that is computed for each image is a residual or a gate.
    return scope.is_given(operand) or scope.rank(operand) in (0, 1) or _is_folded(scope, operand)


def _is_folded(scope: Scope, name: str) -> bool:
    """Whether it would be a constant, were no initializer an input."""
    node = scope.made_by(name, "Reshape", "Unsqueeze")
    return node is not None and scope.is_given(node.input[0])


def _site(
    scope: Scope, head: Site, between: NodeProto | None, node: NodeProto, tensor: str
) -> Site:
    conv, candidates = head.nodes[0], list[Candidate]()
    if node.op_type == "BatchNormalization":
        operands = list(node.input[1:])
        if attribute(node, "training_mode") or len(node.output) > 1:
            message = "The BatchNormalization is in training mode."
            edit = respell(node, lambda writer: writer.op(node.op_type, *node.input))
            candidates.append(Candidate("attribute", node.name, message, edit))
        if len({scope.dtype(name) for name in (conv.input[1], *operands)}) > 1:
            message = "The statistics and the weights have different element types."
            retype = suppose_float({*map(scope.dtype, node.input)})
            candidates.append(Candidate("dtype", node.name, message, retype))
    else:
        operands = [other(node, tensor)]
        candidates += _elementwise(scope, conv, node, operands[0])
    if between:
        candidates.append(in_the_way(between, f"between the Conv and the {node.op_type}"))
    if conv.op_type == "ConvTranspose" and node.op_type != "BatchNormalization":
        message = f"ORT folds this {node.op_type} into a Conv, but not into a ConvTranspose."
        candidates.append(Candidate("pattern", conv.name, message))
    constants = dict.fromkeys([*conv.input[1:], *operands])
    nodes = [between, node] if between else [node]
    site = Site(
        _OPTIMIZER[node.op_type], nodes, tensor, partial(_fired, node), candidates, "", constants
    )
    return site.building_on(scope, head)


def _fired(node: NodeProto, result: Scope) -> bool:
    family = [op for op, name in _OPTIMIZER.items() if name == _OPTIMIZER[node.op_type]]
    residual = any(len(conv.input) > 3 for conv in result.of_type("FusedConv"))
    return not result.of_type(*family) and not residual


def _elementwise(
    scope: Scope, conv: NodeProto, node: NodeProto, operand: str
) -> Iterator[Candidate]:
    weights, shape = scope.shape(conv.input[1]) or (None,) * 4, scope.shape(operand)
    channels = weights[0] if isinstance(weights[0], int) else 1
    wanted = [channels] + [1] * (len(weights) - 2)
    slot = list(node.input).index(operand)
    if conv.op_type == "Conv" and shape not in (tuple(wanted), (1, *wanted)):
        fix = None
        if scope.size(operand) == 1:
            edit = repoint(node, slot, lambda w: w.op("Expand", operand, w.constant(wanted)))
            fix = Fix("respell", "Store the constant once for each channel", node.name, edit)
        message = (
            f"The operand is {show(shape)}, and only one value for each channel can be folded."
        )
        yield Candidate("shape", node.name, message, suppose_shape(operand, wanted), fix)
    if slot == 0:
        message = (
            f"The constant is the {node.op_type}'s first operand, and ORT looks at the second."
        )
        yield reordering([node], message)
    if node.op_type == "Div":
        edit = respell(node, lambda w: w.op("Mul", node.input[0], w.op("Reciprocal", operand)))
        message = "The scaling is written as Div, and ORT looks for Mul."
        yield respelling(node, message, "Multiply by the reciprocal", edit)
    elif node.op_type != "Mul":
        yield from as_add(node)
