"""An Add that the op after it takes in: a layer norm, a Gelu or, only on CUDA, a Softmax."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto

from otxgraph.fusions.counterfactuals import bypass, suppose_shape, suppose_shapes
from otxgraph.fusions.rules.gelu import GELUS
from otxgraph.fusions.rules.layer_norm import LAYER_NORM, native_candidates
from otxgraph.fusions.site import (
    INFER_SHAPES,
    Candidate,
    Known,
    Site,
    alone,
    by_edit,
    in_the_way,
    makes,
    not_a_vector,
    shape_fix,
)
from otxgraph.model.editable import (
    Edit,
    Writer,
    repoint,
    respell,
    together,
    with_attribute,
    with_constant,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, show
from otxgraph.runtime.providers import CUDA

_BEFORE_NORM = ("Cast", "Reshape", "Transpose", "Relu", "Mul")
ADDITIONS = ("Add", "Sum", "Sub")


def find_skip_layer_norm(scope: Scope, known: Known) -> Iterator[Site]:
    for norm in known.of(LAYER_NORM):
        nodes = scope.behind(norm.source, _BEFORE_NORM, *ADDITIONS)
        if not nodes or len(nodes[0].input) != 2 or known.holding(nodes[0], LAYER_NORM):
            continue
        add, *between = nodes
        if _has_bias(scope, add) and (between or _adds_product(scope, add)):
            continue  # A linear layer's bias, not a residual.
        if any(scope.size(name) == 1 for name in add.input):
            continue
        site = Site("SkipLayerNormFusion", nodes, add.output[0], makes("SkipLayerNormalization"))
        site.candidates = native_candidates(scope, norm) + as_add(add)
        parameters = [name for node in norm.nodes for name in node.input if name in scope.stored]
        shape = [2, 4, scope.width(*parameters, *add.input) or 8]
        equal = suppose_shapes(add.input, shape, shape)
        for step in between:
            message = f"This {step.op_type} stands between the residual Add and the layer norm."
            site.candidates.append(by_edit("pattern", step, message, together(bypass(step), equal)))
        if not between:
            curable = {*map(scope.rank, add.input)} <= {3, None}
            site.candidates += unequal_addends(scope, add, 3, equal, curable)
        yield site.building_on(scope, norm)


def as_add(node: NodeProto) -> list[Candidate]:
    """A Sum or Sub where ORT looks for an Add."""
    if node.op_type == "Add":
        return []
    a, b = node.input
    edit = respell(node, lambda w: w.op("Add", a, w.op("Neg", b) if node.op_type == "Sub" else b))
    message = f"The addition is written as {node.op_type}, and ORT looks for Add."
    return [by_edit("pattern", node, message, edit, f"Write the {node.op_type} as an Add")]


def unequal_addends(
    scope: Scope, add: NodeProto, rank: int, edit: Edit, curable: bool
) -> list[Candidate]:
    """Why ORT cannot tell that both addends have one shape of this rank, which ``edit`` gives."""
    a, b = (scope.shape(name) for name in add.input)
    start = f"The addends are {show(a)} and {show(b)}"
    once = [name for name in add.input if _has_no_batch(scope, name)]
    if len(once) == 1 and 1 not in (*(a or ())[:1], *(b or ())[:1]):
        message = (
            f"The addend '{once[0]}' is one for the whole batch, and ORT does not broadcast here."
        )
        curable = False
    elif a is None or b is None:
        message = "ORT cannot infer the addends' shapes, and it must know that they are equal."
    elif None in a or None in b:
        message = f"{start} as far as ORT can infer, and it must know that they are equal."
    elif len(a) != rank or len(b) != rank:
        message = f"{start}, and ORT needs {rank} dimensions in both."
    elif any(x != y and 1 in (x, y) for x, y in zip(a, b, strict=True)):
        message, curable = f"{start}, and ORT does not broadcast here.", False
    elif a != b:
        message = f"{start}, which ORT cannot prove equal."
    else:
        return []
    fix = shape_fix(scope, *add.input) if curable else None
    return [Candidate("shape", add.name, message, edit, fix)]


def _has_no_batch(scope: Scope, tensor: str) -> bool:
    """Whether its first size is 1 though ORT cannot infer that, as for position embeddings."""
    while not isinstance((scope.shape(tensor) or (None,))[0], int):
        node = scope.made_by(tensor, "Gather", "Slice", "Cast", "Unsqueeze", "DequantizeLinear")
        if node is None:
            return False
        if node.op_type == "Gather":
            if attribute(node, "axis") or node.input[0] not in scope.stored:
                return False
        elif node.op_type == "Unsqueeze":
            return 0 in (scope.integers(node, "axes") or ())
        elif node.op_type == "Slice" and 0 in (scope.integers(node, "axes", 3) or [0]):
            return False
        tensor = node.input[node.op_type == "Gather"]
    return (scope.shape(tensor) or (None,))[0] == 1


def find_bias_gelu(scope: Scope, known: Known) -> Iterator[Site]:
    for gelu in known.of(*GELUS):
        nodes = scope.behind(gelu.source, ("Cast", "Reshape", "Transpose"), *ADDITIONS)
        if not nodes or len(nodes[0].input) != 2:
            continue
        add, *between = nodes
        bias, data = sorted(add.input, key=lambda n: (n not in scope.stored, scope.rank(n) != 1))
        if between and bias not in scope.stored:
            continue
        candidates = _gelu_shapes(scope, add, data, bias) + as_add(add)
        candidates += in_the_way(between, "between the bias and the Gelu")
        last = gelu.nodes[-1]
        if last.op_type == "FastGelu" and len(last.input) > 1:
            edit = respell(last, lambda w: w.op("FastGelu", w.node.input[0], domain=w.node.domain))
            candidates.append(by_edit("pattern", last, "The FastGelu has a bias already.", edit))
        site = Site("BiasGeluFusion", nodes, add.output[0], _bias_gelu_fired, candidates)
        yield site.building_on(scope, gelu)


def _bias_gelu_fired(result: Scope) -> bool:
    fused = result.of_type("BiasGelu", "FastGelu")
    return any(len(node.input) > 1 for node in fused) and not result.of_type(*ADDITIONS)


def _gelu_shapes(scope: Scope, add: NodeProto, data: str, bias: str) -> list[Candidate]:
    width = scope.width(data, bias)
    found = not_a_vector(scope, add, bias, width, "bias")
    shape = scope.shape(data)
    if not shape or shape[-1] != width:
        message = f"The Add's other operand is {show(shape)}, and ORT must know its last size."
        fix = None if shape and isinstance(shape[-1], int) else INFER_SHAPES
        edit = suppose_shape(data, [2, width or 8])
        found.append(Candidate("shape", add.name, message, edit, fix))
    return found


def find_bias_softmax(scope: Scope, known: Known) -> Iterator[Site]:
    for softmax in scope.of_type("Softmax"):
        add = scope.made_by(softmax.input[0], "Add")
        if add is None or (_has_bias(scope, add) and _adds_product(scope, add)):
            continue
        candidates = _broadcast(scope, add)
        axis = attribute(softmax, "axis", -1)
        if scope.opset >= 13 and axis not in (-1, (scope.rank(add.output[0]) or axis + 1) - 1):
            message = f"The Softmax is over axis {axis}, and ORT needs the last."
            edit = with_attribute(softmax, "axis", -1)
            candidates.append(Candidate("attribute", softmax.name, message, edit))
        site = Site("BiasSoftmaxFusion", [add, softmax], add.output[0], makes("BiasSoftmax"))
        site.candidates, site.only_on = candidates, CUDA
        yield site


def _has_bias(scope: Scope, add: NodeProto) -> bool:
    return any(name in scope.stored and scope.rank(name) == 1 for name in add.input)


def _adds_product(scope: Scope, add: NodeProto) -> bool:
    return any(scope.made_by(name, "MatMul") for name in add.input)


def _broadcast(scope: Scope, add: NodeProto) -> list[Candidate]:
    """Before the last axis, the broadcast axes must all come first or all come last."""
    a, b = (scope.shape(name) for name in add.input)
    message = f"The addends are {show(a)} and {show(b)}"
    pairs = zip(reversed(a or ()), reversed(b or ()), strict=False)
    unclear = any(x is None or y is None or (x != y and 1 not in (x, y)) for x, y in pairs)
    if a is None or b is None or unclear:
        message += " as far as ORT can infer, and it must know how they broadcast."
        fix, likely = shape_fix(scope, *add.input), a is None or b is None
    else:
        rank = max(len(a), len(b))
        a, b = ((1,) * (rank - len(shape)) + shape for shape in (a, b))
        spread = [x != y for x, y in zip(a, b, strict=True) if (x, y) != (1, 1)]
        if not any(spread[-1:]) and spread[:-1] in (sorted(spread[:-1]), sorted(spread[:-1])[::-1]):
            return []
        message += ", and ORT broadcasts only one block of leading axes."
        fix, likely = None, True
    edit = suppose_shapes(add.input, [2, 4, 4, 4], [2, 4, 4, 4])
    return [Candidate("shape", add.name, message, edit, fix, likely)]


def find_bias_skip_layer_norm(scope: Scope, known: Known) -> Iterator[Site]:
    """A linear layer's bias that is left before a SkipLayerNormalization."""
    heads = [alone(node) for node in scope.of_type("SkipLayerNormalization")]
    for head in (*heads, *known.of("SkipLayerNormFusion")):
        first = head.nodes[0]
        adds = filter(None, (scope.made_by(name, "Add") for name in first.input[:2]))
        add = next((n for n in adds if any(map(partial(_is_bias, scope), n.input))), None)
        if add is None or any(first.input[4:]):
            continue
        data, bias = sorted(add.input, key=partial(_is_bias, scope))
        product = scope.behind(data, ["Cast"], "MatMul")
        width = scope.width(data, bias)
        site = Site("BiasSkipLayerNormFusion", [*product, add], add.output[0], _bias_taken)
        site.candidates = not_a_vector(scope, add, bias, width, "bias")
        if not product:
            edit = repoint(add, list(add.input).index(data), partial(_product, scope, data, width))
            message = "The bias does not follow a MatMul, and ORT looks for it only there."
            site.candidates.append(by_edit("pattern", add, message, edit))
        if first.op_type == "SkipLayerNormalization" and not any(first.input[3:]) and width:
            edit = with_constant(first, 3, np.zeros(width), scope.dtype(first.input[2]))
            message = "The SkipLayerNormalization has no beta, and ORT adds a bias only after one."
            site.candidates.append(
                by_edit("pattern", first, message, edit, "Give it a beta of zeros")
            )
        site.constants, site.unfused = {bias: None}, partial(_bias_left, add)
        yield site.building_on(scope, head)


def _is_bias(scope: Scope, name: str) -> bool:
    return scope.is_given(name) and all(size == 1 for size in (scope.shape(name) or (0, 0))[:-1])


def _product(scope: Scope, data: str, width: int | None, w: Writer) -> str:
    return w.op("MatMul", data, w.fed(scope.dtype(data), [width, width]))


def _bias_left(add: NodeProto, result: Scope) -> bool:
    left = result.made_by(add.output[0], "Add")
    return left is not None and bool(result.consumers(add.output[0], "SkipLayerNormalization"))


def _bias_taken(result: Scope) -> bool:
    return any(any(node.input[4:]) for node in result.of_type("SkipLayerNormalization"))
