"""Constant scales before and after a linear layer, folded into its weights."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import as_vector, channel_operand, linears
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import View


def find(view: View) -> Iterator[Builder]:
    for layer in linears(view):
        source, before = layer.source, view.feeding(layer.source, "Mul", "Div")
        scale = ""
        for name in before.input if before else ():
            if before and name not in view.fixed and (scale := channel_operand(view, before, name)):
                source = name
                break
        if not scale and all(node.op_type == "Add" for node in layer.after):
            continue
        builder = Builder(view, layer.node)
        matrix, bias = layer.weights(builder)
        if before and scale:
            column = builder.reshape(as_vector(builder, scale, layer.inputs), [layer.inputs, 1])
            matrix = builder.op(before.op_type, matrix, column)
        builder.replace(layer.result, layer.write(builder, source, matrix, bias))
        yield builder


REWRITE = Rewrite("Scales folded into a linear layer", find)
