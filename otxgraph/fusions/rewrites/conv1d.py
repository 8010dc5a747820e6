"""1-D Convs as 2-D Convs of height 1, which ORT can run in NCHWc.

A site is a run of them with the ops between, which stay 4-D so that ORT can keep the layout.
"""

from collections.abc import Iterator

import networkx as nx
import numpy as np
from onnx import NodeProto

from otxgraph.fusions.rewrites import conv_transpose
from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.nchwc import fills_blocks, scaled_by_conv
from otxgraph.fusions.rewrites.core.runs import ARITHMETIC, is_activation, leaving
from otxgraph.fusions.rewrites.core.view import STANDARD, View
from otxgraph.model.protos import attribute

_CONVS = ("Conv", "ConvTranspose")


def find(view: View) -> Iterator[Builder]:
    if not any(view.is_float(node.input[0], 3) for node in view.of_type(*_CONVS)):
        return
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(i for i, node in enumerate(view.nodes) if _fits(view, node))
    graph.add_edges_from(
        [(view.place(t), i) for i in graph for t in view.reads[i] if view.place(t) in graph]
    )
    # Keep what lies between two Convs, and what ORT can fuse into one.
    after, before = set[int](), set[int]()
    for reached, neighbours, order in ((after, graph.pred, 1), (before, graph.succ, -1)):
        for i in sorted(graph)[::order]:
            if view.nodes[i].op_type in _CONVS or not reached.isdisjoint(neighbours[i]):
                reached.add(i)
    fused = {i for i in graph for j in graph.pred[i] if view.nodes[j].op_type == "Conv"}
    runs = nx.weakly_connected_components(graph.subgraph(after & before | fused))
    for run in sorted(map(sorted, runs)):
        yield _write(view, [view.nodes[i] for i in run])


def _fits(view: View, node: NodeProto) -> bool:
    if not view.is_float(node.output[0], 3) or node.output[0] in view.fixed:
        return False
    if is_activation(view, node):
        return True
    op = node.op_type if node.domain in STANDARD else ""
    if op in ("Conv", "BatchNormalization"):
        return len(node.output) == 1 and view.fixed.issuperset(filter(None, node.input[1:]))
    if op == "ConvTranspose":
        return conv_transpose.fits(view, node)
    if op == "Slice":
        return view.integers(node, "axes", 3) == [1]
    if op in ("Concat", "Split"):
        return bool(attribute(node, "axis") == 1)
    if op == "Pad":
        return view.integers(node, "pads") is not None and not any(node.input[3:])
    return op in ARITHMETIC and all(name in view.sizes for name in node.input)


def _write(view: View, nodes: list[NodeProto]) -> Builder:
    builder = Builder(view, nodes[0])
    images: dict[str, str] = {}
    blocked: set[str] = set()  # The tensors that ORT will hold in NCHWc.

    def image(tensor: str) -> str:
        if tensor in images or len(view.sizes[tensor]) < 2:
            return images.get(tensor, tensor)
        return builder.along("Unsqueeze", tensor, len(view.sizes[tensor]) - 1)

    for node in nodes:
        builder.origin, op, source, result = node, node.op_type, node.input[0], node.output[0]
        stays = blocked.issuperset(name for name in node.input if name not in view.fixed)
        if op == "ConvTranspose":
            results = [conv_transpose.write(builder, node, image(source))]
            if stays := bool(view.consumers(result, "Add")) and fills_blocks(view, result):
                results = [scaled_by_conv(builder, results[0], 1)]
        elif op == "Conv":
            results, stays = _conv(builder, node, image(source), image(node.input[1])), True
        elif op == "Pad":
            pads = np.insert(view.values[node.input[1]].reshape(2, 3), 2, 0, axis=1).ravel()
            inputs = [image(source), builder.constant(pads), *node.input[2:]]
            results, stays = builder.like(node, *inputs), False
        elif stays and op == "Div" and view.number(node.input[1]) and fills_blocks(view, result):
            results = [
                scaled_by_conv(builder, image(source), 1 / (view.number(node.input[1]) or 1))
            ]
        elif op in (*ARITHMETIC, "Concat"):
            results = builder.like(node, *map(image, node.input))
            stays = op in ("Add", "Mul", "Concat") and blocked.issuperset(node.input)
        else:
            operand, stays = image(source), stays and op not in ("Slice", "Split")
            follows_conv = view.feeding(source, "Conv", "Div")
            if stays and op == "LeakyRelu" and not follows_conv and fills_blocks(view, result):
                operand = scaled_by_conv(builder, operand, 1)
            results = builder.like(node, operand, *node.input[1:])
        images.update(zip(node.output, results, strict=True))
        blocked.update(node.output if stays else ())
    for tensor in leaving(view, nodes):
        builder.origin = view.producer[tensor]
        builder.replace(tensor, builder.along("Squeeze", images[tensor], 2))
    return builder


def _conv(builder: Builder, node: NodeProto, image: str, weight: str) -> list[str]:
    changes = {
        name: [1, *values]
        for name in ("kernel_shape", "strides", "dilations")
        if (values := attribute(node, name))
    }
    if pads := attribute(node, "pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    return builder.like(node, image, weight, *filter(None, node.input[2:]), **changes)


REWRITE = Rewrite("1-D Convs as 2-D Convs", find, frozenset({"nchwc"}))
