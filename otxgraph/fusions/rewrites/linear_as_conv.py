"""Linear layers as 1x1 Convs, which ORT runs in NCHWc with their bias and activation.

Getting into that layout and out again costs a pass over the data each, so a site is a whole run:
the layers that read one tensor, and all that follows from them pixel by pixel. Where a run meets
an image, it takes or gives that as it is, so that ORT stays in NCHWc and fuses a residual Add.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import (
    Linear,
    is_per_channel,
    linears,
    pointwise_conv,
)
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.nchwc import FUSED_ACTIVATIONS, fills_blocks, scaled_by_conv
from otxgraph.fusions.rewrites.core.runs import ARITHMETIC, is_activation, leaving
from otxgraph.fusions.rewrites.core.sizes import Size, product
from otxgraph.fusions.rewrites.core.strides import RESHAPES, permutation
from otxgraph.fusions.rewrites.core.view import STANDARD, View

_CHANNEL_MULTIPLE = 4  # ORT takes no other number of input channels into NCHWc.


@dataclass
class Run:
    """Nodes that follow from one tensor, in order.

    Attributes:
        channels_first: For each tensor, whether its channels are axis 1 rather than the last.
    """

    entry: str
    channels_first: dict[str, bool]
    nodes: list[NodeProto] = field(default_factory=list)


def find(view: View) -> Iterator[Builder]:
    layers = {
        layer.node.name: layer for layer in linears(view) if layer.inputs % _CHANNEL_MULTIPLE == 0
    }
    taken: set[str] = set()
    for layer in layers.values():
        if layer.node.name not in taken:
            run = _grow(view, layers, _start(view, layer))
            taken.update(node.name for node in run.nodes)
            yield _write(view, layers, run)


def _start(view: View, layer: Linear) -> Run:
    """At the image that the layer's input is moved from, if there is one."""
    tensor, first = layer.source, False
    run = Run(tensor, {tensor: False})
    while node := view.producer.get(tensor):
        tensor = node.input[0] if node.input else ""
        before = first or node.op_type == "Transpose"
        if (first and node.op_type not in RESHAPES) or _layout_after(view, node, before) != first:
            break
        first = before
        run = Run(tensor, {tensor: True}) if first else run
    return run


def _layout_after(view: View, node: NodeProto, first: bool) -> bool | None:
    """Whether channels come first after a node that keeps the pixels' order. None for any other."""
    if not node.input or node.input[0] not in view.sizes or node.output[0] not in view.sizes:
        return None
    before, after = view.sizes[node.input[0]], view.sizes[node.output[0]]
    if is_activation(view, node):
        return first
    if node.domain not in STANDARD or min(len(before), len(after)) < (3 if first else 2):
        return None
    if node.op_type in RESHAPES and product(before) == product(after):
        return first if (before[:2] == after[:2] if first else before[-1] == after[-1]) else None
    if node.op_type == "Transpose" and (rank := len(before)) >= 3:
        wanted = [0, *range(2, rank), 1] if first else [0, rank - 1, *range(1, rank - 1)]
        return not first if permutation(node, rank) == wanted else None
    return None


def _grow(view: View, layers: dict[str, Linear], run: Run) -> Run:
    layouts = run.channels_first
    waiting = {view.position[node.name] for node in view.readers(run.entry)}
    while waiting:
        node = view.nodes[min(waiting)]
        waiting.remove(min(waiting))
        first, result = layouts.get(node.input[0]) if node.input else None, node.output[0]
        if node.name in layers:
            first, result = (False if first is False else None), layers[node.name].result
        elif node.op_type in ARITHMETIC and node.domain in STANDARD:
            first = False if _is_pixelwise(view, node, run) else None
        elif first is not None:
            first = _layout_after(view, node, first)
        if first and any(layouts[t] and view.sizes[t][0] != view.sizes[result][0] for t in layouts):
            first = None
        if first is not None:
            layouts[result] = first
            run.nodes.append(node)
            waiting.update(view.position[reader.name] for reader in view.readers(result))
    return _trimmed(view, layers, run)


