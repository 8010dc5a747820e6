"""An RMS norm as ORT's SimplifiedLayerNormalization, which it fuses only if spelled with Div."""

from collections.abc import Iterator

import numpy as np

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import as_vector, channel_operand
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.sizes import is_open
from otxgraph.fusions.rewrites.core.view import View
from otxgraph.model.protos import attribute
from otxgraph.model.scope import other


def find(view: View) -> Iterator[Builder]:
    for mean in view.of_type("ReduceMean"):
        source = _squared(view, mean.input[0])
        if not view.is_float(source) or not attribute(mean, "keepdims", 1):
            continue
        centring = view.made_by(source, "Sub")
        if centring and view.made_by(centring.input[1], "ReduceMean"):
            continue  # A LayerNormalization, which ORT fuses whole.
        sizes = view.sizes[source]
        if view.integers(mean, "axes") not in ([-1], [len(sizes) - 1]) or is_open(sizes[-1]):
            continue
        add = view.only_reader(mean.output[0], "Add")
        epsilon = view.number(other(add, mean.output[0])) if add else None
        result = _divided(view, source, add.output[0]) if add else ""
        if epsilon is None or view.sizes.get(result) != sizes:
            continue
        builder = Builder(view, mean)
        scaling = view.only_reader(result, "Mul")
        if scaling and (weight := channel_operand(view, scaling, result)):
            weight, result = as_vector(builder, weight, sizes[-1]), scaling.output[0]
        else:
            weight = builder.floats(np.ones(sizes[-1]))
        op = "SimplifiedLayerNormalization"
        builder.replace(result, builder.op(op, source, weight, axis=-1, epsilon=epsilon))
        yield builder


def _squared(view: View, tensor: str) -> str:
    """What it is the square of, or ""."""
    if node := view.feeding(tensor, "Pow"):
        return node.input[0] if view.number(node.input[1]) == 2 else ""
    node = view.feeding(tensor, "Mul")
    return node.input[0] if node and node.input[0] == node.input[1] else ""


def _divided(view: View, source: str, variance: str) -> str:
    """The tensor that is the source over the root of the variance, or ""."""
    node = view.only_reader(variance, "Sqrt", "Pow")
    if node and node.op_type == "Sqrt":
        root, node = node.output[0], view.only_reader(node.output[0], "Reciprocal", "Div")
        if node and list(node.input) == [source, root]:
            return node.output[0]
        if node and node.op_type == "Div" and view.number(node.input[0]) != 1:
            return ""
    elif node and view.number(node.input[1]) != -0.5:
        return ""
    product = view.only_reader(node.output[0], "Mul") if node else None
    return product.output[0] if product and source in product.input else ""


REWRITE = Rewrite("RMS norm as one op", find)
