"""A result indexed for drawing: its graphs, each node's life, and its times."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from otxgraph.analysis.attribution.rows import ExplanationResult, KernelRow
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.lives import Life
from otxgraph.common.groups import grouped
from otxgraph.model.graph import Place


class Graphs:
    """The graphs alone, as ``diff`` has them. ``levels`` are those with a graph of their own."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.graph = functools.cache(lambda level: history.graph(level).to_networkx())
        self.levels = list(history.graphs)
        self.first, self.last = self.levels[0], self.levels[-1]
        self.lives = history.lives

    def life(self, level: str, name: str) -> Life:
        return self.lives.at[level, name]

    def place(self, level: str, name: str) -> Place:
        return self.history.places(level)[name]

    def miss_place(self, names: Iterable[str]) -> Place:
        """The place of some nodes that are given by their names in the file, as a miss has them."""
        start = self.history.lineage.start
        known = self.history.lineage.graphs[start].by_name
        return self.history.place(start, (name for name in names if name in known))

    @cached_property
    def in_file(self) -> dict[str, str]:
        """The names that the user's file gives its nodes, which may be empty or shared."""
        return {name: row.name_in_file for name, row in self.history.lineage.nodes.items()}

    def origin_names(self, level: str, name: str) -> list[str]:
        """Each as the user's file names it, or by its unique name if it has none there."""
        names = (life.names[self.first] for life in self.lives.origins(self.life(level, name)))
        return [self.in_file.get(origin) or origin for origin in names]

    def times(self, level: str) -> Mapping[str, float]:
        """The nodes that ran, in order. Empty where nodes were not timed one by one."""
        return {}

    def time_of(self, level: str, names: Iterable[str]) -> float:
        return sum(self.times(level).get(name, 0) for name in names)

    def kernels(self, level: str, name: str) -> Sequence[KernelRow]:
        return []


class View(Graphs):
    """The graphs and what ``explain`` measured: what the page and the exports read."""

    def __init__(self, result: ExplanationResult, history: History) -> None:
        super().__init__(history)
        self.result = result
        self._kernels = grouped(result.kernels, lambda kernel: (kernel.level, kernel.node))

    def times(self, level: str) -> Mapping[str, float]:
        return self.result.node_times.get(level, {})

    def kernels(self, level: str, name: str) -> Sequence[KernelRow]:
        return self._kernels.get((level, name), [])


def anchor_of(life: Life) -> str:
    """A node's id on the page."""
    return f"node-{life.index}"


def fate_of(life: Life) -> str:
    """What a rewrite did to a node, in words. Empty if none took it."""
    if not (fate := life.fate):
        return ""
    detail = "with a duplicate" if fate.duplicate else fate.detail
    joint = ", since " if fate.kind == "removed" else " "
    return joint.join(filter(None, [fate.kind, detail]))