def _is_pixelwise(view: View, node: NodeProto, run: Run) -> bool:
    """Not with the entry itself, which ORT does not count as being in NCHWc."""
    result = node.output[0]
    return result in view.sizes and all(
        is_per_channel(view, name, result)
        or (
            name != run.entry
            and run.channels_first.get(name) is False
            and view.sizes[name] == view.sizes[result]
        )
        for name in node.input
    )


def _trimmed(view: View, layers: dict[str, Linear], run: Run) -> Run:
    """Without the nodes that lead neither to a layer nor from one to an image."""
    results = {layers[node.name].result for node in run.nodes if node.name in layers}
    later = set(results)
    for node in run.nodes:
        later.update(node.output if not later.isdisjoint(node.input) else ())
    needed: set[str] = set()
    kept: list[NodeProto] = []
    for node in reversed(run.nodes):
        result = node.output[0]
        fused = node.op_type in FUSED_ACTIVATIONS and node.input[0] in results
        to_image = result in later and run.channels_first.get(result)
        if node.name in layers or result in needed or to_image or fused:
            needed.update(node.input)
            kept.insert(0, node)
    tensors = [
        run.entry,
        *(layers[n.name].result if n.name in layers else n.output[0] for n in kept),
    ]
    return Run(run.entry, {tensor: run.channels_first[tensor] for tensor in tensors}, kept)


def _pixels(view: View, run: Run) -> list[Size]:
    """The batch, height and width that the whole run is computed in."""
    images = [view.sizes[tensor] for tensor, first in run.channels_first.items() if first]
    for batch, _, *lengths in sorted(images, key=lambda sizes: len(sizes) != 4):
        return [batch, *lengths] if len(lengths) == 2 else [batch, 1, product(lengths)]
    return [1, 1, product(view.sizes[run.entry][:-1])]


def _write(view: View, layers: dict[str, Linear], run: Run) -> Builder:
    builder = Builder(view, run.nodes[0])
    (batch, *area), sizes = _pixels(view, run), view.sizes[run.entry]
    if run.channels_first[run.entry]:
        image = builder.reshape(run.entry, [batch, sizes[1], *area])
    else:
        image = builder.transpose(builder.reshape(run.entry, [batch, *area, sizes[-1]]), 0, 3, 1, 2)
    # ORT keeps a gate's Mul in NCHWc only if it can trace both sides to one Conv.
    shared = sum(run.entry in node.input for node in run.nodes) > 1
    gated = any(node.op_type == "Mul" and view.fixed.isdisjoint(node.input) for node in run.nodes)
    if shared and gated and fills_blocks(view, image):
        image = scaled_by_conv(builder, image, 1)
    images, inside = {run.entry: image}, list(run.nodes)
    for node in run.nodes:
        builder.origin = node
        if layer := layers.get(node.name):
            weights = layer.weights(builder)
            images[layer.result] = pointwise_conv(builder, images[layer.source], *weights)
            inside += layer.after
        elif node.op_type in (*RESHAPES, "Transpose"):
            images[node.output[0]] = images[node.input[0]]
        else:
            inputs = [images.get(name) or _per_channel(builder, name) for name in node.input]
            images[node.output[0]] = builder.like(node, *inputs)[0]
    for tensor in leaving(view, inside):
        builder.origin, image, sizes = view.producer[tensor], images[tensor], view.sizes[tensor]
        image = image if run.channels_first[tensor] else builder.transpose(image, 0, 2, 3, 1)
        builder.replace(tensor, builder.reshape(image, sizes))
    if view.may_be_empty(run.entry):
        builder.assumption = "The layer always gets at least one row."
    return builder


def _per_channel(builder: Builder, constant: str) -> str:
    """A constant along the last axis as one along an image's channels."""
    if not builder.view.sizes.get(constant):
        return constant
    size = product(builder.view.sizes[constant])
    return builder.reshape(constant, [] if size == 1 else [size, 1, 1])


REWRITE = Rewrite("Linear layers as 1x1 Convs", find, frozenset({"nchwc"}))
