"""A 1x1 Conv moved back through Concat and Resize, and merged with the linear layers before.

The Conv mixes channels and Resize mixes pixels, so they commute. Each branch of the Concat gets
its own part of the weights, at its own resolution, and the results are added.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import Linear, linears, pointwise_conv
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.sizes import Sizes, is_open, product, quotient
from otxgraph.fusions.rewrites.core.strides import Strides, moves_before, through
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.model.protos import attribute


@dataclass(frozen=True)
class Branch:
    """One input of the Concat: an image, the Resize of it, and the layer that makes it."""

    image: str
    resize: NodeProto | None
    layer: Linear | NodeProto | None


def find(view: View) -> Iterator[Builder]:
    layers = {layer.result: layer for layer in linears(view)}
    for conv in view.of_type("Conv"):
        if not _is_pointwise(view, conv):
            continue
        concat = view.feeding(conv.input[0], "Concat")
        joined = concat and attribute(concat, "axis") in (1, -3)
        tensors = list(concat.input if concat and joined else conv.input[:1])
        if any(not view.is_float(name, 4) or is_open(view.sizes[name][1]) for name in tensors):
            continue
        outputs = view.sizes[conv.input[1]][0]
        branches = [_branch(view, layers, tensor, outputs) for tensor in tensors]
        if any(branch.resize or branch.layer for branch in branches):
            yield _write(view, conv, branches)


def _is_pointwise(view: View, conv: NodeProto) -> bool:
    return (
        view.fixed.issuperset(filter(None, conv.input[1:]))
        and view.is_float(conv.input[0], 4)
        and view.sizes[conv.input[1]][2:] == (1, 1)
        and attribute(conv, "group", 1) == 1
        and set(attribute(conv, "strides", [1])) == {1}
        and not any(attribute(conv, "pads", []))
    )


def _branch(view: View, layers: dict[str, Linear], tensor: str, outputs: int) -> Branch:
    resize = view.feeding(tensor, "Resize")
    resize = resize if resize and _commutes(view, resize) else None
    image = resize.input[0] if resize else tensor
    batch, channels, height, width = view.sizes[image]

    def saves_work(inputs: int) -> bool:
        return bool(inputs * outputs < (inputs + outputs) * channels)

    conv = view.feeding(image, "Conv")
    if conv and _is_pointwise(view, conv) and saves_work(view.sizes[conv.input[1]][1]):
        return Branch(image, resize, conv)
    wanted = Strides.of([batch, height, width, channels]).transpose(0, 3, 1, 2)
    for source, chain in moves_before(view, image):
        layer = layers.get(source) if view.only_reader(source) else None
        if layer and layer.outputs == channels and saves_work(layer.inputs):
            return Branch(image, resize, layer if through(view, source, chain) == wanted else None)
    return Branch(image, resize, None)


def _commutes(view: View, resize: NodeProto) -> bool:
    """It scales height and width alone, and takes every pixel from the image."""
    before, after = (view.sizes.get(name, ()) for name in (resize.input[0], resize.output[0]))
    shrinks = not any(map(is_open, before[2:] + after[2:])) and product(after[2:]) < product(
        before[2:]
    )
    return (
        len(before) == 4
        and before[:2] == after[:2]
        and not shrinks
        and attribute(resize, "coordinate_transformation_mode") != b"tf_crop_and_resize"
        and attribute(resize, "keep_aspect_ratio_policy", b"stretch") == b"stretch"
        and not attribute(resize, "axes")
        and (any(resize.input[3:]) or (view.integers(resize, "", 2) or [])[:2] == [1, 1])
    )


def _matrix(builder: Builder, conv: NodeProto) -> tuple[str, str]:
    """A 1x1 Conv's weights as inputs by outputs, and its bias or ""."""
    flat = builder.reshape(conv.input[1], builder.view.sizes[conv.input[1]][:2])
    return builder.transpose(flat, 1, 0), [*conv.input, ""][2]


