"""A chain of Reshapes and Transposes as one Transpose.

Beside a Conv it is made the 4-D one, which ORT merges into the reordering to or from NCHWc.
"""

from collections.abc import Iterator
from itertools import permutations

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.sizes import product
from otxgraph.fusions.rewrites.core.strides import MOVES, Strides, moves_before, through
from otxgraph.fusions.rewrites.core.view import View

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_HIGHEST_RANK = 5


def find(view: View) -> Iterator[Builder]:
    for node in view.of_type(*MOVES):
        result = node.output[0]
        if view.only_reader(result, *MOVES) or result in view.fixed:
            continue
        *_, (source, earlier) = moves_before(view, node.input[0])
        chain = [*earlier, node]
        transposes = [each for each in chain if each.op_type == "Transpose"]
        strides = through(view, source, chain) if transposes and earlier else None
        if strides is None or product(view.sizes[source]) != product(view.sizes[result]):
            continue
        before, after = view.sizes[source], view.sizes[result]
        builder = Builder(view, transposes[0])
        is_image = len(before) == 4 and view.made_by(source, "Conv")
        if strides.order == Strides.of(before).order:
            builder.replace(result, builder.reshape(source, after))
        elif is_image and strides.order == Strides.of(before).transpose(*_TO_LAST).order:
            if len(transposes) > 1 or transposes[0] != chain[0]:
                builder.replace(
                    result, builder.reshape(builder.transpose(source, *_TO_LAST), after)
                )
        elif len(after) == 4 and view.consumers(result, "Conv"):
            pixels = [after[axis] for axis in _TO_LAST]
            moved = strides == Strides.of(pixels).transpose(*_TO_FIRST)
            if moved and (len(transposes) > 1 or transposes[0] != node):
                builder.replace(
                    result, builder.transpose(builder.reshape(source, pixels), *_TO_FIRST)
                )
        elif len(transposes) > 1 and len(after) <= _HIGHEST_RANK:
            for order in permutations(range(len(after))):
                sizes = [after[order.index(axis)] for axis in range(len(after))]
                if strides == Strides.of(sizes).transpose(*order):
                    builder.replace(
                        result, builder.transpose(builder.reshape(source, sizes), *order)
                    )
                    break
        if builder.replaced:
            yield builder


REWRITE = Rewrite("Reshapes and Transposes as one Transpose", find)
