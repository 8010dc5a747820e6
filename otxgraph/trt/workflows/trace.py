"""TensorRT's files for ``trace``."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict

from otxgraph.analysis.trace.rows import KernelTotal, NodeTotal
from otxgraph.analysis.trace.totals import Totals
from otxgraph.common.files import StrPath
from otxgraph.model.prepare import load_graph
from otxgraph.trt.analysis.origins import Mapped, map_layers
from otxgraph.trt.analysis.summary import summarize
from otxgraph.trt.readers.join import read_engines
from otxgraph.trt.report import words
from otxgraph.trt.rows import EngineDetails


def sum_engines(paths: Sequence[Path], model: StrPath | None) -> list[Totals]:
    """The totals of each engine that the files describe.

    Raises:
        OtxgraphError: A file is unusable, or is of another engine or model than the rest.
    """
    graph = None if model is None else load_graph(model)
    return [_totals(map_layers(engine, graph)) for engine in read_engines(paths)]


def _totals(mapped: Mapped) -> Totals:
    engine, summary = mapped.engine, summarize(mapped)
    kernels = [
        KernelTotal(origin.node.name, "layer", 1, origin.layer.time_us, mapped.main_member(origin))
        for origin in mapped.origins
    ]
    times: dict[str, list[float]] = {n: [] for origin in mapped.origins for n in origin.members}
    for kernel in kernels:
        if kernel.node is not None and kernel.duration_us is not None:
            times[kernel.node].append(kernel.duration_us)
    nodes = [
        NodeTotal(name, mapped.sources[name].op, device_us=sum(own), launches=len(own))
        if own
        else NodeTotal(name, mapped.sources[name].op)
        for name, own in times.items()
    ]
    return Totals(
        "tensorrt",
        engine.files,
        nodes,
        kernels,
        runs=summary.iterations,
        run_us=sum(engine.compute_us) or None,
        notes=words.trace_notes(summary),
        warnings=mapped.warnings,
        details=EngineDetails(**asdict(summary), metadata=engine.metadata),
    )
