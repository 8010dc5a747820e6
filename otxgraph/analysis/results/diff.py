# TRANSITIONAL: only the old Explanation, the notebook and the page's View still use this.

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.lineage import Lineage
from otxgraph.analysis.diff.lookup import find_node, similar_names
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.analysis.results.records import SCHEMA, Record, as_html, frame, rewrite_record
from otxgraph.capture.records import Environment, Failure, Level
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.rows import as_json
from otxgraph.model.graph import Graph, collector_paused

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


@dataclass(frozen=True)
class Diff:
    """What ORT changed from each level to the next, or what differs between two files.

    Attributes:
        model: The model as it was named.
        file_nodes: The nodes in the file, before ORT loaded it.
        environment: The ORT version, provider and machine. Two files are compared without ORT.
        failure: The first level that did not work, if any. The results end before it.
        warnings: What to know before relying on the result.
        other: The second file, if there is one. The levels are then ``before`` and ``after``.
    """

    model: str
    file_nodes: int
    environment: Environment = field(repr=False)
    failure: Failure | None
    warnings: list[str]
    _levels: list[Level] = field(repr=False)
    other: str | None = field(default=None, kw_only=True)
    _file_graph: Graph | None = field(default=None, kw_only=True, repr=False)
    _aliases: dict[str, str] = field(default_factory=dict, kw_only=True, repr=False)

    @cached_property
    def _history(self) -> History:
        return History(self._levels, self._file_graph, two_files=self.other is not None)

    @property
    def _steps(self) -> list[Step]:
        return self._history.steps

    @property
    def _lineage(self) -> Lineage:
        return self._history.lineage

    @cached_property
    def _graphs(self) -> dict[str, tuple[str, Graph]]:
        """Each level's graph, with the first level that has it."""
        graphs: dict[str, tuple[str, Graph]] = {}
        for level in self._levels:
            graphs[level.name] = (
                (level.name, level.graph) if level.graph else [*graphs.values()][-1]
            )
        return graphs

    def _level_records(self) -> list[Record]:
        return [{"level": name, "nodes": len(g.nodes)} for name, (_, g) in self._graphs.items()]

    def _rewrite_records(self) -> list[Record]:
        return [rewrite_record(rewrite) for step in self._steps for rewrite in step.rewrites]

    @property
    def levels(self) -> "pd.DataFrame":
        """One row per level."""
        records = self._level_records()
        return frame(records, " ".join(records[0]))

    @property
    def rewrites(self) -> "pd.DataFrame":
        """One row per place that changed."""
        return frame(self._rewrite_records(), "level kind optimizers scope before after")

    @property
    def lineage(self) -> "pd.DataFrame":
        """One row per node of the file: its fate, and the executed nodes that do its work."""
        return frame(
            self._lineage_record()["nodes"], "name op scope fate level optimizers into steps"
        )

    @property
    def executed(self) -> "pd.DataFrame":
        """One row per node of the last level: its origins in the file, or why it was inserted."""
        return frame(self._lineage_record()["executed"], "name op scope origins inserted")

    def node(self, name: str) -> Record:
        """The lineage of one node, in both directions.

        Args:
            name: From the file, from any level's graph or from a profile; or a tensor's name.

        Returns:
            ``matches``, the nodes of that name, and the records of the file's ``nodes`` and of
            the ``executed`` nodes that they are linked with.

        Raises:
            OtxgraphError: Nothing has that name.
        """
        found = find_node(self._lineage, name, self._aliases)
        if found is None:
            similar = similar_names(self._lineage, name)
            remedy = "A name from a profile needs the same ONNX Runtime and --provider."
            raise OtxgraphError(
                f"--node {name}: {self.model} has no such node or tensor at any level. "
                + (f"Similar: {', '.join(similar)}." if similar else remedy)
            )
        return dict(as_json(found))

    def _lineage_record(self) -> Record:
        return dict(as_json(self._history.lineage_row()))

    def graph(self, level: str = "all") -> "nx.MultiDiGraph[str]":
        """ORT's graph at a level, in the form that :func:`otxgraph.load` gives."""
        level = "after" if self.other and level == "all" else level
        if level not in self._graphs:
            raise OtxgraphError(f"level {level}: is not here. Use {', '.join(self._graphs)}.")
        return self._graphs[level][1].to_networkx()

    def _repr_html_(self) -> str:
        return as_html(self)

    @collector_paused()
    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "other": self.other,
            "file_nodes": self.file_nodes,
            "environment": msgspec.structs.asdict(self.environment),
            "levels": self._level_records(),
            "rewrites": self._rewrite_records(),
            "lineage": self._lineage_record(),
            "failure": msgspec.to_builtins(self.failure),
            "warnings": self.warnings,
        }


def steps_of(diff: Diff) -> list[Step]:
    """For the package's own views: steps are no part of the public interface."""
    return diff._history.steps
