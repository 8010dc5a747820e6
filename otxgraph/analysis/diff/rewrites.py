"""The places where two neighbouring levels differ, and who changed them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from otxgraph.analysis.diff.fates import WIDENED, Links, link
from otxgraph.analysis.diff.matching import Matching
from otxgraph.analysis.diff.regions import Cut, Region
from otxgraph.capture.pair import AFTER
from otxgraph.capture.records import Level
from otxgraph.model.graph import Node, Place, collector_paused
from otxgraph.model.ops import GLUE, MEMCPY, QDQ
from otxgraph.model.places import place_around, place_of

Evidence = Literal[
    "values", "weights", "tensor names", "node names", "neighbours", "topology", "likeness", ""
]

# What ORT inserts on loading, whatever the level.
_INSERTED_BY = {"Cast": "CastFloat16Transformer"} | dict.fromkeys(MEMCPY, "MemcpyTransformer")


@dataclass(frozen=True)
class Rewrite:
    """One place changed between two neighbouring levels.

    Attributes:
        level: The level that made the change.
        kind: A short label, the same for every repeat of the change.
        optimizers: Those that acted on it, in order. Empty if that could not be established.
        before: Its nodes at the previous level.
        after: Its nodes at ``level``.
        shared: Nodes whose work it took in, but that still run or count in another rewrite.
        evidence: What ties its two sides together.
        certain: False if that is likeness only, or if a node could not be accounted for.
        links: The fate of each node before and the origins of each node after.
    """

    level: str
    kind: str
    optimizers: tuple[str, ...]
    before: tuple[Node, ...]
    after: tuple[Node, ...]
    shared: tuple[Node, ...] = ()
    evidence: Evidence = ""
    certain: bool = True
    links: Links = field(default_factory=Links, repr=False)

    @property
    def scope(self) -> str:
        """The module that most of its nodes came from. Between two models, its products do."""
        nodes = self.before or self.after
        place = (place_around(nodes) or place_of(nodes)) if self.level == AFTER else Place()
        return place.scope or main_scope(node.scope for node in nodes)


class Step:
    """Everything that differs from the distinct level named ``source`` to the next, ``level``."""

    def __init__(
        self, source: str, level: Level, matching: Matching, rewrites: list[Rewrite] | None = None
    ) -> None:
        self.source, self.target = source, level.name
        self.level, self.matching = level, matching
        self.rewrites = find_rewrites(matching, level) if rewrites is None else rewrites


def main_scope(scopes: Iterable[str]) -> str:
    """The most frequent that is not empty, and of those the first by name."""
    counts = Counter(filter(None, scopes))
    return min(counts, key=lambda scope: (-counts[scope], scope), default="")


@collector_paused()
def find_rewrites(matching: Matching, level: Level) -> list[Rewrite]:
    """Split the changed nodes into rewrites. Each is in exactly one."""
    if matching.identical:
        return []
    rank = {name: i for i, name in enumerate(n for step in level.rungs for n in step.optimizers)}
    cut = Cut(matching, level.changed_by)
    rewrites = []
    for region in cut.regions:
        links = link(cut, region)
        acted = [name for node in region.before for name in level.changed_by.get(node.name, ())]
        acted = acted or [name for n in region.after for name in level.added_by.get(n.name, ())]
        acted = _loaded_by(region, links) if matching.loading else acted
        own = {node.name for node in region.before}
        shared = {n.name: n for piece in region.pieces for n in piece.old if n.name not in own}
        evidence = _evidence(cut, region)
        rewrites.append(
            Rewrite(
                level.name,
                _kind(cut, region, links),
                tuple(sorted(set(acted), key=lambda name: (rank.get(name, math.inf), name))),
                tuple(region.before),
                tuple(region.after),
                tuple(shared.values()),
                evidence,
                links.certain and evidence != "likeness",
                links,
            )
        )
    return rewrites


def _loaded_by(region: Region, links: Links) -> list[str]:
    acted = [_INSERTED_BY.get(n.op, "") for n in region.after if n.name in links.inserted]
    if WIDENED in links.fates.values():
        acted.append(_INSERTED_BY["Cast"])
    if not region.before and all(node.op == "DequantizeLinear" for node in region.after):
        acted.append("EnsureUniqueDQForNodeUnit")
    if not region.after and any(node.op == "Cast" for node in region.before):
        acted.append("RemoveDuplicateCastTransformer")
    return [name for name in acted if name]


def _evidence(cut: Cut, region: Region) -> Evidence:
    matching = cut.matching
    nodes = region.after or region.before
    if matching.inferred and any(
        tensor in matching.inferred for node in nodes for tensor in (*node.reads, *node.writes)
    ):
        return "likeness"
    if matching.paired is not None:
        return "topology"
    if not region.after or not region.before:
        return "neighbours"
    named = all(
        any(tensor in matching.before.tensors for node in piece.new for tensor in node.writes)
        for piece in region.pieces
        if piece.old
    )
    return "tensor names" if named else "node names"


def _kind(cut: Cut, region: Region, links: Links) -> str:
    before, after = region.before, region.after
    fates = {fate.kind for fate in links.fates.values()}
    if not after:
        ops = {node.op for node in before}
        constant = all(node.name in cut.dropped.constant for node in before)
        if ("folded" in fates and constant) or (fates == {"folded"} and "Shape" not in ops):
            return "folded constants"
        if len(ops) == 1:
            return f"removed {ops.pop()}"
        if "Shape" in ops:
            return "removed shape work"
        return "removed duplicates" if fates == {"merged"} else "removed nodes"
    if not links.certain:
        return "unresolved nodes"
    if region.pushed:
        return "pushed Transpose"
    if "inlined" in fates:
        return f"inlined {_join(node.op for node in before)}"
    main = [node for node in after if node.op not in GLUE]
    main = main or [node for node in after if node.name not in links.inserted] or after
    layouts = cut.parts.layouts
    made = _join(
        f"{layouts[n.name]} {n.op.removeprefix('Nhwc')}" if n.name in layouts else n.op
        for n in main
    )
    if not before or all(n.name in links.inserted and n.op in QDQ for n in main):
        return f"inserted {made}"
    if WIDENED in links.fates.values():
        return f"float32 {made}"
    if not {(n.domain, n.op) for n in main} <= {(n.domain, n.op) for n in before}:
        return made
    gone = {node.op for node in before} - {node.op for node in after}
    if gone == QDQ:
        return f"quantized {made}"
    if gone:
        return f"{_join(gone)} into {made}"
    return made if "converted" in fates else f"changed {made}"


def _join(ops: Iterable[str]) -> str:
    names = sorted(set(ops))
    return "+".join(names) if len(names) <= 3 else "several ops"
