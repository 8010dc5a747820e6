"""For each cluster of a model, what ORT fused beside what TensorRT fused."""

from collections.abc import Iterable, Mapping

from otxgraph.analysis.clusters import find_clusters
from otxgraph.analysis.results.records import Record
from otxgraph.model import ops
from otxgraph.model.graph import Graph
from otxgraph.trt.analysis.origins import Mapped


def engine_units(mapped: Mapped) -> list[Record]:
    """An engine's layers in the form of the nodes that ORT executes."""
    return [
        {
            "name": origin.node.name,
            "op": origin.node.op,
            "origins": list(origin.members),
            "time_us": origin.layer.time_us,
        }
        for origin in mapped.origins
        if not origin.layer.is_idle
    ]


def side_by_side(model: Graph, runtimes: Mapping[str, Iterable[Record]]) -> list[Record]:
    """A row per cluster, convolutions included, with each runtime's units that touch it.

    Args:
        runtimes: What each runs: records with a ``name``, an ``op`` and their ``origins``.
    """
    clusters = find_clusters(model, ops.ANCHORS | ops.CONVOLUTIONS)
    rows: list[Record] = [
        {"anchor": c.anchor, "op": c.op, "nodes": list(c.nodes)} | {key: [] for key in runtimes}
        for c in clusters
    ]
    owner = {name: i for i, cluster in enumerate(clusters) for name in cluster.nodes}
    for key, units in runtimes.items():
        for unit in units:
            known = sorted(model.by_name.keys() & unit["origins"], key=model.position.__getitem__)
            record = {
                "name": unit["name"],
                "op": unit["op"],
                "nodes": known,
                "ops": [model.by_name[name].op for name in known],
                "time_us": unit.get("time_us"),
            }
            for i in {owner[name] for name in known if name in owner}:
                rows[i][key].append(record)
    return rows
