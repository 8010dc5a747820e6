"""Linear layers that read one tensor, as queries, keys and values do, as one layer and a Split."""

from collections.abc import Iterator

import numpy as np

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import Linear, linears
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import View


def find(view: View) -> Iterator[Builder]:
    by_source: dict[str, list[Linear]] = {}
    for layer in linears(view):
        by_source.setdefault(layer.source, []).append(layer)
    for source, layers in by_source.items():
        if len(layers) < 2:
            continue
        builder = Builder(view, layers[0].node)
        matrices, biases = zip(*(layer.weights(builder) for layer in layers), strict=True)
        filled = [
            bias or builder.floats(np.zeros(layer.outputs))
            for layer, bias in zip(layers, biases, strict=True)
        ]
        bias = builder.op("Concat", *filled, axis=0) if any(biases) else ""
        packed = layers[0].write(builder, source, builder.op("Concat", *matrices, axis=1), bias)
        parts = builder.split(packed, -1, [layer.outputs for layer in layers])
        for layer, part in zip(layers, parts, strict=True):
            builder.replace(layer.result, part)
        yield builder


REWRITE = Rewrite("Linear layers of one input packed into one", find)
