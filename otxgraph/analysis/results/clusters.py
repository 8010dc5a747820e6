"""What ``clusters`` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otxgraph.analysis.clusters import Cluster
from otxgraph.analysis.results.records import SCHEMA, Record, as_html, frame
from otxgraph.model.graph import Graph, collector_paused

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_CLUSTER_COLUMNS = "anchor op nodes elementwise epilogue side_inputs previous_paths following_paths"


def cluster_record(cluster: Cluster) -> Record:
    values = {name: getattr(cluster, name) for name in _CLUSTER_COLUMNS.split()}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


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

    def _repr_html_(self) -> str:
        return as_html(self)

    @collector_paused()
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
