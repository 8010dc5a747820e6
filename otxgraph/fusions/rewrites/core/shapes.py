"""The shape of an op's first output, where ONNX's inference loses track of open sizes.

Each rule returns None to leave the op to ONNX, or has None for the single axes that it leaves.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import Protocol

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.sizes import (
    Size,
    Sizes,
    Symbols,
    canonical,
    is_open,
    never_negative,
    product,
    quotient,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Array

TO_THE_END = 2**31 - 1  # Exporters write this or more for a Slice that has no end.
# The output has the shape and type of the first input. ONNX does not know all of them.
LIKE_FIRST_INPUT = frozenset(
    """Gelu FastGelu BiasGelu QuickGelu LayerNormalization SimplifiedLayerNormalization
    SkipLayerNormalization SkipSimplifiedLayerNormalization RotaryEmbedding""".split()
)
_BROADCASTING = """Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor Equal Less Greater
LessOrEqual GreaterOrEqual PRelu""".split()


class Known(Protocol):
    """What is known of the tensors before the op."""

    sizes: dict[str, Sizes]
    values: dict[str, Array]
    symbols: Symbols

    def namesake(self, tensor: str, axis: int) -> Size | None: ...


def _broadcast(known: Known, *shapes: Sizes) -> Sizes:
    axes = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple(reversed([known.symbols.broadcast(sizes) for sizes in axes]))


def _elementwise(known: Known, node: NodeProto) -> Sizes:
    return _broadcast(known, *(known.sizes[name] for name in node.input))


def _matmul(known: Known, node: NodeProto) -> Sizes | None:
    left, right = (known.sizes[name] for name in node.input)
    if min(len(left), len(right)) < 2:
        return None
    return (*_broadcast(known, left[:-2], right[:-2]), left[-2], right[-1])


def _target(known: Known, tensor: str) -> list[Size | None]:
    """The elements of a shape that is an input, with None for those that may be negative."""
    if tensor not in known.values:
        (length,) = known.sizes[tensor]
        return [None] * length
    sizes = known.values[tensor].ravel().tolist()
    return [size if not is_open(size) or never_negative(size) else None for size in sizes]


def _reshape(known: Known, node: NodeProto) -> Sizes:
    target, source = _target(known, node.input[1]), known.sizes.get(node.input[0])
    if not attribute(node, "allowzero"):
        target = [source and source[i] if size == 0 else size for i, size in enumerate(target)]
    target = [
        known.namesake(node.output[0], axis) if size is None else size
        for axis, size in enumerate(target)
    ]
    unknown = [axis for axis, size in enumerate(target) if size is None or size == -1]
    rest = product(size for axis, size in enumerate(target) if axis not in unknown)
    for axis in unknown:
        alone = len(unknown) == 1 and source is not None
        target[axis] = quotient(product(source or ()), rest) if alone else None
    return tuple(target)


def _expand(known: Known, node: NodeProto) -> Sizes:
    target = [
        known.symbols.named(node.input[1], axis) if size is None else size
        for axis, size in enumerate(_target(known, node.input[1]))
    ]
    return _broadcast(known, known.sizes[node.input[0]], tuple(target))


def _range(known: Known, node: NodeProto) -> Sizes | None:
    start, end, step = (known.values[name].item() for name in node.input)
    if isinstance(step, float) or step != 1 or not never_negative(canonical(end - start)):
        return None
    return (canonical(end - start),)


def _concat(known: Known, node: NodeProto) -> Sizes:
    axes = list(zip(*(known.sizes[name] for name in node.input), strict=True))
    sizes = [min(sizes, key=is_open) for sizes in axes]
    sizes[attribute(node, "axis")] = canonical(sum(axes[attribute(node, "axis")]))
    return tuple(sizes)


def _slice(known: Known, node: NodeProto) -> Sizes:
    sizes = list(known.sizes[node.input[0]])
    starts, ends = (
        known.values[name].tolist() if name in known.values else [None] * known.sizes[name][0]
        for name in node.input[1:3]
    )
    axes, steps = [*node.input[3:], "", ""][:2]
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = known.values[axes][index] if axes else index
        step = int(known.values[steps][index]) if steps else 1
        sizes[axis] = (
            _sliced(known, sizes[axis], start, end, step) if None not in (start, end) else None
        )
    return tuple(sizes)


def _sliced(known: Known, size: Size, start: Size, end: Size, step: int) -> Size:
    if not any(map(is_open, (size, start, end))) and step > 0:
        return len(range(size)[start:end:step])
    if step == 1 and never_negative(start) and never_negative(end):
        last = size if not is_open(end) and end >= TO_THE_END else known.symbols.least(end, size)
        if never_negative(canonical(last - start)):
            return canonical(last - start)
    cuts_both_ends = step == 1 and not is_open(start) and not is_open(end) and start >= 0 > end
    if cuts_both_ends and never_negative(canonical(size + end - start)):
        return canonical(size + end - start)
    if (step, start) == (-1, -1) and not is_open(end) and end <= -TO_THE_END:
        return size
    return known.symbols.named("slice", size, start, end, step)


def _pad(known: Known, node: NodeProto) -> Sizes | None:
    if any(node.input[3:]):
        return None
    sizes = known.sizes[node.input[0]]
    pads = known.values[node.input[1]].tolist()
    return tuple(canonical(size + pads[i] + pads[i + len(sizes)]) for i, size in enumerate(sizes))


def _conv(known: Known, node: NodeProto) -> Sizes | None:
    if attribute(node, "auto_pad", b"NOTSET") != b"NOTSET" or attribute(node, "output_shape"):
        return None
    (batch, _, *lengths), weight = (known.sizes[name] for name in node.input[:2])
    count, sizes = len(lengths), []
    pads = attribute(node, "pads", [0] * 2 * count)
    for axis, length in enumerate(lengths):
        stride = attribute(node, "strides", [1] * count)[axis]
        reach = attribute(node, "dilations", [1] * count)[axis] * (weight[2 + axis] - 1) + 1
        padding = pads[axis] + pads[axis + count]
        if node.op_type == "Conv":
            sizes.append(known.symbols.floor(canonical(length + padding - reach + stride), stride))
        else:
            extra = attribute(node, "output_padding", [0] * count)[axis]
            sizes.append(canonical(stride * (length - 1) + reach - padding + extra))
    channels = weight[0] if node.op_type == "Conv" else weight[1] * attribute(node, "group", 1)
    return (batch, channels, *sizes)


def _resize(known: Known, node: NodeProto) -> Sizes | None:
    if (
        attribute(node, "axes")
        or attribute(node, "keep_aspect_ratio_policy", b"stretch") != b"stretch"
    ):
        return None
    if any(node.input[3:]):
        return tuple(_target(known, node.input[3]))
    if attribute(node, "coordinate_transformation_mode") == b"tf_crop_and_resize":
        return None
    pairs = zip(known.sizes[node.input[0]], known.values[node.input[2]].tolist(), strict=True)
    return tuple(canonical(size * int(scale)) if scale % 1 == 0 else None for size, scale in pairs)


def _heads_merged(known: Known, node: NodeProto) -> Sizes:
    """MultiHeadAttention."""
    query, _, value = (known.sizes[name] for name in node.input[:3])
    return (*query[:2], value[2] if len(value) == 3 else value[1] * value[3])


def _attention(known: Known, node: NodeProto) -> Sizes:
    query, _, value = (known.sizes[name] for name in node.input[:3])
    if len(query) == 4:
        return (*query[:3], value[3])
    repeats = attribute(node, "q_num_heads") // attribute(node, "kv_num_heads")
    return (*query[:2], canonical(value[2] * repeats))


RULES: dict[str, Callable[[Known, NodeProto], Sizes | None]] = {
    **dict.fromkeys(_BROADCASTING, _elementwise),
    **dict.fromkeys(LIKE_FIRST_INPUT, lambda known, node: known.sizes[node.input[0]]),
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Expand": _expand,
    "ConstantOfShape": lambda known, node: tuple(_target(known, node.input[0])),
    "Flatten": lambda known, node: (
        product(known.sizes[node.input[0]][: attribute(node, "axis", 1)]),
        product(known.sizes[node.input[0]][attribute(node, "axis", 1) :]),
    ),
    "Range": _range,
    "Concat": _concat,
    "Slice": _slice,
    "Pad": _pad,
    "Conv": _conv,
    "ConvTranspose": _conv,
    "Resize": _resize,
    "Attention": _attention,
    "MultiHeadAttention": _heads_merged,
}
