"""Finding attention that is spelled out: its operands, its scale and its masks.

A replacement takes the masks as the numbers that the model adds to the scores, never as lengths or
as an op's own causal mask. So a row that left padding masks whole keeps its result.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, numpy_helper

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.heads import (
    Heads,
    are_fixed,
    heads_of,
    replace_split,
    scaling,
    trail,
)
from otxgraph.fusions.rewrites.core.rotary import rotated_early
from otxgraph.fusions.rewrites.core.sizes import Sizes, product
from otxgraph.fusions.rewrites.core.strides import RESHAPES
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.model.protos import attribute

_SWALLOWS = -1e30  # In float32, a score that is added to this or less leaves it as it is.


@dataclass
class Scores:
    """What happens between the product of queries and keys, and the Softmax.

    Attributes:
        masks: Each Add or Where, with the slot through which the scores pass it.
    """

    product: NodeProto
    scale: float = 1.0
    masks: list[tuple[NodeProto, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Attention:
    """One site, with a builder that has written what the op will need.

    Attributes:
        bias: 4-D, with a row for each query. "" if there is no mask.
        mixed: The product of the probabilities with the values.
        guarded: Whether a row of NaNs can occur, and the model makes it 0.
        gives_nan: Whether a mask may be minus infinity, and the model has no such guard.
    """

    builder: Builder
    query: Heads
    key: Heads
    value: Heads
    scale: float
    bias: str
    mixed: str
    guarded: bool
    gives_nan: bool

    def replace_with(self, merged: str) -> Builder:
        """Given the op's result, as batch, tokens, heads x width."""
        builder, (batch, heads, tokens, _) = self.builder, self.query.sizes
        builder.view.note(merged, (batch, tokens, heads * self.value.sizes[3]))
        if self.guarded:
            merged = builder.op("Where", builder.op("IsNaN", merged), builder.floats(0), merged)
        if self.value.scale != 1:
            merged = builder.op("Mul", merged, builder.floats(self.value.scale))
        replace_split(builder, self.mixed, merged, (batch, heads, tokens, self.value.sizes[3]))
        return builder


def attentions(view: View) -> Iterator[Attention]:
    for softmax in view.of_type("Softmax"):
        rank = len(view.sizes.get(softmax.input[0], ()))
        axis = attribute(softmax, "axis", -1 if view.opset >= 13 else 1)
        if rank in (3, 4) and axis % rank == rank - 1 and view.is_float(softmax.input[0]):
            scores = _scores(view, softmax.input[0])
            mixing, guarded = _mixing(view, softmax.output[0])
            if scores and mixing and (found := _attention(view, softmax, scores, mixing, guarded)):
                yield found


def _passes(view: View, node: NodeProto) -> bool:
    """Whether it leaves each matrix of scores as it is."""
    before, after = node.input[0], node.output[0]
    same = view.is_float(before) and view.is_float(after)
    inference = node.op_type == "Dropout" and len(node.input) < 3 and not any(node.output[1:])
    idle = node.op_type in ("Cast", *RESHAPES) or inference
    return idle and same and view.sizes[before][-2:] == view.sizes[after][-2:]


def _scores(view: View, tensor: str, depth: int = 0) -> Scores | None:
    node = view.feeding(tensor, "MatMul", "Mul", "Div", "Add", "Where", "Cast", *RESHAPES)
    if node is None or depth > 12:
        return None
    if node.op_type == "MatMul":
        return Scores(node) if view.fixed.isdisjoint(node.input) else None
    if _passes(view, node):
        return _scores(view, node.input[0], depth + 1)
    if (scaled := scaling(view, tensor)) and (found := _scores(view, scaled[1], depth + 1)):
        found.scale *= scaled[2]
        return None if found.masks else found
    for slot in {"Add": (0, 1), "Where": (1, 2)}.get(node.op_type, ()):
        fills = node.op_type == "Add" or view.number(node.input[3 - slot]) is not None
        if fills and (found := _scores(view, node.input[slot], depth + 1)):
            found.masks.append((node, slot))
            return found
    return None


def _mixing(view: View, tensor: str) -> tuple[NodeProto | None, bool]:
    """The product of the probabilities with the values, and whether NaNs are made 0 before it."""
    guarded = False
    while tensor not in view.outputs:
        readers = view.readers(tensor)
        if [node.op_type for node in readers] == ["IsNaN", "Where"]:
            test, where = readers
            if (
                list(where.input[::2]) != [test.output[0], tensor]
                or view.number(where.input[1]) != 0
            ):
                break
            tensor, guarded = where.output[0], True
        elif (node := view.only_reader(tensor)) is None or node.input[0] != tensor:
            break
        elif _passes(view, node):
            tensor = node.output[0]
        else:
            return (node if node.op_type == "MatMul" else None), guarded
    return None, False


