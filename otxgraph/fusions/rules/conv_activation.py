"""A Conv and the activation or the residual Add after it, which become a FusedConv."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape, suppose_shapes
from otxgraph.fusions.rules.conv_folding import convolutions
from otxgraph.fusions.rules.epilogue import activations
from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.rules.skip_layer_norm import as_add, unequal_addends
from otxgraph.fusions.site import Candidate, Known, Site, respelling, shape_fix
from otxgraph.model.editable import together, with_constant, without_attributes
from otxgraph.model.ops import PRECISION_CAST
from otxgraph.model.scope import Scope, other

_SUPPORTED = "Relu LeakyRelu Sigmoid HardSigmoid Tanh Clip"


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for head in convolutions(scope, known):
        found = activations(
            scope, known, "ConvActivationFusion", head.output, _SUPPORTED, "FusedConv"
        )
        yield from (site.building_on(scope, head) for site in found)


def find_residual(scope: Scope, known: Known) -> Iterator[Site]:
    seen = set()
    for head in convolutions(scope, known):
        for add in scope.consumers(head.output, "Add", "Sum"):
            skip = other(add, head.output)
            plain = len(add.input) == 2 and skip not in scope.stored
            if plain and add.name not in seen and not known.holding(add, *ACTIVATIONS):
                seen.add(add.name)
                candidates = [*_shapes(scope, head, add), *_bias(scope, head), *as_add(add)]
                site = Site("ConvAddActivationFusion", [add], head.output, _fired, candidates)
                site.missed = partial(_missed, add)
                yield site.building_on(scope, head)


def _fired(result: Scope) -> bool:
    return any(len(node.input) > 3 for node in result.of_type("FusedConv"))


def _missed(add: NodeProto, result: Scope) -> bool:
    taken = (name for node in result.of_type("FusedConv") for name in node.input[3:])
    return not any(name.removeprefix(PRECISION_CAST) in add.input for name in taken)


def _shapes(scope: Scope, head: Site, add: NodeProto) -> list[Candidate]:
    unequal, conv = unequal_addends(scope, add, 4), head.nodes[0]
    weights = [size for size in scope.shape(conv.input[1]) or () if isinstance(size, int)]
    if unequal is None or len(weights) < 2:
        return []
    edit = together(
        without_attributes(conv),
        # With 17 channels, NchwcTransformer does not take it first.
        suppose_shapes(conv.input, [1, 17, 4, 4], [weights[0], 17, 1, 1]),
        suppose_shape(other(add, head.output), [1, weights[0], 4, 4]),
    )
    fix = shape_fix(scope, *add.input) if len(weights) == 4 and not unequal.broadcasts else None
    return [Candidate("shape", add.name, unequal.message, edit, fix)]


def _bias(scope: Scope, head: Site) -> list[Candidate]:
    conv = head.nodes[0]
    channels = (scope.shape(conv.input[1]) or (None,))[0]
    biased = any(conv.input[2:]) or any(node.op_type not in ("Conv", "Mul") for node in head.nodes)
    if biased or not isinstance(channels, int):
        return []
    edit = with_constant(conv, 2, np.zeros(channels), scope.dtype(conv.input[1]))
    message = "The Conv has no bias, and ORT folds a residual only into one that has."
    return [respelling(conv, message, "Give the Conv a bias of zeros", edit)]
