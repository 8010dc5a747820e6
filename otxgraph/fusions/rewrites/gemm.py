"""MatMul and Add as Gemm."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.builder import Builder
from otxgraph.fusions.rewrites.match import Found, Rewrite
from otxgraph.fusions.rewrites.view import View
from otxgraph.model.scope import other


def find(view: View) -> Iterator[Found]:
    for product in view.of_type("MatMul"):
        x, weight = product.input
        for add in view.consumers(product.output[0], "Add")[:1]:
            bias, shape = other(add, product.output[0]), view.shape(weight)
            if view.is_constant(weight) and len(shape) == 2 and view.shape(bias) == shape[1:]:

                def write(b: Builder, x=x, weight=weight, bias=bias, shape=shape) -> None:
                    rows = b.op("Gemm", b.op("Reshape", x, b.constant([-1, shape[0]])), weight, bias)
                    lead = b.op("Slice", b.op("Shape", x), b.constant([0]), b.constant([-1]))
                    sizes = b.op("Concat", lead, b.constant([shape[1]]), axis=0)
                    b.replace_with(b.op("Reshape", rows, sizes))

                yield Found([product.name, add.name], write)


REWRITE = Rewrite("Linear layer as Gemm", find)