def _write(view: View, conv: NodeProto, branches: list[Branch]) -> Builder:
    builder = Builder(view, conv)
    (matrix, bias), result = _matrix(builder, conv), conv.output[0]
    if norm := _batch_norm(view, result):
        scale, shift, mean, variance = norm.input[1:]
        variance = builder.op("Add", variance, builder.floats(attribute(norm, "epsilon", 1e-5)))
        scale = builder.op("Div", scale, builder.op("Sqrt", variance))
        centred = builder.op("Sub", bias, mean) if bias else builder.op("Neg", mean)
        bias = builder.op("Add", builder.op("Mul", centred, scale), shift)
        matrix, result = builder.op("Mul", matrix, scale), norm.output[0]
    start, terms, convolved = 0, [], set()
    for branch in branches:
        end = start + view.sizes[branch.image][1]
        image = _convolved(builder, branch, builder.slice(matrix, 0, start, end), bias)
        convolved.add(image)
        terms.append(_resized(builder, branch.resize, image) if branch.resize else image)
        start, bias = end, ""  # Resize keeps a constant, so the bias can be added on any branch.
    # ORT fuses an Add, and the activation after it, into a Conv that is one of its operands.
    total, *rest = sorted(terms, key=convolved.__contains__)
    for term in rest:
        total = builder.op("Add", total, term)
    builder.replace(result, total)
    return builder


def _batch_norm(view: View, tensor: str) -> NodeProto | None:
    """One that ORT would have folded into the Conv."""
    norm = view.only_reader(tensor, "BatchNormalization")
    foldable = norm and len(norm.output) == 1 and view.fixed.issuperset(norm.input[1:])
    return norm if foldable else None


def _convolved(builder: Builder, branch: Branch, matrix: str, bias: str) -> str:
    image = branch.image
    if branch.layer is not None:
        if isinstance(branch.layer, Linear):
            first, own_bias = branch.layer.weights(builder)
            image = _as_image(builder, branch.layer, builder.view.sizes[image])
        else:
            (first, own_bias), image = _matrix(builder, branch.layer), branch.layer.input[0]
        if own_bias:
            own_bias = builder.op("MatMul", own_bias, matrix)
            bias = builder.op("Add", own_bias, bias) if bias else own_bias
        matrix = builder.op("MatMul", first, matrix)
    return pointwise_conv(builder, image, matrix, bias)


def _as_image(builder: Builder, layer: Linear, sizes: Sizes) -> str:
    """The layer's input with channels first: the image that it is moved from, if there is one."""
    view, (batch, _, height, width) = builder.view, sizes
    own = [batch, layer.inputs, height, width]
    wanted = Strides.of(own).transpose(0, 2, 3, 1).order
    for source, chain in reversed(list(moves_before(view, layer.source))):
        if (strides := through(view, source, chain)) and strides.order == wanted:
            return builder.reshape(source, own)
    pixels = builder.reshape(layer.source, [batch, height, width, layer.inputs])
    return builder.transpose(pixels, 0, 3, 1, 2)


def _resized(builder: Builder, resize: NodeProto, image: str) -> str:
    view = builder.view
    before, after = view.sizes[image], view.sizes[resize.output[0]]
    if not any(resize.input[3:]):
        return builder.like(resize, image, *resize.input[1:])[0]
    factors = [quotient(new, old) for new, old in zip(after[2:], before[2:], strict=True)]
    if factors == [1, 1] and _is_identity_at_one(resize):
        return image
    if all(isinstance(factor, int) for factor in factors):  # With scales, ORT can stay in NCHWc.
        return builder.like(resize, image, resize.input[1], builder.floats([1, 1, *factors]))[0]
    sizes = builder.op("Concat", builder.shape(before[:2]), _area(builder, resize), axis=0)
    return builder.like(resize, image, *resize.input[1:3], sizes)[0]


def _is_identity_at_one(resize: NodeProto) -> bool:
    return bool(attribute(resize, "coordinate_transformation_mode") != b"tf_half_pixel_for_nn")


def _area(builder: Builder, resize: NodeProto) -> str:
    area = builder.view.sizes[resize.output[0]][2:]
    return (
        builder.slice(resize.input[3], 0, 2, 4)
        if any(map(is_open, area))
        else builder.constant(area)
    )


REWRITE = Rewrite("1x1 Conv moved before Concat and Resize", find)
