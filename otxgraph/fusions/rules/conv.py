"""What a Conv takes in: a BatchNormalization, Add or Mul into its weights, and a residual Add."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_float, suppose_shape, suppose_shapes
from otxgraph.fusions.rules.addition import as_add, unequal_addends
from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.site import (
    Candidate,
    Fix,
    Known,
    Site,
    alone,
    by_edit,
    in_the_way,
    reordering,
)
from otxgraph.model.editable import repoint, respell, together, with_constant, without_attributes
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
        site
        for site in known.of(*FOLDS)
        if all(node.op_type in ("Conv", *_OPTIMIZER) for node in site.nodes)
        and all(name in scope.stored for name in site.constants if name)
    ]
    return plain + folded


def find_folding(scope: Scope, known: Known) -> Iterator[Site]:
    heads = [alone(node) for node in scope.of_type("Conv", "ConvTranspose")]
    for head in heads:
        for between, tensor in scope.onward(head.output, *_BETWEEN):
            for node in scope.consumers(tensor, *_OPTIMIZER):
                if _is_step(scope, known, node, tensor, bool(between)):
                    site = _folding_site(scope, head, [*between, node], tensor)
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


def _folding_site(scope: Scope, head: Site, nodes: list[NodeProto], tensor: str) -> Site:
    *between, node = nodes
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
    candidates += in_the_way(between, f"between the Conv and the {node.op_type}")
    if conv.op_type == "ConvTranspose" and node.op_type != "BatchNormalization":
        message = f"ORT folds this {node.op_type} into a Conv, but not into a ConvTranspose."
        candidates.append(Candidate("pattern", conv.name, message))
    site = Site(_OPTIMIZER[node.op_type], nodes, tensor, partial(_folding_fired, node), candidates)
    site.constants = dict.fromkeys([*conv.input[1:], *operands])
    return site.building_on(scope, head)


def _folding_fired(node: NodeProto, result: Scope) -> bool:
    family = [op for op, name in _OPTIMIZER.items() if name == _OPTIMIZER[node.op_type]]
    return not result.of_type(*family) and not _residual_fired(result)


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
        yield by_edit("pattern", node, message, edit, "Multiply by the reciprocal")
    elif node.op_type != "Mul":
        yield from as_add(node)


def find_residual(scope: Scope, known: Known) -> Iterator[Site]:
    seen = set()
    for head in convolutions(scope, known):
        for add in scope.consumers(head.output, "Add", "Sum"):
            skip = other(add, head.output)
            plain = len(add.input) == 2 and skip not in scope.stored
            if plain and add.name not in seen and not known.holding(add, *ACTIVATIONS):
                seen.add(add.name)
                site = Site("ConvAddActivationFusion", [add], head.output, _residual_fired)
                site.candidates += _residual_shapes(scope, head, add)
                site.candidates += _no_bias(scope, head) + as_add(add)
                site.missed, site.in_layout = partial(_residual_missed, add), True
                yield site.building_on(scope, head)


def _residual_fired(result: Scope) -> bool:
    return any(len(node.input) > 3 for node in result.of_type("FusedConv", "Conv"))


def _residual_missed(add: NodeProto, result: Scope) -> bool:
    """An Add keeps its name in every layout, until a Conv takes it in."""
    return add.name in result.position and result.node(add.name).op_type == add.op_type


def _residual_shapes(scope: Scope, head: Site, add: NodeProto) -> list[Candidate]:
    conv = head.nodes[0]
    weights = [size for size in scope.shape(conv.input[1]) or () if isinstance(size, int)]
    if len(weights) < 2:
        return []
    edit = together(
        without_attributes(conv),
        # With 17 channels, NchwcTransformer does not take it first.
        suppose_shapes(conv.input, [1, 17, 4, 4], [weights[0], 17, 1, 1]),
        suppose_shape(other(add, head.output), [1, weights[0], 4, 4]),
    )
    return unequal_addends(scope, add, 4, edit, curable=len(weights) == 4)


def _no_bias(scope: Scope, head: Site) -> list[Candidate]:
    conv = head.nodes[0]
    channels = (scope.shape(conv.input[1]) or (None,))[0]
    biased = any(conv.input[2:]) or any(node.op_type not in ("Conv", "Mul") for node in head.nodes)
    if biased or not isinstance(channels, int):
        return []
    edit = with_constant(conv, 2, np.zeros(channels), scope.dtype(conv.input[1]))
    message = "The Conv has no bias, and ORT folds a residual only into one that has."
    return [by_edit("pattern", conv, message, edit, "Give the Conv a bias of zeros")]
