"""``load``, ``clusters`` and its result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from otxgraph.analysis.clusters import Cluster, ClustersResult
from otxgraph.capture.session import level_name
from otxgraph.common.files import StrPath
from otxgraph.model import ops
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.model.graph import Graph, collector_paused
from otxgraph.model.networks import ModelOrNetwork
from otxgraph.model.prepare import load_graph
from otxgraph.report.frames import DataFrame, PublicResult, frame
from otxgraph.runtime.deployed import deployed
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.clusters import run_clusters

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Clusters(PublicResult):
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
    _result: ClustersResult = field(repr=False)
    _graph: Graph = field(repr=False)

    @property
    def clusters(self) -> DataFrame:
        """One row per anchor."""
        return frame(self._result.clusters, Cluster)

    def graph(self) -> "nx.MultiDiGraph[str]":
        """The graph that was used. Each node's ``cluster`` is its anchor's name, or None."""
        graph = self._graph.to_networkx()
        owners = {name: row.anchor for row in self._result.clusters for name in row.nodes}
        for name, data in graph.nodes(data=True):
            data["cluster"] = owners.get(name)
        return graph

    def _repr_html_(self) -> str:
        from otxgraph.report.notebook import clusters_html

        return clusters_html(self._result, self._graph)


@collector_paused()
def load(model: AnyModel) -> "nx.MultiDiGraph[str]":
    """Read a model's graph, without its weights and without ORT.

    Args:
        model: As for :func:`otxgraph.explain`.

    Returns:
        A vertex per node, subgraphs' included, with ``op``, ``domain``, ``attributes`` and
        ``scope``; an edge per use of a tensor, with ``tensor``, ``dtype`` and ``shape``.

    Raises:
        OtxgraphError: The model is missing or is not ONNX.
    """
    return load_graph(as_source(model)).to_networkx()


@collector_paused()
def clusters(
    model: ModelOrNetwork,
    *,
    level: str | None = None,
    conv: bool = False,
    anchors: Iterable[str] = ops.ANCHORS,
    stops: Iterable[str] = ops.STOPS,
    elementwise: Iterable[str] = ops.ELEMENTWISE,
    profile: StrPath | None = None,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    **session: Any,
) -> Clusters:
    """Find each MatMul-like anchor and the elementwise work around it.

    Args:
        model: As for :func:`otxgraph.explain`, or a NetworkX graph that otxgraph gave, or a
            subgraph of one.
        level: Use ORT's graph at this level, on ``provider``, instead of the file's.
        conv: Make convolutions anchors too.
        anchors: The op types that clusters form around.
        stops: The op types that end a walk, as other anchors do.
        elementwise: The op types that count as elementwise.
        profile: An ORT profile of this graph, to put the groups in the order really run.
        **session: As for :func:`otxgraph.explain`. With any, the graph is ORT's at that
            session's level.

    Raises:
        OtxgraphError: The model or an argument is unusable.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, None, python, timeout, custom_ops
    )
    if level is not None or any(session.values()):
        options = deployed(options, **session)
        level = level_name(options.session.level if level is None else level)
    roots = _op_set(anchors) | (ops.CONVOLUTIONS if conv else frozenset())
    op_sets = roots, _op_set(stops), _op_set(elementwise)
    result, graph = run_clusters(model, level, options, profile, op_sets)
    return Clusters(result.model, level, result.groups, result.warnings, result, graph)


def _op_set(names: Iterable[str]) -> frozenset[str]:
    return frozenset(names.replace(",", " ").split() if isinstance(names, str) else names)
