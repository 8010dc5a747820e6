"""``load`` and ``clusters``: a model's own structure."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from otxgraph.analysis.clusters import find_clusters, group_order
from otxgraph.analysis.results.clusters import Clusters
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath
from otxgraph.model import ops
from otxgraph.model.graph import Graph, collector_paused
from otxgraph.model.prepare import load_graph
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.profiles.placement import place_events
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions

if TYPE_CHECKING:
    import networkx as nx


@collector_paused()
def load(model: StrPath) -> "nx.MultiDiGraph[str]":
    """Read a model's graph, without its weights and without ORT.

    Args:
        model: A path, ``hf://OWNER/REPO/FILE`` or ``example:NAME``.

    Returns:
        A vertex per node, subgraphs' included, with ``op``, ``domain``, ``attributes`` and
        ``scope``; an edge per use of a tensor, with ``tensor``, ``dtype`` and ``shape``.

    Raises:
        OtxgraphError: The model is missing or is not ONNX.
    """
    return load_graph(model).to_networkx()


@collector_paused()
def clusters(
    model: StrPath,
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
) -> Clusters:
    """Find each MatMul-like anchor and the elementwise work around it.

    Args:
        model: A path, ``hf://OWNER/REPO/FILE`` or ``example:NAME``.
        level: Use ORT's graph at this level, on ``provider``, instead of the file's.
        conv: Make convolutions anchors too.
        anchors: The op types that clusters form around.
        stops: The op types that end a walk, as other anchors do.
        elementwise: The op types that count as elementwise.
        profile: An ORT profile of this graph, to put the groups in the order really run.

    Raises:
        OtxgraphError: The model or an argument is unusable.
    """
    warnings: list[str] = []
    if level is None:
        graph = load_graph(model)
        if graph.has_functions:
            warnings.append(
                "The model's functions hide their nodes. Use --level disable to see them."
            )
    else:
        options = RunOptions(
            provider, device_id, provider_options or {}, None, python, timeout, custom_ops
        )
        graph = _graph_at(model, level, options, warnings)
    roots = _op_set(anchors) | (ops.CONVOLUTIONS if conv else frozenset())
    found = find_clusters(graph, roots, _op_set(stops), _op_set(elementwise))
    order = [node.name for node in graph.nodes]
    if profile is not None:
        order = list(dict.fromkeys([*_order_run(graph, Path(profile), warnings), *order]))
    return Clusters(os.fspath(model), level, group_order(order, found), warnings, found, graph)


def _op_set(names: Iterable[str]) -> frozenset[str]:
    return frozenset(names.replace(",", " ").split() if isinstance(names, str) else names)


def _graph_at(model: StrPath, level: str, options: RunOptions, warnings: list[str]) -> Graph:
    with open_runner(model, options) as runner:
        levels = runner.worker.description["levels"]
        if level not in levels:
            raise OtxgraphError(f"--level {level}: no such level. Use {', '.join(levels)}.")
        try:
            graph, _ = runner.optimize(level)
        except WorkerError as error:
            if level == "disable":
                raise runner.cannot_load(error) from error
            raise OtxgraphError(
                f"{runner.model.label}: ONNX Runtime cannot load it at level {level}: "
                f"{runner.describe(error)}. Try a lower --level."
            ) from error
        warnings += runner.warnings
        return graph


def _order_run(graph: Graph, path: Path, warnings: list[str]) -> list[str]:
    recording = read_ort_profile(path)
    warnings += recording.warnings
    pairs = list(zip(recording.nodes, place_events(recording.nodes, graph), strict=True))
    strangers = sorted({event.name for event, node in pairs if node is None})
    ran = dict.fromkeys(node.name for _, node in pairs if node)
    missing = [n for n in graph.nodes if n.name not in ran and not n.parent and n.op != "Constant"]
    turn = {name: index for index, name in enumerate(ran)}
    impossible = any(
        turn.get(source.name, -1) > turn[name]
        for name in ran
        for source in graph.predecessors(graph.by_name[name])
        if source.parent is None and graph.by_name[name].parent is None
    )
    if impossible or len(strangers) >= len(ran):
        raise OtxgraphError(
            f"{path}: is not a profile of this graph. Give the model that was profiled, and "
            "the --level and --provider that it ran at."
        )
    if strangers or missing:
        warnings.append(
            f"{path} has {len(strangers)} nodes that this graph lacks, and lacks {len(missing)} "
            "that it has; those come last. Give the --level and --provider that it ran at."
        )
    return list(ran)
