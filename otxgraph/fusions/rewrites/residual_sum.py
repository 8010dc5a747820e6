"""The Add before a LayerNormalization as Sum, which ORT does not fuse with it.

On some CPUs, SkipLayerNormalization takes three times as long as the two ops.
"""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import View

_NORMS = (["LayerNormalization"], ["ReduceMean", "Sub"])  # As one op, and spelled out.


def find(view: View) -> Iterator[Builder]:
    for add in view.of_type("Add"):
        result = add.output[0]
        alike = all(view.sizes.get(name) == view.sizes.get(result) for name in add.input)
        readers = [node.op_type for node in view.readers(result)]
        if view.is_float(result, 3) and alike and readers in _NORMS:
            builder = Builder(view, add)
            builder.replace(result, builder.op("Sum", *add.input))
            yield builder


REWRITE = Rewrite("Add kept apart from LayerNormalization", find)
