"""Attention's operands: how a model splits them into heads, and merges the result again."""

from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.sizes import Size, Sizes, is_open, product, quotient
from otxgraph.fusions.rewrites.core.strides import MOVES, Strides, moves_after, through
from otxgraph.fusions.rewrites.core.view import View


@dataclass(frozen=True)
class Heads:
    """An operand of attention, as far back as it is only moved and scaled.

    Attributes:
        sizes: Batch, heads, tokens and width, as the source holds them.
        tokens_first: Whether the source has the heads of one token together, as a layer gives them.
        repeats: How many heads of the query share each one.
        scale: What the operand is multiplied by on the way.
    """

    source: str
    sizes: Sizes
    tokens_first: bool
    repeats: int = 1
    scale: float = 1.0

    def merged(self, builder: Builder) -> str:
        """As batch, tokens, heads x width."""
        batch, heads, tokens, width = self.sizes
        tensor = self.source
        if not self.tokens_first:
            tensor = builder.transpose(builder.reshape(tensor, self.sizes), 0, 2, 1, 3)
        return builder.reshape(tensor, [batch, tokens, heads * width])

    def repeated(self, builder: Builder, split: bool = False) -> str:
        """With a head for each of the query's: merged, or split as batch, heads, tokens, width."""
        batch, heads, tokens, width = self.sizes
        tensor = builder.reshape(self.source, self.sizes) if split else self.merged(builder)
        if self.repeats == 1:
            return tensor
        indices = builder.constant(np.arange(heads).repeat(self.repeats))
        if split:
            return builder.op("Gather", tensor, indices, axis=1)
        by_head = builder.reshape(tensor, [batch, tokens, heads, width])
        repeated = builder.op("Gather", by_head, indices, axis=2)
        return builder.reshape(repeated, [batch, tokens, heads * self.repeats * width])


def scaling(view: View, tensor: str) -> tuple[NodeProto, str, float] | None:
    """The node that makes a tensor by scaling another with a number, that other, and the factor."""
    node = view.feeding(tensor, "Mul", "Div")
    for slot in (1, 0) if node and node.op_type == "Mul" else (1,):
        if node and (number := view.number(node.input[slot])):
            source = node.input[1 - slot]
            if view.sizes.get(source) == view.sizes.get(tensor):
                return node, source, number if node.op_type == "Mul" else 1 / number
    return None


def trail(view: View, tensor: str) -> list[tuple[str, list[NodeProto], float]]:
    """The tensor, then each that it is moved and scaled from, with the moves and the factor."""
    found = [(tensor, list[NodeProto](), 1.0)]
    while True:
        tensor, chain, scale = found[-1]
        if node := view.feeding(tensor, *MOVES):
            found.append((node.input[0], [node, *chain], scale))
        elif scaled := scaling(view, tensor):
            found.append((scaled[1], chain, scale * scaled[2]))
        else:
            return found


def heads_of(view: View, tensor: str, sizes: Sizes, transposed: bool = False) -> Heads | None:
    """Where an operand of these sizes comes from. ``transposed`` if width precedes tokens in it."""
    batch, heads, tokens, width = sizes
    for source, chain, scale in reversed(trail(view, tensor)):
        actual = through(view, source, chain)
        own = actual and quotient(product(view.sizes[source]), product([batch, tokens, width]))
        if not own or is_open(own) or heads % own:
            continue
        for tokens_first in (True, False):
            if tokens_first:
                wanted = Strides.of([batch, tokens, own, 1, width]).transpose(0, 2, 3, 1, 4)
            else:
                wanted = Strides.of([batch, own, 1, tokens, width])
            wanted = wanted.expand((batch, own, heads // own, tokens, width))
            wanted = wanted.transpose(0, 1, 2, 4, 3) if transposed else wanted
            if actual and wanted.order == actual.order:
                return Heads(source, (batch, own, tokens, width), tokens_first, heads // own, scale)
    return None


def split_heads(builder: Builder, merged: str, sizes: Sizes) -> str:
    """From batch, tokens, heads x width."""
    batch, heads, tokens, width = sizes
    return builder.transpose(builder.reshape(merged, [batch, tokens, heads, width]), 0, 2, 1, 3)


def replace_split(builder: Builder, old: str, merged: str, sizes: Sizes) -> None:
    """Replace a tensor that is split into heads, or better the one into which it is merged."""
    view = builder.view
    wanted = Strides.of(sizes).transpose(0, 2, 1, 3).order
    for tensor, chain in reversed(list(moves_after(view, old))):
        if (strides := through(view, old, chain)) and strides.order == wanted:
            builder.replace(tensor, builder.reshape(merged, view.sizes[tensor]))
            return
    builder.replace(old, builder.reshape(split_heads(builder, merged, sizes), view.sizes[old]))


def are_fixed(*sizes: Size) -> bool:
    return not any(map(is_open, sizes))
