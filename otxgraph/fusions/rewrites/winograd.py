"""A Conv of width 3 by Winograd's F(2, 3), which takes four products for two outputs, not six.

Depthwise Convs combine neighbouring inputs, four Convs of width 1 do the work, and sums of their
results are the even and the odd columns. All of these stay in NCHWc.
"""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.nchwc import FUSED_ACTIVATIONS, fills_blocks, scaled_by_conv
from otxgraph.fusions.rewrites.core.runs import is_activation
from otxgraph.fusions.rewrites.core.sizes import canonical, is_open
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.model.protos import attribute

# With less, the extra passes over the data and the larger weights cost more than is saved.
_FEWEST_CHANNELS, _LEAST_WIDTH = 32, 12
# For each product: the factors of its two inputs, the offset of one, and the step to the other.
_INPUTS = [((1, -1), -1, 2), ((1, 1), 0, 1), ((-1, 1), 0, 1), ((1, -1), 0, 2)]
# And the factors of the three taps.
_TAPS = [(1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, -1)]


def find(view: View) -> Iterator[Builder]:
    for conv in view.of_type("Conv"):
        if _fits(view, conv):
            yield _write(view, conv)


def _fits(view: View, conv: NodeProto) -> bool:
    source, result = conv.input[0], conv.output[0]
    if not (view.is_float(source, 4) and view.is_float(result, 4)):
        return False
    width = view.sizes[result][3]
    return (
        view.fixed.issuperset(filter(None, conv.input[1:]))
        and view.sizes[conv.input[1]][3] == 3
        and min(view.sizes[conv.input[1]][:2]) >= _FEWEST_CHANNELS
        and (is_open(width) or width >= _LEAST_WIDTH)
        and fills_blocks(view, source)
        and fills_blocks(view, result)
        and attribute(conv, "group", 1) == 1
        and attribute(conv, "pads", [])[1::2] == [1, 1]
        and all(attribute(conv, name, [1, 1]) == [1, 1] for name in ("strides", "dilations"))
        and not view.only_reader(result, "BatchNormalization")  # ORT would fold that in.
    )


def _write(view: View, conv: NodeProto) -> Builder:
    builder = Builder(view, conv)
    (source, weight, *bias), result = filter(None, conv.input), conv.output[0]
    (_, inputs, rows, _), (batch, outputs, height, width) = view.sizes[weight], view.sizes[result]
    top, _, bottom, _ = attribute(conv, "pads")
    products = []
    for index, ((factors, offset, step), taps) in enumerate(zip(_INPUTS, _TAPS, strict=True)):
        pair = builder.floats(np.tile(factors, [inputs, 1, 1, 1]))
        geometry = {
            "strides": [1, 2],
            "dilations": [1, step],
            "pads": [0, -offset, 0, offset + step],
        }
        combined = builder.op("Conv", source, pair, group=inputs, kernel_shape=[1, 2], **geometry)
        kernel = builder.op("MatMul", weight, builder.floats(np.reshape(taps, [3, 1])))
        # The second product is part of both sums.
        operands = [combined, kernel, *(bias if index == 1 else [])]
        products.append(
            builder.op("Conv", *operands, kernel_shape=[rows, 1], pads=[top, 0, bottom, 0])
        )
    first, second, third, fourth = products
    difference = builder.op("Add", scaled_by_conv(builder, third, -1), second)
    halves = [
        builder.op("Add", first, builder.op("Add", second, third)),
        builder.op("Add", fourth, difference),
    ]
    activation = view.only_reader(result, *FUSED_ACTIVATIONS)
    if activation and is_activation(view, activation):
        halves = [builder.like(activation, half, *activation.input[1:])[0] for half in halves]
        result, builder.origin = activation.output[0], conv
    # With channels last, the even and the odd column side by side are two columns in order.
    pixels = builder.transpose(builder.op("Concat", *halves, axis=1), 0, 2, 3, 1)
    columns = canonical(2 * view.sizes[pixels][2])
    pixels = builder.reshape(pixels, [batch, height, columns, outputs])
    if columns != width:
        pixels = builder.op(
            "Slice", pixels, builder.constant([0]), builder.shape([width]), builder.constant([2])
        )
    image = builder.transpose(pixels, 0, 3, 1, 2)
    if not view.only_reader(result, "Conv", "MaxPool", "AveragePool") and view.readers(result):
        image = scaled_by_conv(builder, image, 1)  # So that an Add after it stays in NCHWc.
    builder.replace(result, image)
    return builder


REWRITE = Rewrite("3x3 Conv with fewer products (Winograd)", find, frozenset({"nchwc"}))
