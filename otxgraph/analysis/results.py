"""What ``clusters`` and ``diff`` return."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from otxgraph.analysis.clusters import Cluster
from otxgraph.analysis.rewrites import Rewrite, Step, find_steps
from otxgraph.capture import Environment, Failure, Level
from otxgraph.errors import OtxgraphError
from otxgraph.graph import Graph, Node

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

SCHEMA = 1
Record = dict[str, Any]

_CLUSTER_COLUMNS = "anchor op nodes elementwise epilogue side_inputs previous_paths following_paths"


def frame(records: Iterable[Record], columns: str) -> "pd.DataFrame":
    """A table that has its columns even with no rows. Missing figures are NaN."""
    import pandas as pd

    table = pd.DataFrame(list(records), columns=columns.split())
    figures = [name for name in table.columns if name.endswith(("_us", "_before", "_after"))]
    return table.astype(dict.fromkeys(figures, "float64"))


def cluster_record(cluster: Cluster) -> Record:
    values = {name: getattr(cluster, name) for name in _CLUSTER_COLUMNS.split()}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def member_record(node: Node) -> Record:
    return {"name": node.name, "op": node.op, "domain": node.domain}


def rewrite_record(rewrite: Rewrite) -> Record:
    return {
        "level": rewrite.level,
        "kind": rewrite.kind,
        "optimizers": list(rewrite.optimizers),
        "scope": rewrite.scope,
        "before": [member_record(node) for node in rewrite.before],
        "after": [member_record(node) for node in rewrite.after],
    }


@dataclass(frozen=True)
class Clusters:
    """A model's clusters.

    Attributes:
        model: The model as it was named.
        level: The level whose graph was used, or None for the file's own.
        groups: Every node once, in order, with each cluster's run around its anchor together.
        warnings: What to know before relying on the result.
    """

    model: str
    level: str | None
    groups: list[list[str]] = field(repr=False)
    warnings: list[str]
    _found: list[Cluster] = field(repr=False)
    _graph: Graph = field(repr=False)

    @property
    def clusters(self) -> "pd.DataFrame":
        """One row per anchor."""
        return frame(map(cluster_record, self._found), _CLUSTER_COLUMNS)

    def graph(self) -> "nx.MultiDiGraph[str]":
        """The graph that was used. Each node's ``cluster`` is its anchor's name, or None."""
        graph = self._graph.to_networkx()
        owners = {name: cluster.anchor for cluster in self._found for name in cluster.nodes}
        for name, data in graph.nodes(data=True):
            data["cluster"] = owners.get(name)
        return graph

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "level": self.level,
            "clusters": [cluster_record(cluster) for cluster in self._found],
            "groups": self.groups,
            "warnings": self.warnings,
        }


@dataclass(frozen=True)
class Diff:
    """What ORT changed from each level to the next.

    Attributes:
        model: The model as it was named.
        file_nodes: The nodes in the file, before ORT loaded it.
        environment: The ORT version, provider and machine.
        failure: The first level that did not work, if any. The results end before it.
        warnings: What to know before relying on the result.
    """

    model: str
    file_nodes: int
    environment: Environment = field(repr=False)
    failure: Failure | None
    warnings: list[str]
    _levels: list[Level] = field(repr=False)

    @cached_property
    def _steps(self) -> list[Step]:
        return find_steps(self._levels)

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

    def graph(self, level: str = "all") -> "nx.MultiDiGraph[str]":
        """ORT's graph at a level, in the form that :func:`otxgraph.load` gives."""
        if level not in self._graphs:
            raise OtxgraphError(f"level {level}: is not here. Use {', '.join(self._graphs)}.")
        return self._graphs[level][1].to_networkx()

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "file_nodes": self.file_nodes,
            "environment": msgspec.structs.asdict(self.environment),
            "levels": self._level_records(),
            "rewrites": self._rewrite_records(),
            "failure": msgspec.to_builtins(self.failure),
            "warnings": self.warnings,
        }
