"""Each node of the file followed through every level, and each executed node back to the file."""

from collections.abc import Iterable
from functools import cached_property
from itertools import count
from typing import Literal

from msgspec import UNSET, UnsetType

from otxgraph.analysis.diff.dropped import Fate
from otxgraph.analysis.diff.rewrites import Rewrite, Step, main_scope
from otxgraph.analysis.diff.rows import ChangeRow, ExecutedRow, FateRow, InsertionRow
from otxgraph.model.graph import Graph, Node, Place, collector_paused
from otxgraph.model.places import place_of

Vertex = tuple[str, str]  # A level, and the name of a node there.
# A node is "shared" with one that took in its work though it is no part of that rewrite. A
# "merged" one leads to whatever its duplicate leads to.
Link = Literal["kept", "rewritten", "shared", "merged"]

_COPIED = Fate("kept", "a copy of its work was made")
# ORT inserts these for the sake of the node before them, and all others for the node after.
_INSERTED_AFTER = frozenset(["ReorderOutput", "MemcpyToHost", "QuantizeLinear"])


class Lineage:
    """The steps of a diff, joined into one graph.

    Attributes:
        graphs: By level, from ``start`` on. That is ``file`` where the first step is loading.
        graph: An edge from each node to those of the next level that do its work, with its
            :data:`Link` as ``link``.
    """

    @collector_paused()
    def __init__(self, graphs: dict[str, Graph], steps: list[Step]) -> None:
        import networkx as nx

        self.graphs, self._levels = graphs, list(graphs)
        self.start = self._levels[0]
        self.graph: nx.DiGraph[Vertex] = nx.DiGraph()
        for level, graph in graphs.items():
            self.graph.add_nodes_from((level, node.name) for node in graph.nodes)
        self._changes: dict[Vertex, ChangeRow] = {}
        self._insertions: dict[Vertex, InsertionRow] = {}
        indexes = count()
        for step in steps:
            self._link(step)
            for rewrite in step.rewrites:
                self._describe(step, rewrite, None if step.matching.loading else next(indexes))

    def _link(self, step: Step) -> None:
        graph, source, target = self.graph, step.source, step.target
        kept = step.matching.kept.items()
        graph.add_edges_from((((source, old), (target, new)) for new, old in kept), link="kept")
        duplicates: dict[str, str] = {}
        for rewrite in step.rewrites:
            fates = rewrite.links.fates
            duplicates |= {name: fate.duplicate for name, fate in fates.items() if fate.duplicate}
            for new, origins in rewrite.links.origins.items():
                for old in origins:
                    link: Link = "rewritten" if old in fates else "shared"
                    graph.add_edge((source, old), (target, new), link=link)
        for name, duplicate in duplicates.items():
            seen = {name}
            while duplicate in duplicates and duplicate not in seen:
                seen.add(duplicate)
                duplicate = duplicates[duplicate]
            merged, ends = (source, name), list(graph.successors((source, duplicate)))
            graph.remove_edges_from(list(graph.out_edges(merged)))
            graph.add_edges_from(((merged, end) for end in ends), link="merged")

    def _describe(self, step: Step, rewrite: Rewrite, index: int | None) -> None:
        def change(name: str, fate: Fate, optimizers: Iterable[str]) -> ChangeRow:
            return ChangeRow(
                level=step.target,
                fate=fate.kind,
                optimizers=list(dict.fromkeys(optimizers)),
                into=[new for _, new in self.graph.successors((step.source, name))],
                detail=f"with {fate.duplicate}" if fate.duplicate else fate.detail,
                rewrite=index,
                evidence=rewrite.evidence,
                certain=rewrite.certain,
            )

        for node in rewrite.shared:
            copied = change(node.name, _COPIED, rewrite.optimizers)
            self._changes.setdefault((step.source, node.name), copied)
        for name, fate in rewrite.links.fates.items():
            acted = step.level.changed_by.get(name) or rewrite.optimizers
            self._changes[step.source, name] = change(name, fate, acted)
        for name, reason in rewrite.links.inserted.items():
            added = step.level.added_by.get(name) or list(rewrite.optimizers)
            self._insertions[step.target, name] = InsertionRow(step.target, added, reason)

    def _walk(self, vertex: Vertex, to: str) -> list[list[Vertex]]:
        """A node, then what it is linked with at each level on the way, forwards or backwards."""
        distance = self._levels.index(to) - self._levels.index(vertex[0])
        near = self.graph.successors if distance > 0 else self.graph.predecessors
        path = [[vertex]]
        for _ in range(abs(distance)):
            path.append(list({other: None for each in path[-1] for other in near(each)}))
        return path

    def origins(self, level: str, name: str) -> list[str]:
        """The nodes of the first graph whose work a node does, in that graph's order."""
        found = (origin for _, origin in self._walk((level, name), self.start)[-1])
        return sorted(found, key=self.graphs[self.start].position.__getitem__)

    def into(self, level: str, name: str) -> list[str]:
        """The nodes of the last graph that do a node's work."""
        return [end for _, end in self._walk((level, name), self._levels[-1])[-1]]

    def place(self, level: str, names: Iterable[str]) -> Place:
        """Where in the user's code some nodes of a level come from.

        A node that ORT inserted, such as a layout copy, has the place of the node that needs it.
        """
        graph = self.graphs[level]
        nodes = [graph.by_name[name] for name in names]
        found = self._written_as(level, nodes)
        if not found:
            found = self._written_as(level, (near for n in nodes for near in _served(graph, n)))
        # The second of two files may have source lines where the first has none.
        place, own = place_of(found), place_of(nodes)
        return own if own.source and not place.source else place

    def _written_as(self, level: str, nodes: Iterable[Node]) -> list[Node]:
        """As ``origins``, without the duplicates that were merged in, which may be anywhere."""
        vertices = [(level, node.name) for node in nodes]
        for _ in range(self._levels.index(level)):
            links = {
                old: edge["link"] for v in vertices for old, edge in self.graph.pred[v].items()
            }
            vertices = [old for old, link in links.items() if link != "merged"] or list(links)
        first = self.graphs[self.start]
        return [first.nodes[i] for i in sorted(first.position[name] for _, name in vertices)]

    @cached_property
    @collector_paused()
    def nodes(self) -> dict[str, FateRow]:
        """The fate of every node of the first graph."""
        return {node.name: self._fate(node) for node in self.graphs[self.start].nodes}

    def _fate(self, node: Node) -> FateRow:
        *path, ends = self._walk((self.start, node.name), self._levels[-1])
        changes = (self._changes[v] for vertices in path for v in vertices if v in self._changes)
        steps = list({(change.rewrite, change.fate): change for change in changes}.values())
        fields, into = node_fields(node, node.scope), [name for _, name in ends]
        for step in steps:
            if step.fate != "kept":
                return FateRow(*fields, step.fate, step.level, step.optimizers, into, steps)
        return FateRow(*fields, "kept", None, [], into, steps)

    @cached_property
    @collector_paused()
    def executed(self) -> dict[str, ExecutedRow]:
        """The origins of every node of the last graph."""
        last = self._levels[-1]
        origins: dict[str, list[FateRow]] = {}
        for row in self.nodes.values():
            for name in row.into:
                origins.setdefault(name, []).append(row)
        inserted = {end: why for at, why in self._insertions.items() for end in self.into(*at)}
        rows = {}
        for node in self.graphs[last].nodes:
            sources = origins.get(node.name, [])
            # Duplicates that were merged into it may come from any module.
            own = [row for row in sources if row.fate != "merged"] or sources
            rows[node.name] = ExecutedRow(
                *node_fields(node, main_scope(row.scope for row in own)),
                [row.name for row in sources],
                None if sources else inserted.get(node.name),
            )
        return rows


def _served(graph: Graph, inserted: Node) -> list[Node]:
    before, after = graph.predecessors(inserted), graph.successors(inserted)
    return (before or after) if inserted.op in _INSERTED_AFTER else (after or before)


def node_fields(node: Node, scope: str) -> tuple[str, str, str, str, str | UnsetType]:
    """The fields of a :class:`ScopedNodeRow`."""
    original_name = UNSET if node.original_name is None else node.original_name
    return node.name, node.op, node.domain, scope, original_name
