"""The lineage with each run of unchanged nodes drawn together into one object."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from otxgraph.analysis.diff.dropped import Fate
from otxgraph.analysis.diff.lineage import Lineage, Vertex
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.model.graph import Graph


@dataclass(eq=False, repr=False)
class Life:
    """One node, from the level that made it until a rewrite takes it.

    Attributes:
        names: Its name at each level that has it. ORT renumbers the nodes that it made.
        made_by: The index of a rewrite, or None for a node of the first level.
        sources: The nodes whose work it took over then.
        reason: Why it was made, if it took over none.
        taken_by: The index of a rewrite, or None for a node that runs at the last level.
        into: The nodes that took over its work then.
        fate: What happened to it then.
        duplicate: The node that it merged with, which was doing the same work already.
    """

    index: int
    op: str
    names: dict[str, str] = field(default_factory=dict)
    made_by: int | None = None
    sources: list["Life"] = field(default_factory=list)
    reason: str = ""
    taken_by: int | None = None
    into: list["Life"] = field(default_factory=list)
    fate: Fate | None = None
    duplicate: "Life | None" = None


class Transition(NamedTuple):
    """A rewrite, with the lives that it ends and those that it begins."""

    step: Step
    rewrite: Rewrite
    before: list[Life]
    after: list[Life]


class Lives:
    """Every node from the first level on, once however many levels have it.

    Attributes:
        all: By level and then in file order, which is that of their ``index``.
        at: By level and name.
        transitions: One for each rewrite, in order.
    """

    def __init__(self, lineage: Lineage, graphs: Mapping[str, Graph], steps: list[Step]) -> None:
        self.all: list[Life] = []
        self.at: dict[Vertex, Life] = {}
        self.transitions: list[Transition] = []
        for level, graph in graphs.items():
            for node in graph.nodes:
                edges = lineage.graph.pred[level, node.name].items()
                links = [(self.at[old], edge["link"]) for old, edge in edges if old in self.at]
                life = next((old for old, link in links if link == "kept"), None)
                if life is None:
                    life = Life(len(self.all), node.op)
                    self.all.append(life)
                    life.sources = [old for old, link in links if link != "merged"]
                    for old, link in links:
                        if link == "rewritten":
                            old.into.append(life)
                life.names[level] = node.name
                self.at[level, node.name] = life
        for step in steps:
            for rewrite in step.rewrites:
                self._add(step, rewrite)

    def _add(self, step: Step, rewrite: Rewrite) -> None:
        index, links = len(self.transitions), rewrite.links
        before = [self.at[step.source, node.name] for node in rewrite.before]
        after = [self.at[step.target, node.name] for node in rewrite.after]
        self.transitions.append(Transition(step, rewrite, before, after))
        for life in before:
            life.taken_by, life.fate = index, links.fates[life.names[step.source]]
            life.duplicate = self.at.get((step.source, life.fate.duplicate or ""))
        for life in after:
            life.made_by, life.reason = index, links.inserted.get(life.names[step.target], "")

    def origins(self, life: Life) -> list[Life]:
        """The first level's nodes that it came from: itself, if it is one."""
        found = [end for end in _reach(life, lambda each: each.sources) if end.made_by is None]
        return sorted(found, key=lambda end: end.index)

    def fates(self, life: Life) -> list[Life]:
        """The last level's nodes that it became. Empty if it was removed, or merged away."""
        return [end for end in _reach(life, lambda each: each.into) if end.taken_by is None]

    def history(self, life: Life) -> list[int]:
        """The indexes of the rewrites that took it, and then what it had become."""
        taken = dict.fromkeys(each.taken_by for each in _reach(life, lambda each: each.into))
        return [index for index in taken if index is not None]

    def rewrites_of(self, lives: Iterable[Life]) -> list[Rewrite]:
        """The rewrites that took any of these, or anything that such a rewrite made."""
        reached, found = set(lives), []
        for _, rewrite, before, after in self.transitions:
            if not reached.isdisjoint(before):
                found.append(rewrite)
                reached.update(after)
        return found


def _reach(start: Life, near: Callable[[Life], list[Life]]) -> list[Life]:
    found, seen = [start], {start}
    for life in found:
        fresh = [other for other in near(life) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found
