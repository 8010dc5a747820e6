"""``clusters``: a model's own structure."""

import dataclasses
import os
from pathlib import Path

import msgspec

from otxgraph.analysis.clusters import ClustersResult, find_clusters, group_order
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.model.graph import Graph
from otxgraph.model.networks import ModelOrNetwork, labelled_graph, model_for_ort
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.profiles.placement import could_run, place_events
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions


def run_clusters(
    model: ModelOrNetwork,
    level: str | None,
    options: RunOptions,
    profile: StrPath | None,
    op_sets: tuple[frozenset[str], frozenset[str], frozenset[str]],
) -> tuple[ClustersResult, Graph]:
    """The clusters, and the graph that they are of. ``op_sets`` go to :func:`find_clusters`."""
    warnings: list[str] = []
    if level is None:
        label, graph = labelled_graph(model)
    else:
        source = model_for_ort(model, "Leave out `level`, or give the model.")
        label, graph = str(os.fspath(source)), _graph_at(source, level, options, warnings)
    if level is None and graph.has_functions:
        warnings.append("The model's functions hide their nodes. Use --level disable to see them.")
    found = find_clusters(graph, *op_sets, with_paths=True)
    order = [node.name for node in graph.nodes]
    if profile is not None:
        order = list(dict.fromkeys([*_order_run(graph, Path(profile), warnings), *order]))
    result = ClustersResult(
        model=label,
        level=level,
        clusters=found,
        groups=group_order(order, found),
        warnings=warnings,
    )
    return result, graph


def _graph_at(model: StrPath, level: str, options: RunOptions, warnings: list[str]) -> Graph:
    session = msgspec.structs.replace(options.session, level=level)
    with open_runner(model, dataclasses.replace(options, session=session)) as runner:
        graphs, failure = runner.working_levels(runner.optimize, levels=runner.levels[-1:])
        if failure:
            raise OtxgraphError(
                f"{runner.model.label}: ONNX Runtime cannot load it at level {level}: "
                f"{failure.message}. Try a lower --level."
            )
        warnings += runner.warnings
        return graphs[level][0]


def _order_run(graph: Graph, path: Path, warnings: list[str]) -> list[str]:
    recording = read_ort_profile(path)
    warnings += recording.warnings
    placed = place_events(recording.nodes, graph)
    unknown = {event.name for event, node in zip(recording.nodes, placed, strict=True) if not node}
    ran = dict.fromkeys(node.name for node in placed if node)
    missing = [n for n in graph.nodes if n.name not in ran and not n.parent and n.op != "Constant"]
    if not could_run(graph, placed) or len(unknown) >= len(ran):
        raise OtxgraphError(
            f"{path}: is not a profile of this graph. Give the model that was profiled, and "
            "the --level and --provider that it ran at."
        )
    if unknown or missing:
        warnings.append(
            f"{path} has {len(unknown)} nodes that this graph lacks, and lacks {len(missing)} "
            "that it has; those come last. Give the --level and --provider that it ran at."
        )
    return list(ran)
