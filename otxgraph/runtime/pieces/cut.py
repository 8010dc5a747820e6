"""Cutting two executed graphs into pairs of pieces that do the same work."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx as nx

from otxgraph.common.groups import connected
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.runtime.pieces.executed import ExecutedGraph
from otxgraph.runtime.pieces.memory import LARGE_BYTES

# An unchanged node with weights like these is a piece by itself, which all graphs can then share.
_HEAVY_BYTES = 2**16

_Node = tuple[int, int]  # 0 for before or 1 for after, and an index there.


class ChangedSite(NamedTuple):
    """One place where two graphs differ, by its nodes' positions. Repeats have one ``kind``."""

    kind: Hashable
    before: Sequence[int]
    after: Sequence[int]


@dataclass
class Pair:
    """The indexes of a piece's nodes before and after, and the kinds of the sites among them."""

    sides: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    kinds: frozenset[Hashable] = frozenset()


def cut(
    graphs: Sequence[ExecutedGraph],
    sites: Sequence[ChangedSite],
    kept: Mapping[int, int],
    is_only_cut: bool,
) -> list[Pair]:
    """Pairs in an order in which both graphs can run, and as near to their own as that allows.

    A site is a pair by itself, unless a path leaves it and comes back, a value that cannot be
    bound crosses its edge, or it is in a loop's body with others.

    Args:
        graphs: Before and after.
        kept: For each unchanged node's position after, its position before.
        is_only_cut: No other comparison is held with it, and needs the same weights.
    """

    def ran(before: Iterable[int], after: Iterable[int]) -> list[_Node]:
        sides = zip(graphs, (before, after), strict=True)
        return [
            (side, graph.index_of[position])
            for side, (graph, positions) in enumerate(sides)
            for position in positions
            if position in graph.index_of
        ]

    changed = [(site.kind, nodes) for site in sites if (nodes := ran(site.before, site.after))]
    links = [nodes for _, nodes in changed] + [ran([was], [now]) for now, was in kept.items()]
    edges, sources = [], {node: nodes[0] for _, nodes in changed for node in nodes}
    for side, producer, name, consumer in _uses(graphs):
        edges.append(((side, producer), (side, consumer)))
        if not graphs[side].is_bindable(name):
            links.append(list(edges[-1]))
    links += _consumers_of_folded(graphs, sources, [ran([b], [a]) for a, b in kept.items()])
    nodes = [(side, index) for side in (0, 1) for index in range(len(graphs[side].scope.nodes))]
    groups = _in_order(connected(nodes, links), edges)
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    pairs = [Pair() for _ in groups]
    for side, index in nodes:
        pairs[group_of[side, index]].sides[side].append(index)
    for kind, (first, *_) in changed:
        pairs[group_of[first]].kinds |= {kind}
    return _joined(graphs, pairs, is_only_cut)


def _uses(graphs: Sequence[ExecutedGraph]) -> Iterator[tuple[int, int, str, int]]:
    """Each computed value's side, producer and name, once for each consumer."""
    for side, graph in enumerate(graphs):
        for consumer, names in enumerate(graph.scope.reads):
            for name in names:
                if (producer := graph.scope.producer_position.get(name)) is not None:
                    yield side, producer, name, consumer


def _consumers_of_folded(
    graphs: Sequence[ExecutedGraph], changed: Mapping[_Node, _Node], twins: list[list[_Node]]
) -> list[list[_Node]]:
    """A MatMul packs a constant weight once, on loading. That is a gain of folding the weight."""
    links = []
    before, after = (graph.scope for graph in graphs)
    for old, new in (nodes for nodes in twins if len(nodes) == 2):
        node = before.nodes[old[1]]
        for was, now in zip(node.input[1:], after.nodes[new[1]].input[1:], strict=False):
            source = 0, before.producer_position.get(was, -1)
            folded = source in changed and now in after.stored and "Conv" not in node.op_type
            if folded and len(after.stored[now].dims) > 1:
                links += [[old, source]] if graphs[1].size_bytes(now) >= LARGE_BYTES else []
    return links


def _in_order(groups: list[list[_Node]], edges: list[tuple[_Node, _Node]]) -> list[list[_Node]]:
    """Join the groups that need each other, and sort them."""
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(len(groups)))
    flow.add_edges_from((group_of[a], group_of[b]) for a, b in edges)
    acyclic = nx.condensation(flow)
    turns = {group_of[node]: float(node[1]) for node in sorted(group_of) if node[0] == 0}
    latest = -1.0
    for node in sorted(group_of):  # A group without old nodes follows the new node before it.
        if node[0] == 1:
            latest = turns.setdefault(group_of[node], latest + 0.5 / len(groups))
    members = {part: sorted(acyclic.nodes[part]["members"]) for part in acyclic}
    order = nx.lexicographical_topological_sort(
        acyclic, key=lambda part: max(turns[number] for number in members[part])
    )
    return [[node for number in members[part] for node in groups[number]] for part in order]


def _joined(graphs: Sequence[ExecutedGraph], pairs: list[Pair], is_only_cut: bool) -> list[Pair]:
    """Make one pair of neighbours that are all unchanged, or all tiny sites of one kind."""

    def is_joinable(pair: Pair) -> bool:
        for graph, indexes in zip(graphs, pair.sides, strict=True):
            for index in indexes:
                node = graph.scope.nodes[index]
                is_heavy = graph.weight_bytes(index) >= _HEAVY_BYTES
                if node.op_type in RANDOM_OPS or (is_heavy and (pair.kinds or not is_only_cut)):
                    return False
                if pair.kinds and any(graph.size_bytes(t) >= LARGE_BYTES for t in node.output):
                    return False
        return True

    found: list[Pair] = []
    is_open = False
    for pair in pairs:
        joinable = is_joinable(pair)
        if is_open and joinable and found[-1].kinds == pair.kinds:
            for indexes, more in zip(found[-1].sides, pair.sides, strict=True):
                indexes += more
        else:
            found.append(pair)
        is_open = joinable
    return found
