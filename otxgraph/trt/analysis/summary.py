"""One engine as rows."""

from msgspec.structs import asdict

from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.trt.analysis.findings import find_faults
from otxgraph.trt.analysis.origins import Mapped, Origin
from otxgraph.trt.analysis.rewrites import engine_rewrites
from otxgraph.trt.rows import EngineRow, EngineSummary, LayerRow, MemberRow


def engine_row(mapped: Mapped) -> EngineRow:
    """An engine's summary, with its rewrites and findings."""
    rewrites = list(map(RewriteRow.of, engine_rewrites(mapped)))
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
    layer, members = origin.layer, origin.members
    return LayerRow(
        name=origin.node.name,
        op=origin.node.op,
        type=layer.type,
        role=mapped.role(origin),
        precision=layer.precision,
        time_us=layer.time_us,
        nodes=[MemberRow(name, mapped.sources[name].op, members[name]) for name in members],
        assists=None if origin.host is None else mapped.origins[origin.host].node.name,
        region=layer.region,
        tactic=layer.tactic,
        inputs=list(layer.inputs),
        outputs=list(layer.outputs),
    )
