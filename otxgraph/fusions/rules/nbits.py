"""MatMulNBits: a MatMul of floats with quantized weights, and the bias that it can add."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.capture.misses import Code
from otxgraph.fusions.counterfactuals import filled, suppose_float
from otxgraph.fusions.quantization import (
    DEQUANTIZE,
    QUANTIZE,
    integer_range,
    suppose_integers,
    type_name,
)
from otxgraph.fusions.rules.addition import ADDITIONS, as_add
from otxgraph.fusions.rules.qdq import QDQ, unquantized_clip
from otxgraph.fusions.rules.qdq_group import runs_in_float
from otxgraph.fusions.site import Candidate, Fix, Known, Site, by_edit, makes, not_a_vector
from otxgraph.model.editable import (
    Edit,
    EditableModel,
    forget_shapes,
    repoint,
    respell,
    together,
    with_attribute,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import FLOATS, Scope, other, show

_SMALLEST_BLOCK = 16


def find_dequantized(scope: Scope, known: Known) -> Iterator[Site]:
    for op in scope.of_type("MatMul", "Gemm"):
        before = scope.behind(op.input[1], ("Transpose", "Cast"), DEQUANTIZE)
        if not before or before[0].input[0] not in scope.stored or known.holding(op, QDQ):
            continue
        weights, *between = before
        after = scope.consumers(op.output[0], QUANTIZE, "Relu", "Clip")[:1]
        swaps = sum(node.op_type == "Transpose" for node in between) + attribute(op, "transB", 0)
        candidates = [
            *_shared(scope, weights, [*between, op][0]),
            *_types(scope, weights, between),
            *_layout(scope, weights, swaps % 2),
            *_transposed(scope, op, weights, between),
            *_gemm(scope, op),
            *(_following(scope, op, node) for node in after),
        ]
        site = Site(QDQ, [*before, op, *after], op.output[0], makes("MatMulNBits"), candidates)
        site.unfused, site.constants = partial(runs_in_float, op), dict.fromkeys(weights.input)
        site.neighbours = _sharing(scope, weights)[:1]
        yield site


def _sharing(scope: Scope, weights: NodeProto) -> list[NodeProto]:
    return [node for node in scope.consumers(weights.input[0]) if node.name != weights.name]


def _shared(scope: Scope, weights: NodeProto, consumer: NodeProto) -> Iterator[Candidate]:
    others = _sharing(scope, weights)
    others += [node for node in scope.consumers(weights.output[0]) if node.name != consumer.name]
    if not others:
        return
    slot = list(consumer.input).index(weights.output[0])

    def own_copy(model: EditableModel) -> None:
        # The others go on with a copy of the node, so that further edits still find this one.
        w = model.beside(weights.name)
        original = w.node.output[0]
        w.node.output[0] = model.fresh(original)
        w.like(w.node, *w.node.input).output[0] = original
        w.node.input[:] = [w.copy(name) for name in w.node.input if name]
        model.nodes[consumer.name].input[slot] = w.node.output[0]

    message = (
        f"The weights are also read by {others[0].op_type}, and ORT repacks only those that one "
        "MatMul has to itself."
    )
    fix = Fix("respell", "Give each MatMul its own copy of the weights", consumer.name, own_copy)
    yield Candidate("extra_consumer", weights.name, message, own_copy, fix)


def _types(scope: Scope, weights: NodeProto, between: list[NodeProto]) -> Iterator[Candidate]:
    dtype = scope.dtype(weights.input[0])
    limits = integer_range(dtype)
    if limits is None or limits[1] > 255:
        message = (
            f"The weights are {type_name(dtype)}, and MatMulNBits takes 2, 4 or 8-bit integers."
        )
        edit = suppose_integers(TensorProto.INT8, lambda name: name == weights.input[0])
        yield Candidate("dtype", weights.name, message, edit)
    for cast in (node for node in between if node.op_type == "Cast"):
        message = (
            "A Cast stands between the weights and the MatMul, as the scales have another type."
        )
        yield Candidate("dtype", cast.name, message, suppose_float(set(FLOATS)))


def _layout(scope: Scope, weights: NodeProto, inner: int) -> Iterator[Candidate]:
    """How the weights are quantized. ``inner`` is their axis that the product sums over."""
    dims, scale = list(scope.stored[weights.input[0]].dims), weights.input[1]
    axis, block = attribute(weights, "axis", 1), attribute(weights, "block_size", 0)
    if len(dims) != 2:
        message = f"The weights are {show(tuple(dims))}, and MatMulNBits takes a matrix."
        yield Candidate("shape", weights.name, message, _suppose_matrix(scope, weights, dims[-2:]))
    elif scope.shape(scale) == (1,) and dims[1 - inner] != 1:

        def as_scalar(model: EditableModel) -> None:
            w = model.beside(weights.name)
            w.node.input[1:] = [w.op("Squeeze", name) for name in w.node.input[1:] if name]

        message = "The one scale is stored as [1], and ORT looks for a scalar."
        yield by_edit("shape", weights, message, as_scalar, "Store the scale as a scalar")
    elif scope.rank(scale) and axis % 2 != (inner if block else 1 - inner):
        how = "in blocks along the output channels" if block else "for each input channel"
        message = (
            f"The weights are quantized {how}. MatMulNBits takes blocks along the input channels, "
            "or one scale for each output channel."
        )
        edit = _suppose_blocks(scope, weights, dims, inner)
        yield Candidate("attribute", weights.name, message, edit)
    elif scope.rank(scale):
        if axis < 0:
            message = f"The DequantizeLinear's axis is {axis}, and ORT looks for {axis + 2}."
            edit = with_attribute(weights, "axis", axis + 2)
            yield by_edit("attribute", weights, message, edit, "Count the axis from the front")
        if block and (block < _SMALLEST_BLOCK or block & (block - 1)):
            yield _block_size(scope, weights, dims, inner)


def _suppose_matrix(scope: Scope, weights: NodeProto, dims: list[int]) -> Edit:
    def edit(model: EditableModel) -> None:
        w, matrix = model.beside(weights.name), [*dims, 1][:2]
        stored = w.store(filled("", scope.dtype(weights.input[0]), matrix))
        w.node.input[:] = [stored, w.constant(0.5, scope.dtype(weights.input[1]))]
        w.node.ClearField("attribute")

    return together(forget_shapes, edit)


def _suppose_blocks(scope: Scope, weights: NodeProto, dims: list[int], inner: int) -> Edit:
    blocks = [-(-n // _SMALLEST_BLOCK) if axis == inner else n for axis, n in enumerate(dims)]

    def edit(model: EditableModel) -> None:
        w = model.beside(weights.name)
        w.node.input[1:] = [w.store(filled("", scope.dtype(weights.input[1]), blocks))]
        model.set_attribute(weights.name, "axis", inner)
        model.set_attribute(weights.name, "block_size", _SMALLEST_BLOCK)

    # Blocks came with opset 21. Before it, one scale for the tensor will do.
    return edit if scope.opset >= 21 else _suppose_matrix(scope, weights, dims)


def _block_size(scope: Scope, weights: NodeProto, dims: list[int], inner: int) -> Candidate:
    block = attribute(weights, "block_size")
    smaller, fix = block & -block, None  # The largest power of two that divides it.

    def split(model: EditableModel) -> None:
        w = model.beside(weights.name)
        old_blocks = w.constant(np.arange(0, dims[inner], smaller) // block)
        for slot, name in enumerate(weights.input[1:], 1):
            if name:  # Gather has no 4-bit types.
                floats = w.op("Cast", w.node.input[slot], to=TensorProto.FLOAT)
                repeated = w.op("Gather", floats, old_blocks, axis=inner)
                w.node.input[slot] = w.op("Cast", repeated, to=scope.dtype(name))
        model.set_attribute(weights.name, "block_size", smaller)

    if smaller >= _SMALLEST_BLOCK:
        fix = Fix("respell", f"Split the blocks into ones of {smaller}", weights.name, split)
    message = (
        f"The block_size is {block}, and MatMulNBits needs a power of two, {_SMALLEST_BLOCK} or "
        "more. So the weights are dequantized in every run."
    )
    edit = _suppose_blocks(scope, weights, dims, inner)
    return Candidate("attribute", weights.name, message, edit, fix)


def _transposed(
    scope: Scope, op: NodeProto, weights: NodeProto, between: list[NodeProto]
) -> Iterator[Candidate]:
    moves = [node for node in between if node.op_type == "Transpose"]
    if len(moves) + attribute(op, "transB", 0) != 1 or scope.rank(weights.input[0]) != 2:
        return

    def store_transposed(model: EditableModel) -> None:
        w = model.beside(weights.name)
        blocked = attribute(w.node, "block_size", 0)
        inputs = [
            w.op("Transpose", name) if name and (blocked or slot == 0) else name
            for slot, name in enumerate(w.node.input)
        ]
        turned = w.like(w.node, *inputs)
        model.set_attribute(turned.name, "axis", 1 - attribute(w.node, "axis", 1) % 2)
        model.nodes[op.name].input[1] = turned.output[0]
        model.set_attribute(op.name, "transB", None)

    how = "by a Transpose" if moves else "by the Gemm's transB"
    message = f"The weights are transposed {how}, and ORT looks for them as [inputs, outputs]."
    code: Code = "pattern" if moves else "attribute"
    yield by_edit(code, [*moves, op][0], message, store_transposed, "Store the weights transposed")


def _gemm(scope: Scope, op: NodeProto) -> Iterator[Candidate]:
    dtype = scope.dtype(op.input[0])
    for name, wanted in (("alpha", 1), ("beta", 1), ("transA", 0)):
        if (value := attribute(op, name, wanted)) != wanted:
            edit = with_attribute(op, name, None)
            if name == "transA":
                edit = together(forget_shapes, edit, repoint(op, 0, lambda w: w.fed(dtype, None)))
            message = f"The Gemm's {name} is {value:.7g}, and MatMulNBits needs {wanted}."
            yield by_edit("attribute", op, message, edit)
    if any(op.input[2:]):
        yield from not_a_vector(scope, op, op.input[2], scope.width(op.output[0]), "bias")


def _following(scope: Scope, op: NodeProto, node: NodeProto) -> Candidate:
    if node.op_type != QUANTIZE:
        return unquantized_clip(scope, op, node)
    message = (
        f"The {op.op_type}'s result is quantized but its input is not, which suits neither "
        "MatMulNBits nor an integer kernel."
    )
    edit = together(forget_shapes, respell(node, lambda w: w.op("Neg", op.output[0])))
    return by_edit("pattern", node, message, edit)


def find_bias(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMulNBits"):
        product = matmul.output[0]
        adds = [n for n in scope.consumers(product, *ADDITIONS) if len(n.input) == 2]
        for add in sorted(adds, key=lambda node: other(node, product) not in scope.stored)[:1]:
            if any(matmul.input[5:]) or (add.op_type == "Sub" and add.input[0] != product):
                continue
            width = attribute(matmul, "N")
            candidates = not_a_vector(scope, add, other(add, product), width, "addend")
            candidates += as_add(add)
            yield Site("MatMulNBitsFusion", [matmul, add], product, _has_bias, candidates)


def _has_bias(result: Scope) -> bool:
    return any(any(node.input[5:]) for node in result.of_type("MatMulNBits"))
