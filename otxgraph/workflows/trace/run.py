"""``trace``: read recordings made elsewhere, join them, and sum them up."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from otxgraph.analysis.trace.rows import TraceResult
from otxgraph.analysis.trace.totals import Totals, sum_events, trace_result
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress
from otxgraph.profiles.events import Recording
from otxgraph.profiles.formats import recognise
from otxgraph.profiles.join import Source, join
from otxgraph.profiles.nsys_rows import Report
from otxgraph.report.words import trace as words
from otxgraph.runtime.worker.activity import demangle


def run_trace(
    files: Sequence[StrPath],
    models: Sequence[StrPath],
    python: str | None,
    progress: Progress,
    sum_engines: Callable[[list[Path], StrPath | None], list[Totals]],
) -> TraceResult:
    """See :func:`otxgraph.trace`. ``sum_engines`` reads TensorRT's files, with their model."""
    paths = list({os.path.realpath(file): Path(file) for file in files}.values())
    if not paths:
        raise OtxgraphError("trace: no file was given. Name at least one recording.")
    read, reports, engine_files = _read(paths, progress)
    warnings: list[str] = []
    sources = join(read, reports, warnings)

    origins, attribution = {}, None
    profiles = [source for source in sources if source.recording.nodes]
    if models and profiles:
        # Reading alone needs no onnx.
        from otxgraph.workflows.trace.graphs import compare_profiles, place_profiles

        placed = place_profiles(profiles, models, python, progress)
        origins = {id(each.source): each.origins() for each in placed}
        if len(placed) == 2:
            attribution = compare_profiles(placed[0], placed[1], warnings)
        elif len(placed) > 2:
            warnings.append(f"Gains need exactly two profiles, and {len(placed)} were given.")
    elif models and not engine_files:
        warnings.append("--model was not used, because no recording names a node.")
    elif sum(source.format == "ort" for source in sources) == 2:
        warnings.append("To attribute the difference between the two profiles, add --model.")
    totals = [sum_events(each, origins.get(id(each)), words.notes(each)) for each in sources]
    if engine_files:
        totals += sum_engines(engine_files, models[0] if models else None)
    return trace_result(totals, attribution, warnings)


def _read(paths: list[Path], progress: Progress) -> tuple[list[Source], list[Report], list[Path]]:
    """The whole recordings, the parts of nsys's captures, and TensorRT's files."""
    sources, reports, engine_files = [], [], []
    for done, path in enumerate(paths):
        progress("Reading", done / len(paths))
        known = recognise(path)
        for content in known.read(path):
            if isinstance(content, Recording):
                for event in content.device if known.name == "ncu" else ():
                    event.name = demangle(event.name)
                sources.append(Source(known.name, [path], content))
            elif isinstance(content, Report):
                reports.append(content)
            else:
                engine_files.append(content)
    return sources, reports, engine_files
