"""For each cluster of a model, what ORT fused beside what TensorRT fused."""

from collections.abc import Iterable, Mapping

from otxgraph.analysis.clusters import find_clusters
from otxgraph.analysis.diff.history import History
from otxgraph.model import ops
from otxgraph.model.graph import Graph
from otxgraph.trt.analysis.origins import Mapped
from otxgraph.trt.rows import ClusterRow, UnitRow


def side_by_side(
    model: Graph | None, engines: Mapping[str, Mapped], ort: History | None
) -> list[ClusterRow]:
    """A row per cluster, convolutions included, with each runtime's units that touch it.

    Args:
        engines: By the field of :class:`ClusterRow` that each fills.
        ort: What ORT makes of the model, if it could load it.
    """
    if model is None:
        return []
    runtimes = {
        key: [
            _unit(model, origin.node.name, origin.node.op, origin.members, origin.layer.time_us)
            for origin in mapped.origins
            if not origin.layer.is_idle
        ]
        for key, mapped in engines.items()
    }
    if ort:
        executed = ort.lineage.executed.values()
        runtimes["ort"] = [_unit(model, n.name, n.op, n.origins, None) for n in executed]
    clusters = find_clusters(model, ops.ANCHORS | ops.CONVOLUTIONS)
    owner = {name: i for i, cluster in enumerate(clusters) for name in cluster.nodes}
    touching: list[dict[str, list[UnitRow]]] = [{key: [] for key in runtimes} for _ in clusters]
    for key, units in runtimes.items():
        for unit in units:
            for i in {owner[name] for name in unit.nodes if name in owner}:
                touching[i][key].append(unit)
    return [
        ClusterRow(cluster.anchor, cluster.op, list(cluster.nodes), **units)
        for cluster, units in zip(clusters, touching, strict=True)
    ]


def _unit(
    model: Graph, name: str, op: str, origins: Iterable[str], time_us: float | None
) -> UnitRow:
    known = sorted(model.by_name.keys() & origins, key=model.position.__getitem__)
    return UnitRow(name, op, known, [model.by_name[node].op for node in known], time_us)
