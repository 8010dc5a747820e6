"""MatMul and Add as one Gemm, which ORT makes only of matrices or of fixed sizes."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.linear import linears
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.sizes import is_open, product
from otxgraph.fusions.rewrites.core.view import View


def find(view: View) -> Iterator[Builder]:
    for layer in linears(view):
        *rows, _ = view.sizes[layer.source]
        if layer.has_bias and len(rows) > 1 and any(map(is_open, rows)):
            builder = Builder(view, layer.node)
            flat = builder.reshape(layer.source, [product(rows), layer.inputs])
            result = builder.op("Gemm", flat, *layer.weights(builder))
            # Inside the Reshapes, ORT fuses it with the Gemm.
            relu = view.only_reader(layer.result, "Relu")
            result = builder.like(relu, result)[0] if relu else result
            old = relu.output[0] if relu else layer.result
            builder.replace(old, builder.reshape(result, [*rows, layer.outputs]))
            yield builder


REWRITE = Rewrite("MatMul and Add as Gemm", find)
