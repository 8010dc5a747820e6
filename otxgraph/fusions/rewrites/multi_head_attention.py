"""Attention as ORT's MultiHeadAttention, with the Reshapes and Transposes around it."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.attention import attentions
from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import ORT_DOMAIN, View


def find(view: View) -> Iterator[Builder]:
    for found in attentions(view):
        builder, key, value = found.builder, found.key, found.value
        # Keys and values may stay split, but only both, and only if they have one width.
        split = not (key.tokens_first or value.tokens_first) and key.sizes[3] == value.sizes[3]
        merged = builder.op(
            "MultiHeadAttention",
            found.query.merged(builder),
            key.repeated(builder, split),
            value.repeated(builder, split),
            *(["", "", found.bias] if found.bias else []),
            num_heads=found.query.sizes[1],
            scale=found.scale,
            domain=ORT_DOMAIN,
        )
        yield found.replace_with(merged)


REWRITE = Rewrite("Attention as MultiHeadAttention", find)
