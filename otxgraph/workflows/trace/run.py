"""``trace``: recordings made elsewhere."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from otxgraph.analysis.results.trace import Trace
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.model.graph import Graph
from otxgraph.trt.workflows.totals import read_tensorrt
from otxgraph.workflows.trace.files import Files
from otxgraph.workflows.trace.totals import sum_events

Paths = StrPath | Iterable[StrPath]


def trace(
    *files: Paths,
    model: Paths | None = None,
    python: str | None = None,
    progress: Callable[[str, float], None] = lambda stage, done: None,
) -> Trace:
    """Read recordings of ORT, Nsight Compute, Nsight Systems or TensorRT. No model is run.

    Args:
        files: Each format is recognised by content. Files of one run are joined.
        model: The model that was profiled, or the saved graph of each profile in turn. With two
            ORT profiles, their difference is attributed to the rewrites between them.
        python: A Python whose ONNX Runtime optimizes ``model`` as the profiled one did.
        progress: Called with a stage and the share of it that is done.

    Raises:
        OtxgraphError: A file is unusable, or does not belong with the others.
    """
    paths = list({os.path.realpath(p): Path(p) for each in files for p in _listed(each)}.values())
    models = [] if model is None else _listed(model)
    if not paths:
        raise OtxgraphError("trace: no file was given. Name at least one recording.")
    read = Files()
    for done, path in enumerate(paths):
        progress("Reading", done / len(paths))
        read.read(path)
    warnings: list[str] = []
    sources = read.join(warnings)

    origins, attribution = {}, None
    profiles = [source for source in sources if source.recording.nodes]
    if models and profiles:
        from otxgraph.workflows.trace.graphs import compare_profiles, place_profiles

        placed = place_profiles(profiles, models, python, progress)
        origins = {id(each.source): each.origins() for each in placed}
        if len(placed) == 2:
            attribution = compare_profiles(placed[0], placed[1], warnings)
        elif len(placed) > 2:
            warnings.append(f"Gains need exactly two profiles, and {len(placed)} were given.")
    elif models and not read.tensorrt:
        warnings.append("--model was not used, because no recording names a node.")
    elif len(read.profiles) == 2:
        warnings.append("To attribute the difference between the two profiles, add --model.")
    totals = [sum_events(source, origins.get(id(source))) for source in sources]
    if read.tensorrt:
        totals += read_tensorrt(read.tensorrt, _graph(models[0]) if models else None)
    found = [warning for each in totals for warning in each.warnings]
    return Trace(attribution, list(dict.fromkeys(found + warnings)), totals)


def _graph(model: StrPath) -> Graph:
    from otxgraph.model.prepare import load_graph  # Reading alone needs no onnx.

    return load_graph(model)


def _listed(paths: Paths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
