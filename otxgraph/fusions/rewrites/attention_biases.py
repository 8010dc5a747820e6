"""The biases of attention's keys and values, taken out.

The keys' bias adds the same to all scores of a query, which the Softmax ignores. The values' bias
comes through as it is, since the probabilities add up to 1, and joins that of the layer after.
"""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import Linear, linear_at, linears
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import ORT_DOMAIN, View
from otxgraph.model.protos import attribute


def find(view: View) -> Iterator[Builder]:
    biased = {layer.result: layer for layer in linears(view) if layer.has_bias}
    for node in filter(_is_plain_attention, view.nodes):
        key, value = (biased.get(name) if _serves(view, name) else None for name in node.input[1:3])
        reader = view.only_reader(node.output[0])
        after = linear_at(view, reader) if reader and value else None
        # The standard op gives 0, and not the bias, for a query whose keys are all masked.
        sums_to_one = node.domain == ORT_DOMAIN or not any(node.input[3:])
        builder, inputs = Builder(view, node), list(node.input)
        if key:
            inputs[1], _ = _without_bias(builder, key)
        if value and after and after.inputs == value.outputs and sums_to_one:
            inputs[2], moved = _without_bias(builder, value)
            matrix, bias = after.weights(builder)
            moved = builder.op("MatMul", moved, matrix)
            bias = builder.op("Add", bias, moved) if bias else moved
            mixed = builder.like(node, *inputs)[0]
            builder.replace(after.result, after.write(builder, mixed, matrix, bias))
        elif key:
            builder.replace(node.output[0], builder.like(node, *inputs)[0])
        if builder.replaced:
            yield builder


def _serves(view: View, tensor: str) -> bool:
    """Whether it is read once, and by nothing else."""
    uses = [name for node in view.readers(tensor) for name in node.input]
    return uses.count(tensor) == 1 and len(view.readers(tensor)) == 1 and tensor not in view.outputs


def _is_plain_attention(node: NodeProto) -> bool:
    """One op that has no cache of keys and values, and does not cap its scores."""
    if node.op_type == "MultiHeadAttention" and node.domain == ORT_DOMAIN:
        past = node.input[6:]
    elif node.op_type == "Attention" and node.domain != ORT_DOMAIN:
        past = node.input[4:]
    else:
        return False
    plain = not any(past) and not any(node.output[1:]) and not attribute(node, "softcap")
    return plain and len(node.input) >= 3


def _without_bias(builder: Builder, layer: Linear) -> tuple[str, str]:
    matrix, bias = layer.weights(builder)
    return layer.write(builder, layer.source, matrix, ""), bias


REWRITE = Rewrite("Biases of keys and values folded", find)
