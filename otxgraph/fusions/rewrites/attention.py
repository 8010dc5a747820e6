"""Attention as the op of opset 23, with the Reshapes and Transposes around it."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.attention import attentions
from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import View

# ORT 1.32 gives zeros for a row that is masked whole with the lowest float, where a Softmax weighs
# all keys alike. Times this, that number is no longer the lowest, and others change by a rounding.
_JUST_UNDER_ONE = 1 - 2**-23


def find(view: View) -> Iterator[Builder]:
    for found in attentions(view):
        builder, operands = found.builder, (found.query, found.key, found.value)
        if found.key.repeats != found.value.repeats or found.scale < 0:
            continue
        inputs = [operand.merged(builder) for operand in operands]
        if found.bias:
            inputs.append(builder.op("Mul", found.bias, builder.floats(_JUST_UNDER_ONE)))
        if found.gives_nan:
            builder.assumption = "No query has all its keys masked. Its NaNs would become zeros."
        heads = {"q_num_heads": found.query.sizes[1], "kv_num_heads": found.key.sizes[1]}
        yield found.replace_with(builder.op("Attention", *inputs, scale=found.scale, **heads))


REWRITE = Rewrite("Attention as one op", find, opset=23)