def _query_sizes(view: View, query: str) -> Sizes:
    """Batch, heads, tokens and width. A 3-D query may have batch and heads on one axis."""
    sizes = view.sizes.get(query, ())
    if len(sizes) != 3:
        return sizes
    earlier = (view.sizes.get(tensor, ()) for tensor, _, _ in trail(view, query))
    split = (s for s in earlier if len(s) == 4 and (product(s[:2]), *s[2:]) == sizes)
    return next(split, (sizes[0], 1, *sizes[1:]))


def _attention(
    view: View, softmax: NodeProto, scores: Scores, mixing: NodeProto, guarded: bool
) -> Attention | None:
    (query, key), value = scores.product.input, mixing.input[1]
    sizes = _query_sizes(view, query)
    if len(sizes) != 4 or len(view.sizes.get(key, ())) < 3 or len(view.sizes.get(value, ())) < 3:
        return None
    (batch, heads, tokens, width), (length, value_width) = sizes, view.sizes[value][-2:]
    leads = {view.sizes.get(t, ())[:-2] for t in (query, key, value, mixing.output[0])}
    if not are_fixed(heads, width, value_width) or not leads <= {sizes[:2], (product(sizes[:2]),)}:
        return None
    if view.sizes[mixing.output[0]][-2] != tokens or view.sizes[key][-2:] != (width, length):
        return None
    q = heads_of(view, query, sizes)
    k = heads_of(view, key, (batch, heads, length, width), transposed=True)
    v = heads_of(view, value, (batch, heads, length, value_width))
    builder = Builder(view, softmax)
    if not k:
        rows = builder.transpose(builder.reshape(key, [batch, heads, width, length]), 0, 1, 3, 2)
        k = Heads(rows, (batch, heads, length, width), tokens_first=False)
    bias = _bias(builder, scores, (batch, heads, tokens, length))
    if not q or q.repeats > 1 or not v or bias is None:
        return None
    q, k = rotated_early(builder, q), rotated_early(builder, k)
    gives_nan = not guarded and any(_may_be_infinite(view, *mask) for mask in scores.masks)
    guarded = guarded and not _stays_finite(view, scores)
    scale = scores.scale * q.scale * k.scale
    return Attention(builder, q, k, v, scale, bias, mixing.output[0], guarded, gives_nan)


def _bias(builder: Builder, scores: Scores, sizes: Sizes) -> str | None:
    """What the masks make of scores of 0, as the op takes it. "" if there are none."""
    bias = ""
    for node, slot in scores.masks:
        mask = _as_4d(builder, node, node.input[1 - slot if node.op_type == "Add" else 0], sizes)
        if mask is None:
            return None
        if node.op_type == "Add":
            bias = builder.op("Add", bias, mask) if bias else mask
            continue
        fill = builder.view.number(node.input[3 - slot]) or 0
        if fill > _SWALLOWS:
            builder.assumption = (
                f"No query has all its keys masked, and scores stay far above {fill:g}."
            )
        sides = [bias or builder.floats(0), builder.floats(fill)]
        bias = builder.op("Where", mask, *(sides if slot == 1 else sides[::-1]))
    if bias and builder.view.sizes[bias][2:] != sizes[2:]:
        bias = builder.op("Expand", bias, builder.shape(sizes[2:]))
    return bias


def _as_4d(builder: Builder, node: NodeProto, mask: str, sizes: Sizes) -> str | None:
    own, around = (builder.view.sizes.get(tensor) for tensor in (mask, node.output[0]))
    if own is None or around is None or len(own) > 4:
        return None
    if around[:-2] == sizes[:2] or all(size == 1 for size in own[:-2]):
        return builder.reshape(mask, (1,) * (4 - len(own)) + own)
    if own[:-2] == (product(sizes[:2]),) == around[:-2]:
        return builder.reshape(mask, (*sizes[:2], *own[1:]))
    return None


def _stays_finite(view: View, scores: Scores) -> bool:
    """Whether the masks leave the scores finite, so that the Softmax gives no NaN."""
    if len(scores.masks) != 1:
        return not scores.masks  # Two of the lowest float add up to minus infinity.
    node, slot = scores.masks[0]
    fills = [node.input[3 - slot]] if node.op_type == "Where" else [node.input[1 - slot]]
    choice = view.made_by(fills[0], "Where")
    numbers = map(view.number, choice.input[1:] if choice else fills)
    return all(number is not None and math.isfinite(number) for number in numbers)


def _may_be_infinite(view: View, node: NodeProto, slot: int) -> bool:
    """Whether a mask is made of an infinite constant, or of floats that are fed."""
    waiting = {name for index, name in enumerate(node.input) if index != slot}
    seen: set[str] = set()
    while waiting:
        seen.add(tensor := waiting.pop())
        if not view.is_float(tensor) or view.made_by(tensor, "MatMul"):
            continue
        if tensor in view.fixed or tensor in view.values:
            if tensor in view.values and np.isinf(view.values[tensor]).any():
                return True
        elif (maker := view.producer.get(tensor)) is None:
            return True
        else:
            fill = attribute(maker, "value") if maker.op_type == "ConstantOfShape" else None
            if fill and np.isinf(numpy_helper.to_array(fill)).any():
                return True
            waiting |= set(maker.input) - seen
    return False
