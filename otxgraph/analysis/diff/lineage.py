"""Each node of the file followed through every level, and each executed node back to the file."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from otxgraph.analysis.diff.rewrites import Rewrite, Step, main_scope
from otxgraph.model.graph import Graph, Node

Record = dict[str, Any]

_PROFILE_SUFFIX = re.compile(r"_(kernel_time|fence_before|fence_after)$")
_NUMBERED = re.compile(r"(.+)_(\d+)")


class _Passage:
    """One step, node by node.

    Attributes:
        into: The nodes after it that do the work of each node before it.
        changes: What to tell of each node before it that did not simply stay.
        inserted: Why each node after it that does no earlier node's work is there.
    """

    def __init__(self, step: Step, first_index: int | None) -> None:
        self.step = step
        self.into: dict[str, list[str]] = {old: [new] for new, old in step.matching.kept.items()}
        self.changes: dict[str, Record] = {}
        self.inserted: dict[str, Record] = {}
        for rewrite in step.rewrites:
            for new, origins in rewrite.links.origins.items():
                for old in origins:
                    self.into.setdefault(old, []).append(new)
        fates = {name: f for r in step.rewrites for name, f in r.links.fates.items()}
        for name, fate in fates.items():
            seen = {name}
            while fate.duplicate in fates and fate.duplicate not in seen:
                if fates[fate.duplicate].duplicate is None:
                    break
                seen.add(fate.duplicate)
                fate = fates[fate.duplicate]
            if fate.duplicate:
                self.into[name] = self.into.get(fate.duplicate, [])
        for offset, rewrite in enumerate(step.rewrites):
            self._describe(rewrite, None if first_index is None else first_index + offset)

    def _describe(self, rewrite: Rewrite, index: int | None) -> None:
        step = self.step

        def change(name: str, fate: str, detail: str, optimizers: Iterable[str]) -> Record:
            return {
                "level": step.target,
                "fate": fate,
                "optimizers": list(dict.fromkeys(optimizers)),
                "into": self.into.get(name, []),
                "detail": detail,
                "rewrite": index,
                "evidence": rewrite.evidence,
                "certain": rewrite.certain,
            }

        for node in rewrite.shared:
            told = change(node.name, "kept", "a copy of its work was made", rewrite.optimizers)
            self.changes.setdefault(node.name, told)
        for name, fate in rewrite.links.fates.items():
            detail = f"with {fate.duplicate}" if fate.duplicate else fate.detail
            acted = step.changed_by.get(name) or rewrite.optimizers
            self.changes[name] = change(name, fate.kind, detail, acted)
        for name, reason in rewrite.links.inserted.items():
            self.inserted[name] = {
                "level": step.target,
                "optimizers": step.added_by.get(name) or list(rewrite.optimizers),
                "reason": reason,
            }

    def forward(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(new for name in names for new in self.into.get(name, ())))


class Lineage:
    """The steps of a diff, joined up.

    Args:
        start: What to call ``graph``, the first of all.
        loading: The step from the file to ``disable``, if ``graph`` is the file's.
    """

    def __init__(self, start: str, graph: Graph, loading: Step | None, steps: list[Step]) -> None:
        self.start, self._first = start, graph
        self._passages = [_Passage(loading, None)] if loading else []
        count = 0
        for step in steps:
            self._passages.append(_Passage(step, count))
            count += len(step.rewrites)
        self._graphs = [graph, *(passage.step.matching.after for passage in self._passages)]

    @cached_property
    def nodes(self) -> dict[str, Record]:
        """The fate of every node of the first graph."""
        return {node.name: self._follow(node) for node in self._first.nodes}

    def _follow(self, node: Node) -> Record:
        names = [node.name]
        steps: list[Record] = []
        for passage in self._passages:
            told = {}
            for name in names:
                if change := passage.changes.get(name):
                    told[change["rewrite"], change["fate"]] = change
            steps += told.values()
            names = passage.into.get(names[0], []) if len(names) == 1 else passage.forward(names)
        first = next((step for step in steps if step["fate"] != "kept"), {})
        return _member(node, node.scope) | {
            "fate": first.get("fate", "kept"),
            "level": first.get("level"),
            "optimizers": first.get("optimizers", []),
            "into": names,
            "steps": steps,
        }

    @cached_property
    def executed(self) -> dict[str, Record]:
        """The origins of every node of the last graph."""
        origins: dict[str, list[str]] = {}
        for name, record in self.nodes.items():
            for target in record["into"]:
                origins.setdefault(target, []).append(name)
        inserted: dict[str, Record] = {}
        for passage in self._passages:
            carried = {n: why for old, why in inserted.items() for n in passage.into.get(old, ())}
            inserted = carried | passage.inserted
        records = {}
        for node in self._graphs[-1].nodes:
            sources = origins.get(node.name, [])
            records[node.name] = _member(node, self._scope(node, sources)) | {
                "origins": sources,
                "inserted": None if sources else inserted.get(node.name),
            }
        return records

    def _scope(self, node: Node, origins: list[str]) -> str:
        """The module of most of a node's origins, leaving out duplicates merged from elsewhere."""
        if len(origins) == 1:
            return self._first.by_name[origins[0]].scope
        records = [self.nodes[name] for name in origins]
        own = [r for r in records if r["fate"] != "merged"] or records
        return main_scope(record["scope"] for record in own)

    @property
    def unexplained(self) -> list[str]:
        """Executed nodes with neither origins nor a reason."""
        return [name for name, r in self.executed.items() if not (r["origins"] or r["inserted"])]

    def find(self, query: str, aliases: Mapping[str, str]) -> Record | None:
        """A node's lineage in both directions, or None if nothing has that name.

        Args:
            query: A node's name in any graph or in a profile, or else a tensor's name.
            aliases: The last graph's nodes by the names they have in the user's own sessions.
        """
        places = self._locate(query, aliases) or self._locate(
            _PROFILE_SUFFIX.sub("", query), aliases
        )
        if not places:
            return None
        first: dict[str, None] = {}
        last: dict[str, None] = {}
        for index, name in places:
            first.update(dict.fromkeys(self._origins_at(index, name)))
            names = [name]
            for passage in self._passages[index:]:
                names = passage.forward(names)
            last.update(dict.fromkeys(names))
        labels = [self.start, *(passage.step.target for passage in self._passages)]
        return {
            "query": query,
            "matches": [
                _member(self._graphs[i].by_name[name], "") | {"level": labels[i]}
                for i, name in places
            ],
            "nodes": [self.nodes[name] for name in first],
            "executed": [self.executed[name] for name in last],
        }

    def _origins_at(self, index: int, name: str) -> list[str]:
        wanted = {name}
        for passage in reversed(self._passages[:index]):
            wanted = {old for old, into in passage.into.items() if not wanted.isdisjoint(into)}
        return sorted(wanted, key=self._first.position.__getitem__)

    def _locate(self, name: str, aliases: Mapping[str, str]) -> list[tuple[int, str]]:
        """Graphs by their place in the sequence, and the node meant in each."""
        graphs, last = self._graphs, len(self._graphs) - 1
        if name in aliases and name not in self._first.by_name:
            return [(last, aliases[name])]
        having = [index for index, graph in enumerate(graphs) if name in graph.by_name]
        places = [(index, name) for index in having[-1:]]
        # The file may give several nodes one name, in subgraphs or by mistake.
        places += [(0, n.name) for n in self._first.nodes if name and n.original_name == name]
        if 0 in having and having[-1]:
            places.insert(0, (0, name))
        places = places or [(0, node.name) for node in _unnamed(self._first, name)]
        for index, graph in enumerate(graphs):
            places = places or [
                (index, node.name)
                for key, node in graph.producer.items()
                if graph.tensors[key].name == name
            ]
        return places

    def similar(self, query: str) -> list[str]:
        """A few names that the user may have meant."""
        names = list(dict.fromkeys(n.name for g in reversed(self._graphs) for n in g.nodes))
        containing = [name for name in names if query.lower() in name.lower()]
        return containing[:3] or difflib.get_close_matches(query, names[:20_000], 3)


def _member(node: Node, scope: str) -> Record:
    record = {"name": node.name, "op": node.op, "domain": node.domain, "scope": scope}
    if node.original_name is not None:
        record["original_name"] = node.original_name
    return record


def _unnamed(graph: Graph, name: str) -> list[Node]:
    """A profile calls an unnamed node by its op and its place among its graph's other nodes."""
    parts = _NUMBERED.fullmatch(name)
    counts: Counter[tuple[str | None, str | None]] = Counter()
    found = []
    for node in graph.nodes if parts else ():
        if parts and node.op != "Constant":
            index = counts[node.parent, node.branch]
            counts[node.parent, node.branch] += 1
            if (node.original_name, node.op, str(index)) == ("", parts[1], parts[2]):
                found.append(node)
    return found
