"""A result indexed for drawing: its JSON, its graphs, and each node followed through the levels."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.results.diff import Diff, steps_of
from otxgraph.analysis.results.records import Record

Lives = dict[str, "Life"]


@dataclass(eq=False, repr=False)
class Life:
    """One node, from the level that made it until a rewrite takes it.

    Attributes:
        names: Its name at each level that has it. ORT renumbers the nodes that it made.
        made_by: An index in ``rewrites``, or None for a node of the baseline.
        sources: The nodes whose work it took over then.
        reason: Why it was made, if it took over none.
        taken_by: An index in ``rewrites``, or None for a node that runs at the last level.
        into: The nodes that took over its work then.
        fate: What happened to it then, in words.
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
    fate: str = ""
    duplicate: "Life | None" = None

    @property
    def anchor(self) -> str:
        return f"node-{self.index}"


class View:
    """What the page and the exports read. ``levels`` are those with a graph of their own."""

    def __init__(self, source: Diff) -> None:
        self.result = source.to_dict()
        self.graph = functools.cache(source.graph)
        self._steps = steps_of(source)
        self.levels: list[str] = [self.result["levels"][0]["level"]]
        self.levels += [step.target for step in self._steps]
        self.first, self.last = self.levels[0], self.levels[-1]

    def previous(self, level: str) -> str:
        """The level whose graph the rewrites of ``level`` started from."""
        return self.levels[self.levels.index(level) - 1]

    def same_as(self, level: str) -> str:
        """The one of ``levels`` that has this level's graph."""
        names = [row["level"] for row in self.result["levels"]]
        return str([name for name in names[: names.index(level) + 1] if name in self.levels][-1])

    def times(self, level: str) -> dict[str, float]:
        """The nodes that ran, in order. Empty where nodes were not timed one by one."""
        times: dict[str, dict[str, float]] = self.result.get("node_times", {})
        return times.get(level, {})

    @cached_property
    def _kernels(self) -> dict[tuple[str, str], list[Record]]:
        found: dict[tuple[str, str], list[Record]] = {}
        for kernel in self.result.get("kernels", ()):
            found.setdefault((kernel["level"], kernel["node"]), []).append(kernel)
        return found

    def kernels(self, level: str, name: str) -> list[Record]:
        return self._kernels.get((level, name), [])

    @cached_property
    def _followed(self) -> tuple[list[Life], dict[str, Lives]]:
        lives: list[Life] = []

        def begin(op: str) -> Life:
            lives.append(Life(len(lives), op))
            return lives[-1]

        baseline = self.graph(self.first).nodes
        at = {self.first: {name: begin(baseline[name]["op"]) for name in baseline}}
        index = 0
        for step in self._steps:
            old, kept = at[step.source], step.matching.kept
            at[step.target] = {
                node.name: old[kept[node.name]] if node.name in kept else begin(node.op)
                for node in step.matching.after.nodes
            }
            for rewrite in step.rewrites:
                _join(rewrite, index, old, at[step.target])
                index += 1
        for level, named in at.items():
            for name, life in named.items():
                life.names[level] = name
        return lives, at

    @property
    def lives(self) -> list[Life]:
        return self._followed[0]

    def life(self, level: str, name: str) -> Life:
        return self._followed[1][level][name]

    def side(self, index: int, side: str) -> list[Life]:
        """The nodes ``before`` or ``after`` a rewrite."""
        rewrite = self.result["rewrites"][index]
        level = rewrite["level"] if side == "after" else self.previous(rewrite["level"])
        return [self.life(level, member["name"]) for member in rewrite[side]]

    def origins(self, life: Life) -> list[Life]:
        """The baseline's nodes that it came from: itself, if it is one."""
        found = [end for end in _reach(life, lambda n: n.sources) if self.first in end.names]
        return sorted(found, key=lambda end: end.index)

    def fates(self, life: Life) -> list[Life]:
        """The last level's nodes that it became. Empty if it was removed, or merged away."""
        return [end for end in _reach(life, lambda n: n.into) if self.last in end.names]

    def history(self, life: Life) -> list[Record]:
        """The rewrites that took it, and then what it had become."""
        taken = dict.fromkeys(node.taken_by for node in _reach(life, lambda n: n.into))
        return [self.result["rewrites"][index] for index in taken if index is not None]

    @cached_property
    def in_file(self) -> dict[str, str]:
        """The names that the user's file gives its nodes, which may be empty or shared."""
        nodes = self.result["lineage"]["nodes"]
        return {node["name"]: node.get("original_name", node["name"]) for node in nodes}

    def file_name(self, life: Life) -> str:
        """A baseline node's name in the user's file, or its unique name if it has none there."""
        name = life.names[self.first]
        return self.in_file.get(name) or name


def _join(rewrite: Rewrite, index: int, old: Lives, new: Lives) -> None:
    for node in rewrite.before:
        life = old[node.name]
        life.taken_by = index
        if fate := rewrite.links.fates.get(node.name):
            life.duplicate = old.get(fate.duplicate or "")
            detail = "with a duplicate" if fate.duplicate else fate.detail
            joint = ", since " if fate.kind == "removed" else " "
            life.fate = joint.join(filter(None, [fate.kind, detail]))
    for node in rewrite.after:
        life = new[node.name]
        life.made_by, life.reason = index, rewrite.links.inserted.get(node.name, "")
        life.sources = [old[name] for name in rewrite.links.origins.get(node.name, ())]
        for source in life.sources:
            if source.taken_by == index:  # A shared node lives on, or ends in another rewrite.
                source.into.append(life)


def _reach(start: Life, step: Callable[[Life], list[Life]]) -> list[Life]:
    found, seen = [start], {start}
    for life in found:
        fresh = [other for other in step(life) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found
