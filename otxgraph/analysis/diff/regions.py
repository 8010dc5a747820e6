"""Cutting the changed nodes of two graphs into the smallest places that changed together.

New nodes joined by tensors that the old graph lacks are a *piece*. Walking up the old graph from
a piece's outputs to its inputs gives the nodes that it replaced.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from otxgraph.analysis.diff import values
from otxgraph.analysis.diff.counterparts import Counterparts
from otxgraph.analysis.diff.dropped import Dropped
from otxgraph.analysis.diff.matching import Matching
from otxgraph.common.groups import connected
from otxgraph.model.graph import Node
from otxgraph.model.ops import CARRIERS, PRECISION_CAST

_SHARED_DEPTH = 3
_ABSORB_TRANSPOSES = frozenset({"Transpose", "Gemm", "FusedMatMul"})


@dataclass(eq=False)
class Piece:
    """New nodes and the old ones whose work they do, some of which others may do too.

    Attributes:
        host: For a piece that replaces nothing, the neighbour that needed it.
    """

    new: list[Node]
    old: list[Node] = field(default_factory=list)
    host: "Piece | None" = None


@dataclass
class Region:
    """One rewrite's nodes. ``pushed`` says that Transposes went through it."""

    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    pushed: bool = False


class Cut:
    """Every changed node of a matching, in exactly one of ``regions``."""

    def __init__(self, matching: Matching, changed_by: Mapping[str, Sequence[str]]) -> None:
        self.matching, self._changed_by = matching, changed_by
        self._before, self._after = matching.before, matching.after
        self._removed = {node.name: node for node in matching.removed}
        self.parts = Counterparts(matching)
        self.dropped = Dropped(matching, self.parts, changed_by)
        self._pieces = self._find_pieces()
        self._piece_of = {node.name: piece for piece in self._pieces for node in piece.new}
        self._owner: dict[str, Piece] = {}
        # What belongs in one region. A piece is known by itself, and an old node by its name.
        self._links: list[Sequence[Piece | str]] = []
        for piece in self._pieces:
            self._trace(piece)
        self._links += self._owner.items()
        self._find_hosts()
        self._join_dropped()
        self.regions = self._collect(self._join_pushes())

    def _find_pieces(self) -> list[Piece]:
        added, links = self.matching.added, []
        new = {node.name: node for node in added}
        named = {n.name for n in added if any(self.parts.old(tensor) for tensor in n.writes)}
        for node in added:
            for tensor in node.writes:
                if self.parts.old(tensor):
                    continue
                consumers = [c.name for c in self._after.consumers.get(tensor, ()) if c.name in new]
                # A by-product, such as the mask that every Attention reads, joins nothing.
                if not (named.issuperset(consumers) and (len(consumers) > 1 or node.name in named)):
                    links.append([node.name, *consumers])
            if node.parent in new and node.parent not in self.parts.twins:
                links.append([node.parent, node.name])
        return [Piece([new[name] for name in names]) for names in connected(new, links)]

    def _trace(self, piece: Piece) -> None:
        parts, dropped, producer = self.parts, self.dropped, self._before.producer
        written = {tensor for node in piece.new for tensor in node.writes}
        reads = {parts.old(t) for node in piece.new for t in node.reads if t not in written}
        twins = [parts.twins[node.name] for node in piece.new if node.name in parts.twins]
        outputs = [parts.old(tensor) for node in piece.new for tensor in node.writes]
        starts = [tensor for tensor in outputs if tensor and tensor not in reads]
        found = {twin.name: twin for twin in twins}
        seen = set(starts)
        pending = [*starts, *(t for twin in twins for t in twin.inputs if t and t not in seen)]
        own, edge = set(starts), []
        while pending:
            tensor = pending.pop()
            node = producer.get(tensor)
            if node and node.name in found:
                continue
            ends = tensor not in own and parts.survives(tensor)
            if ends or node is None or node.name not in self._removed or parts.is_twin(node):
                edge.append(tensor)
                continue
            if node.name in dropped.constant and node.inputs and node.inputs[0] in reads:
                # A weight's Transpose may be absorbed instead of folded.
                fate = dropped.fates.get(node.name)
                direct = any(node.inputs[0] in other.inputs for other in found.values())
                if fate and fate.kind == "folded" and not direct:
                    del dropped.fates[node.name]
            if tensor in dropped.instead:
                sources = [dropped.instead[tensor]]
            elif node.name in dropped.fates:
                continue
            elif node.op == "If":
                sources = parts.results(node, tensor)
                self._links.append((piece, node.name))
            else:
                found[node.name], sources = node, node.reads
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        for node in found.values():
            self._claim(piece, node, own)
        piece.old = [*found.values(), *self._shared(piece, edge, reads, own)]

    def _claim(self, piece: Piece, node: Node, own: set[str]) -> None:
        """Give an old node to a piece. Of several fusions that took it in, the first gets it."""
        piece.old = piece.old or [node]
        other = self._owner.setdefault(node.name, piece)
        if other is piece:
            return
        if not own.isdisjoint(node.outputs) and self._remakes(other, node):
            self._links.append((other, piece))
        elif not own.isdisjoint(node.outputs) or (
            not self._remakes(other, node) and self._rank(piece) < self._rank(other)
        ):
            self._owner[node.name] = piece

    def _remakes(self, piece: Piece, old: Node) -> bool:
        return any(self.parts.old(t) in old.outputs for node in piece.new for t in node.writes)

    @cached_property
    def _ranks(self) -> dict[str, tuple[int, int, int]]:
        return values.ranks(self._before)

    def _rank(self, piece: Piece) -> tuple[tuple[int, int, int], tuple[str, ...]]:
        return self._ranks[piece.old[0].name], piece.old[0].outputs

    def _shared(
        self, piece: Piece, edge: list[str], reads: set[str | None], own: set[str]
    ) -> list[Node]:
        """Producers that a piece took in, or is a copy of, and that still run for others."""
        producer = self._before.producer
        found: dict[str, Node] = {}
        for tensor in edge:
            node = producer.get(tensor)
            if node and tensor in own:
                if any(new.op == node.op for new in piece.new):
                    found[node.name] = node
            elif node and tensor not in reads:
                path: list[Node] = []
                while node and len(path) < _SHARED_DEPTH:
                    path.append(node)
                    data = [t for t in node.inputs if t and not self._before.is_constant(t)]
                    if not reads.isdisjoint(data or node.inputs[:1]):
                        found.update((step.name, step) for step in path)
                        break
                    node = producer.get(data[0]) if len(data) == 1 else None
        return list(found.values())

    def _find_hosts(self) -> None:
        """Join each inserted Reorder, Cast or copy to the rewrite that needed it."""
        after, known = self._after, self._before.tensors
        idle = [piece for piece in self._pieces if not piece.old]
        # First over a tensor made for the purpose, consumers before producers; then over any.
        for order, downstream, fresh in (
            (idle[::-1], True, True),
            (idle, False, True),
            (idle[::-1], True, False),
            (idle, False, False),
        ):
            for piece in order:
                if piece.host or not (fresh or all(n.op in CARRIERS for n in piece.new)):
                    continue
                edges = [t for n in piece.new for t in (n.writes if downstream else n.reads)]
                edges = [t for t in edges if not (fresh and t in known)]
                if downstream:
                    near = [node for t in edges for node in after.consumers.get(t, ())]
                else:
                    near = [after.producer[t] for t in edges if t in after.producer]
                pieces = (self._piece_of.get(node.name) for node in near)
                hosts = [p.host or p for p in pieces if p and (p.old or p.host)]
                if hosts:
                    piece.host = min(hosts, key=self._rank) if len(hosts) > 1 else hosts[0]
                    self._links.append((piece.host, piece))
        for piece in idle:
            for node in piece.new if piece.host is None else ():
                for source in after.predecessors(node):
                    other = self._piece_of.get(source.name)
                    if other and not other.old and other.host is None:
                        self._links.append((other, piece))

    def _join_dropped(self) -> None:
        constant = self.dropped.constant
        for node in self._removed.values():
            parent = self._removed.get(node.parent or "")
            if parent and not self.parts.is_twin(parent):
                self._links.append((parent.name, node.name))
            if node.name in self._owner:
                continue
            for tensor in node.reads:
                source = self._before.producer.get(tensor)
                if source is None or source.name not in self._removed:
                    continue
                if source.name in self._owner or self.parts.survives(tensor):
                    continue
                # Computing a weight is a rewrite of its own, whatever happens to its consumer.
                if source.name not in constant or node.name in constant:
                    self._links.append((source.name, node.name))

    def _join_pushes(self) -> list[str]:
        """Join Transposes with the nodes that they were pushed through, and return those."""
        before, parts = self._before, self.parts
        through = {
            twin.name: twin
            for name, twin in parts.twins.items()
            if self._is_pushed(twin)
            and not self._is_widened(self._after.by_name[name])
            and name not in parts.layouts
            and twin.op == self._after.by_name[name].op
            and twin.op not in _ABSORB_TRANSPOSES
        }
        transposes = {
            name: node
            for name, node in self._removed.items()
            if node.op == "Transpose" and self._is_pushed(node)
            if name not in self.dropped.fates or self.dropped.fates[name].kind == "removed"
        }
        members = through | transposes
        links = [
            (source.name, node.name)
            for node in members.values()
            for tensor in node.reads
            if (source := before.producer.get(tensor)) and source.name in members
            if self._passed(source, tensor, node)
        ]
        pushed = []
        for names in connected(members, links):
            # A Transpose that a fusion took in belongs to that fusion.
            names = [n for n in names if n in through or self._is_loose(n, through)]
            # One that stays for its other consumers is among a piece's nodes, though not removed.
            pieces = [self._owner[name] for name in names if name in self._owner]
            nodes = [*map(members.__getitem__, names), *(n for p in pieces for n in p.old)]
            if any(node.op == "Transpose" for node in nodes):
                self._links.append(names)
                pushed += [name for name in names if name in through]
        return pushed

    def _passed(self, source: Node, tensor: str, consumer: Node) -> bool:
        """Whether a Transpose may have travelled along an edge."""
        maker = self._after.producer.get(tensor)
        return maker is None or "Transpose" in (source.op, consumer.op, maker.op)

    def _is_loose(self, name: str, through: Mapping[str, Node]) -> bool:
        piece = self._owner.get(name)
        return piece is None or all(n.op == "Transpose" or n.name in through for n in piece.old)

    def _is_widened(self, new: Node) -> bool:
        tensors = (*new.inputs, *new.outputs)
        return self.matching.loading and any(t.startswith(PRECISION_CAST) for t in tensors)

    def _is_pushed(self, node: Node) -> bool:
        acted = self._changed_by.get(node.name)
        return not acted or any("TransposeOptimizer" in name for name in acted)

    def _collect(self, pushed: list[str]) -> list[Region]:
        groups = connected([*self._removed, *self._pieces], self._links)
        regions = [Region() for _ in groups]
        home = {each: r for r, group in zip(regions, groups, strict=True) for each in group}
        for node in self._removed.values():
            home[node.name].before.append(node)
        for piece in self._pieces:
            home[piece].pieces.append(piece)
        for node in self.matching.added:
            home[self._piece_of[node.name]].after.append(node)
        for name in pushed:
            home[name].pushed = True
        return regions
