"""TensorRT's files for ``trace``."""

from collections.abc import Sequence
from pathlib import Path

from otxgraph.analysis.totals import KernelTotal, NodeTotal, Totals
from otxgraph.model.graph import Graph
from otxgraph.trt.engine import Engine
from otxgraph.trt.readers.join import read_engines


def read_tensorrt(paths: Sequence[Path], graph: Graph | None) -> list[Totals]:
    """The totals of each engine that the files describe.

    Raises:
        OtxgraphError: A file is unusable, or is of another engine or model than the rest.
    """
    return [_totals(engine, graph) for engine in read_engines(paths)]


def _totals(engine: Engine, model: Graph | None) -> Totals:
    from otxgraph.trt.analysis.origins import map_layers
    from otxgraph.trt.analysis.records import layer_record, summary_record

    mapped = map_layers(engine, model)
    kernels = []
    nodes: dict[str, NodeTotal] = {}
    for origin in mapped.origins:
        main, time_us = mapped.main_member(origin), origin.layer.time_us
        kernels.append(KernelTotal(origin.node.name, "layer", 1, time_us, main))
        for name in origin.members:
            nodes.setdefault(name, NodeTotal(name, mapped.sources[name].op))
        if main is not None and time_us is not None:
            nodes[main].device_us = (nodes[main].device_us or 0) + time_us
            nodes[main].launches = (nodes[main].launches or 0) + 1
    details = summary_record(mapped) | {
        "layers": [layer_record(mapped, origin) for origin in mapped.origins],
        "metadata": engine.metadata,
    }
    notes = []
    if engine.layer_us is not None:
        notes.append(
            "Times are means per inference. A fused layer's time is on its main node; "
            "`otxgraph trt layers` shows the members and the evidence."
        )
    if engine.latency_us is not None:
        notes.append(f"Without the profiler, an inference takes {engine.latency_us:,.1f} µs.")
    return Totals(
        "tensorrt",
        engine.files,
        list(nodes.values()),
        kernels or None,
        runs=len(engine.compute_us) or None,
        run_us=sum(engine.compute_us) or None,
        notes=notes,
        warnings=engine.warnings + mapped.warnings,
        details=details,
    )
