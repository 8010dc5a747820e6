"""A model's graph at every level, with all that follows from the graphs alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from otxgraph.analysis.diff.lineage import Lineage
from otxgraph.analysis.diff.lives import Lives
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.diff.rows import LevelRow, LineageRow, RewriteRow
from otxgraph.analysis.diff.saved import saved_step
from otxgraph.analysis.diff.topology import match_files
from otxgraph.capture.pair import AFTER, BEFORE
from otxgraph.capture.records import Level, Pair, distinct
from otxgraph.model.graph import Graph, Place
from otxgraph.model.places import place_around


@dataclass(frozen=True)
class History:
    """Each part is computed when it is first needed, and only once.

    Attributes:
        file_graph: The graph before ORT loaded it. The lineage starts there if it is given.
        two_files: The levels are two files, whose names need not agree.
        pair: How two levels correspond, where their values have shown it.
    """

    levels: list[Level]
    file_graph: Graph | None = None
    two_files: bool = field(default=False, kw_only=True)
    pair: Pair | None = field(default=None, kw_only=True)

    @cached_property
    def graphs(self) -> dict[str, Graph]:
        """The graph of each level that has one of its own."""
        return {level.name: graph for level, graph in distinct(self.levels)}

    @cached_property
    def same_as(self) -> dict[str, str]:
        """For every level, the one of ``graphs`` that has its graph."""
        found, latest = {}, ""
        for level in self.levels:
            found[level.name] = latest = level.name if level.graph else latest
        return found

    def graph(self, level: str) -> Graph:
        return self.graphs[self.same_as[level]]

    @cached_property
    def steps(self) -> list[Step]:
        """From each of ``graphs`` to the next."""
        if self.pair:
            return [saved_step(self.pair, *self.graphs.values())]
        matcher = match_files if self.two_files else match
        return [
            Step(source.name, target, matcher(before, after))
            for (source, before), (target, after) in pairwise(distinct(self.levels))
        ]

    @cached_property
    def loading(self) -> Step | None:
        """What ORT does to a file even with optimization off."""
        if self.file_graph is None:
            return None
        first = self.levels[0].name
        matching = match(self.file_graph, self.graph(first), loading=True)
        return Step("file", Level(first), matching)

    @cached_property
    def lineage(self) -> Lineage:
        file = {"file": self.file_graph} if self.file_graph else {}
        steps = [self.loading, *self.steps] if self.loading else self.steps
        return Lineage(file | self.graphs, steps)

    @cached_property
    def lives(self) -> Lives:
        return Lives(self.lineage, self.graphs, self.steps)

    def place(self, level: str, names: Iterable[str]) -> Place:
        """Where in the user's code some nodes of any level come from."""
        return self.lineage.place(self.same_as.get(level, level), names)

    def places(self, level: str) -> dict[str, Place]:
        """The place of each node of a level."""
        level = self.same_as[level]
        if level not in self._places:
            names = self.graphs[level].by_name
            self._places[level] = {name: self.place(level, [name]) for name in names}
        return self._places[level]

    @cached_property
    def _places(self) -> dict[str, dict[str, Place]]:
        return {}

    @cached_property
    def rewrite_places(self) -> list[Place]:
        """The place of each rewrite, in the order of the steps."""

        def place(step: Step, rewrite: Rewrite) -> Place:
            level, nodes = step.source, rewrite.before
            if not nodes:
                level, nodes = step.target, rewrite.after
            around = place_around(nodes) if level in (BEFORE, AFTER) else None
            return around or self.place(level, (node.name for node in nodes))

        return [place(step, rewrite) for step in self.steps for rewrite in step.rewrites]

    def level_rows(self) -> list[LevelRow]:
        return [LevelRow(level, len(self.graph(level).nodes)) for level in self.same_as]

    def rewrite_rows(self) -> list[RewriteRow]:
        rows = (RewriteRow.of(rewrite) for step in self.steps for rewrite in step.rewrites)
        return [row.at(place) for row, place in zip(rows, self.rewrite_places, strict=True)]

    def lineage_row(self) -> LineageRow:
        nodes, executed = list(self.lineage.nodes.values()), list(self.lineage.executed.values())
        loading = list(map(RewriteRow.of, self.loading.rewrites)) if self.loading else []
        unexplained = [row.name for row in executed if not (row.origins or row.inserted)]
        start, end = self.lineage.start, self.levels[-1].name
        return LineageRow(start, end, nodes, executed, loading, unexplained)
