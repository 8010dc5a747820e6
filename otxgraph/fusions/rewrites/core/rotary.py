"""Finding x * cos + rotate_half(x) * sin, and writing it as ORT's RotaryEmbedding."""

from dataclasses import dataclass, replace
from itertools import permutations

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.heads import Heads, are_fixed, heads_of
from otxgraph.fusions.rewrites.core.sizes import product
from otxgraph.fusions.rewrites.core.strides import RESHAPES, permutation
from otxgraph.fusions.rewrites.core.view import ORT_DOMAIN, View
from otxgraph.fusions.rewrites.core.weights import read
from otxgraph.model.protos import attribute, literal
from otxgraph.model.scope import other

_LARGEST_TABLE = 1 << 24  # Elements of a stored table that are read to compare its halves.


@dataclass(frozen=True)
class Rotary:
    """``source`` is batch, heads, tokens, width. ``nodes`` are those that read it."""

    source: str
    cos: str
    sin: str
    nodes: tuple[NodeProto, ...]

    def write(self, builder: Builder, operand: str) -> str:
        """Rotate the source, or the same with its heads merged."""
        view = builder.view
        batch, heads, tokens, width = view.sizes[self.source]
        # One row for each token, which the op takes as a table of positions.
        rows = product(view.sizes[self.cos][:-1])
        tables = [
            builder.reshape(builder.slice(table, -1, 0, width // 2), [rows, width // 2])
            for table in (self.cos, self.sin)
        ]
        positions = builder.constant([0])  # A single number is the first position of every row.
        if rows != tokens:
            count = builder.along("Squeeze", builder.shape([rows]), 0)
            positions = builder.op("Range", builder.constant(0), count, builder.constant(1))
            positions = builder.reshape(positions, [batch, tokens])
        return builder.op(
            "RotaryEmbedding",
            *(operand, positions, *tables),
            num_heads=heads,
            rotary_embedding_dim=width,
            domain=ORT_DOMAIN,
        )


def rotary_at(view: View, tensor: str) -> Rotary | None:
    add = view.made_by(tensor, "Add")
    terms = [view.feeding(name, "Mul") for name in add.input] if add else [None, None]
    for plain, turned in permutations(terms):
        for name in turned.input if plain and turned else ():
            if plain and turned and (halves := _halves(view, name)):
                source = halves[0].input[0]
                if source in plain.input and view.sizes[source] == view.sizes.get(tensor):
                    cos, sin = other(plain, source), other(turned, name)
                    found = Rotary(source, cos, sin, (plain, *halves))
                    return found if _tables_fit(view, found) else None
    return None


def _halves(view: View, tensor: str) -> list[NodeProto]:
    """The nodes that cut x in two, if the tensor is Concat(-second half, first half)."""
    concat = view.feeding(tensor, "Concat")
    if not (concat and view.is_float(tensor, 4) and len(concat.input) == 2):
        return []
    negation, width = view.feeding(concat.input[0], "Neg"), view.sizes[tensor][3]
    if not (negation and attribute(concat, "axis") % 4 == 3 and are_fixed(width)):
        return []
    names = [concat.input[1], negation.input[0]]
    cuts = [cut for name in names if (cut := view.feeding(name, "Slice", "Split"))]
    half = (*view.sizes[tensor][:3], width / 2)
    if len(cuts) != 2 or any(view.sizes.get(name) != half for name in names):
        return []
    if cuts[0].input[0] != cuts[1].input[0] or view.sizes[cuts[0].input[0]] != view.sizes[tensor]:
        return []
    if cuts[0].op_type == "Split":
        return cuts[:1] if list(cuts[0].output) == names else []
    starts = [view.integers(cut, "starts", 1) for cut in cuts]
    forward = all(not any(cut.input[4:]) or view.number(cut.input[4]) == 1 for cut in cuts)
    return cuts if forward and starts in ([[0], [width // 2]], [[0], [-width // 2]]) else []


def _tables_fit(view: View, rotary: Rotary) -> bool:
    batch, heads, tokens, width = view.sizes[rotary.source]
    sizes = view.sizes.get(rotary.cos, ())
    padded = (1,) * (4 - len(sizes)) + sizes
    return (
        padded in ((1, 1, tokens, width), (batch, 1, tokens, width))
        and sizes == view.sizes.get(rotary.sin)
        and are_fixed(heads)
        and all(_halves_are_equal(view, table) for table in (rotary.cos, rotary.sin))
    )


def _halves_are_equal(view: View, table: str) -> bool:
    """Along the last axis. The op reads only the first."""
    node, sizes = view.producer.get(table), view.sizes.get(table)
    if not sizes:
        return False
    stored = literal(node) if node else view.stored.get(table)
    if stored is not None and table in view.fixed and product(sizes) <= _LARGEST_TABLE:
        values = read(stored, view.folder)
        return bool((values[..., : sizes[-1] // 2] == values[..., sizes[-1] // 2 :]).all())
    if node is None or not node.input or view.made_by(table, node.op_type) is None:
        return False
    source, op = node.input[0], node.op_type
    if op == "Concat":
        return list(node.input) == [source] * 2 and attribute(node, "axis") in (-1, len(sizes) - 1)
    keeps_rows = (
        op in ("Cos", "Sin", "Cast", "Slice", "Expand", *RESHAPES)
        or (op == "Mul" and view.number(node.input[1]) is not None)
        or (op == "Gather" and attribute(node, "axis", 0) == 0 and len(view.sizes[source]) > 1)
        or (op == "Transpose" and permutation(node, len(sizes))[-1] == len(sizes) - 1)
    )
    same_width = view.sizes.get(source, ())[-1:] == sizes[-1:]
    return keeps_rows and same_width and _halves_are_equal(view, source)


def rotated_early(builder: Builder, operand: Heads) -> Heads:
    """An operand of attention that is rotated, with that done before it is split into heads."""
    view = builder.view
    rotary = rotary_at(view, operand.source) if view.only_reader(operand.source) else None
    if not rotary or view.sizes[rotary.source] != operand.sizes:
        return operand
    if operand.tokens_first and operand.sizes[1] > 1:
        return operand
    split = view.made_by(rotary.source, "Transpose")
    if not split or len(view.readers(rotary.source)) != len(rotary.nodes):
        return operand
    if permutation(split, 4) != [0, 2, 1, 3] or rotary.source in view.outputs:
        return operand
    batch, heads, tokens, width = operand.sizes
    # As one head of this length, every Reshape before the Transpose is passed.
    whole = heads_of(view, split.input[0], (1, 1, product([batch, tokens]), heads * width))
    if not whole or not view.only_reader(split.input[0]):
        return operand
    merged = builder.reshape(whole.source, [batch, tokens, heads * width])
    scale = operand.scale * whole.scale
    return replace(operand, source=rotary.write(builder, merged), tokens_first=True, scale=scale)
