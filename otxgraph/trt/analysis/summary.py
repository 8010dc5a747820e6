"""An engine as rows: its layers, the rewrites that made them, and the model's clusters."""

from collections.abc import Iterable, Mapping

from msgspec.structs import asdict

from otxgraph.analysis.clusters import find_clusters
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.analysis.trace.rows import KernelTotal, NodeTotal, RecordingRow
from otxgraph.analysis.trace.totals import Totals
from otxgraph.common.groups import connected, grouped
from otxgraph.model.graph import Graph
from otxgraph.model.ops import ANCHORS, CONVOLUTIONS, QDQ
from otxgraph.trt.analysis.findings import find_faults
from otxgraph.trt.analysis.origins import Mapped, Origin
from otxgraph.trt.rows import ClusterRow, EngineDetails, EngineRow, EngineSummary, LayerRow, UnitRow

_LEVEL, _OPTIMIZERS = "tensorrt", ("TensorRT",)


def engine_row(mapped: Mapped) -> EngineRow:
    """An engine's summary, with its rewrites and findings."""
    rewrites = list(map(RewriteRow.of, _rewrites(mapped)))
    return EngineRow(**asdict(summarize(mapped)), rewrites=rewrites, findings=find_faults(mapped))


def summarize(mapped: Mapped) -> EngineSummary:
    """An engine's setting, totals and layers."""
    engine, tensors = mapped.engine, mapped.graph.tensors
    layer_us, latency_us = engine.layer_us, engine.latency_us
    layers = [_layer_row(mapped, origin) for origin in mapped.origins]
    devices = set(engine.metadata.get("devices", ()))
    by_precision: dict[str, float] = {}
    for layer in layers:
        if layer.time_us:
            key = (layer.precision or "unknown") if layer.role == "compute" else layer.role
            by_precision[key] = by_precision.get(key, 0.0) + layer.time_us
    return EngineSummary(
        files=engine.files,
        tensorrt_version=engine.metadata.get("tensorrt_version"),
        device=engine.setting("device_information", "Selected Device")
        or (devices.pop() if len(devices) == 1 else None),
        precision=engine.setting("build_options", "Precision"),
        inputs={tensors[key].name: tensors[key].shape for key in mapped.graph.inputs},
        detailed=engine.detailed,
        samples=engine.samples,
        iterations=len(engine.compute_us) or None,
        layer_us=layer_us,
        latency_us=latency_us,
        gap_us=None if layer_us is None or latency_us is None else layer_us - latency_us,
        by_precision=dict(sorted(by_precision.items(), key=lambda item: -item[1])),
        layers=layers,
    )


def _layer_row(mapped: Mapped, origin: Origin) -> LayerRow:
    layer = origin.layer
    return LayerRow(
        name=origin.node.name,
        op=origin.node.op,
        type=layer.type,
        role=origin.role,
        precision=layer.precision,
        time_us=layer.time_us,
        nodes=list(origin.members.values()),
        assists=None if origin.host is None else mapped.origins[origin.host].node.name,
        region=layer.region,
        tactic=layer.tactic,
        inputs=list(layer.inputs),
        outputs=list(layer.outputs),
    )


def kind_of(origins: list[Origin]) -> str:
    """``Conv+Add+Relu``: the ops of some layers' nodes, or the layers' own if none is known."""
    working = [origin for origin in origins if origin.role == "compute"] or origins
    ops = list(dict.fromkeys(op for origin in working for op in origin.ops if op))
    if working[0].role == "compute":
        ops = [op for op in ops if op not in QDQ]
    ops = ops or list(dict.fromkeys(origin.node.op for origin in working))
    return "+".join(ops) if len(ops) <= 4 else "+".join([*ops[:3], f"{len(ops) - 3} more"])


def _rewrites(mapped: Mapped) -> list[Rewrite]:
    """Each layer is in one rewrite, and so is each of the model's nodes.

    Layers that share a node are one rewrite, with the reformats that they needed.
    """
    links = []
    first: dict[str, int] = {}
    for i, origin in enumerate(mapped.origins):
        links += [(i, first.setdefault(name, i)) for name in origin.members]
        if origin.host is not None and not origin.members:
            links.append((i, origin.host))
    rewrites = []
    for component in connected(range(len(mapped.origins)), links):
        group = [mapped.origins[i] for i in component]
        members = dict.fromkeys(name for origin in group for name in origin.members)
        before = tuple(mapped.sources[name] for name in members)
        after = tuple(origin.node for origin in group)
        rewrites.append(Rewrite(_LEVEL, kind_of(group), _OPTIMIZERS, before, after))
    # Mostly constants, shape arithmetic and views, but the files cannot prove that.
    if rest := tuple(node for name, node in mapped.sources.items() if name not in first):
        rewrites.append(Rewrite(_LEVEL, "in no layer", _OPTIMIZERS, rest, ()))
    return rewrites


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
    clusters = find_clusters(model, ANCHORS | CONVOLUTIONS)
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


def engine_totals(mapped: Mapped, summary: EngineSummary, notes: list[str]) -> Totals:
    """The rows of ``trace``, in which a layer is one launch by its main node."""
    kernels = [
        KernelTotal(origin.node.name, "layer", 1, origin.layer.time_us, origin.main_member)
        for origin in mapped.origins
    ]
    timed = grouped((row for row in kernels if row.duration_us is not None), lambda row: row.node)
    nodes = []
    for name, op in {node.name: node.op for row in summary.layers for node in row.nodes}.items():
        own = timed.get(name, [])
        device_us = sum(row.duration_us or 0.0 for row in own) if own else None
        nodes.append(NodeTotal(name, op, device_us=device_us, launches=len(own) or None))
    recording = RecordingRow(
        format="tensorrt",
        files=summary.files,
        runs=summary.iterations,
        run_us=sum(mapped.engine.compute_us) or None,
        notes=notes,
        details=EngineDetails(**asdict(summary), metadata=mapped.engine.metadata),
    )
    return Totals(recording, nodes, kernels, [], mapped.warnings)
