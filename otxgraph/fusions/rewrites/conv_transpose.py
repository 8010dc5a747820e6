"""ConvTranspose as a Conv, which ORT can run in NCHWc.

With stride s, every s-th output comes from an ordinary Conv with every s-th tap of the kernel. One
Conv computes all s of these as channels, which are then interleaved.
"""

import math
from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.sizes import canonical
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.model.protos import attribute


def fits(view: View, node: NodeProto) -> bool:
    if not (view.is_float(node.input[0]) and view.fixed.issuperset(filter(None, node.input[1:]))):
        return False
    return (
        len(view.sizes[node.input[1]]) in (3, 4)
        and attribute(node, "group", 1) == 1
        and set(attribute(node, "dilations", [1])) == {1}
        and attribute(node, "auto_pad", b"NOTSET") == b"NOTSET"
        and not attribute(node, "output_shape")
    )


def write(builder: Builder, node: NodeProto, image: str) -> str:
    """The node's result as a 4-D tensor, given its input as one. A sequence has height 1."""
    view, builder.origin = builder.view, node
    inputs, outputs, *lengths = view.sizes[node.input[1]]

    def pair(values: list[int], usual: int) -> list[int]:
        return [usual, usual, *values][-2:]

    kernel, strides = pair(lengths, 1), pair(attribute(node, "strides", []), 1)
    pads, extra = attribute(node, "pads", []), pair(attribute(node, "output_padding", []), 0)
    starts, ends = pair(pads[: len(lengths)], 0), pair(pads[len(lengths) :], 0)
    taps = [math.ceil((kernel[i] + extra[i]) / strides[i]) for i in (0, 1)]
    grown = [taps[i] * strides[i] - kernel[i] for i in (0, 1)]

    weight = builder.reshape(node.input[1], [inputs, outputs, *kernel])
    weight = builder.op("Pad", weight, builder.constant([0] * 6 + grown)) if any(grown) else weight
    weight = builder.reshape(weight, [inputs, outputs, taps[0], strides[0], taps[1], strides[1]])
    for axis, count in zip((2, 4), taps, strict=True):
        weight = builder.op("Gather", weight, builder.constant(range(count)[::-1]), axis=axis)
    phases = math.prod(strides)
    weight = builder.transpose(weight, 3, 5, 1, 0, 2, 4)
    weights = [builder.reshape(weight, [phases * outputs, inputs, *taps])]
    weights += [builder.op("Concat", *[bias] * phases, axis=0) for bias in node.input[2:] if bias]
    result = builder.op("Conv", image, *weights, kernel_shape=taps, pads=[n - 1 for n in taps] * 2)

    # With channels last, the phases along the width are in order already.
    batch, _, height, width = view.sizes[result]
    result = builder.transpose(result, 0, 2, 3, 1)
    if strides[0] > 1:
        result = builder.reshape(result, [batch, height, width, strides[0], strides[1] * outputs])
        result = builder.transpose(result, 0, 1, 3, 2, 4)
    area = [canonical(height * strides[0]), canonical(width * strides[1])]
    result = builder.reshape(result, [batch, *area, outputs])
    for axis in (0, 1):
        cut = grown[axis] + ends[axis] - extra[axis]
        if starts[axis] or cut:
            result = builder.slice(result, axis + 1, starts[axis], -cut or 2**63 - 1)
    return builder.transpose(result, 0, 3, 1, 2)


def find(view: View) -> Iterator[Builder]:
    for node in view.of_type("ConvTranspose"):
        if fits(view, node):
            builder, source = Builder(view, node), node.input[0]
            if len(view.sizes[source]) == 4:
                result = write(builder, node, source)
            else:
                result = write(builder, node, builder.along("Unsqueeze", source, 2))
                result = builder.along("Squeeze", result, 2)
            builder.replace(node.output[0], result)
            yield builder


REWRITE = Rewrite("ConvTranspose as Conv", find, frozenset({"nchwc"}))
