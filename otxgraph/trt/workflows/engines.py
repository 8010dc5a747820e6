"""``trt log``, ``draw``, ``layers`` and ``compare``: what can be told from trtexec's files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import convert
from msgspec.structs import asdict

from otxgraph.analysis.rows import EnvironmentRow
from otxgraph.analysis.trace.totals import Totals
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, write_atomically
from otxgraph.common.progress import silent
from otxgraph.common.rows import as_json
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.model.prepare import load_graph
from otxgraph.report.drawing.dot import why_not_drawn
from otxgraph.runtime.deployed import run_options
from otxgraph.trt import rows
from otxgraph.trt.analysis import comparison
from otxgraph.trt.analysis.align import align
from otxgraph.trt.analysis.origins import Mapped, map_layers
from otxgraph.trt.analysis.summary import engine_row, engine_totals, side_by_side, summarize
from otxgraph.trt.engine import Engine
from otxgraph.trt.readers.join import find_files, read_engine, read_engines
from otxgraph.trt.readers.parts import read_part
from otxgraph.trt.report import page, words
from otxgraph.trt.results import EngineComparison, EngineLayers
from otxgraph.workflows.diff.run import DiffRun, diff_levels

Files = StrPath | Sequence[StrPath]


def log(path: StrPath) -> dict[str, Any]:
    """A build or profile log as metadata: device, options, performance summary and outcome.

    Raises:
        OtxgraphError: The file is not the log of one run of trtexec.
    """
    return dict(as_json(read_log(Path(path))))


def read_log(path: Path) -> rows.LogResult:
    """:func:`log` as a struct."""
    part = read_part(path)
    if not part.is_log:
        raise OtxgraphError(f"{path}: is JSON, not a log. Give what trtexec printed.")
    profile = convert(part.profile, rows.LoggedProfile | None, from_attributes=True)
    warnings = []
    if part.metadata["passed"] is None:
        warnings.append(f"{path} does not reach trtexec's last line, so it may be cut off.")
    names = [layer.name for layer in part.layers]
    return rows.LogResult(
        **part.metadata, lines=part.lines, layers=names, profile=profile, warnings=warnings
    )


def draw(
    graph: StrPath,
    *others: StrPath,
    output: StrPath | None = None,
    warnings: list[str] | None = None,
) -> Path:
    """Draw an engine as SVG, with precisions, tensor formats and layer times.

    Args:
        graph: Its layer list.
        others: Its profile, and any other files of it.
        output: The file to write. By default ``graph`` with ``.svg`` added.
        warnings: A list to add warnings to.

    Raises:
        OtxgraphError: A file is unusable or of another engine, or Graphviz is missing.
    """
    engine = _read([graph, *others])
    target = Path(f"{os.fspath(graph)}.svg" if output is None else output)
    if target.exists() and any(map(target.samefile, engine.files)):
        raise OtxgraphError(f"{target}: is one of the files to read. Choose another with -o.")
    if warnings is not None:
        warnings += engine.warnings
    mapped = map_layers(engine)
    drawing = page.draw_engine(summarize(mapped), mapped.graph)
    if drawing is None:
        raise OtxgraphError(f"{engine.files[0]}: cannot be drawn. {why_not_drawn()}.")
    return write_atomically(target, drawing)


def layers(
    engine: Files,
    *,
    model: AnyModel | None = None,
    output_dir: StrPath | None = None,
    **ort: Any,
) -> EngineLayers:
    """Map an engine's layers to ONNX nodes, and find the time that it need not spend.

    Args:
        engine: A list of its files; or its folder, its path or one of the files named after it.
        model: The ONNX model that it was built from, to compare clusters with ORT's.
        output_dir: Where to write ``report.html``. Nothing is written if None.
        ort: The arguments of :func:`otxgraph.diff`, for ORT's side of the clusters.

    Raises:
        OtxgraphError: A file is unusable, or is of another engine or model than the rest.
    """
    model = None if model is None else as_source(model)
    mapped = map_layers(_read(engine), None if model is None else load_graph(model))
    found = _layers(mapped, engine_row(mapped), _ort_side(model, ort, mapped.warnings))
    if output_dir is not None:
        page.write_engines(found._result, [("", found._result, mapped)], Path(output_dir))
    return found


def compare(
    a: Files,
    b: Files,
    *,
    model: AnyModel | None = None,
    model_b: AnyModel | None = None,
    output_dir: StrPath | None = None,
    **ort: Any,
) -> EngineComparison:
    """Attribute the difference between two engines to groups of layers that do the same work.

    The arguments are those of :func:`layers`. ``model_b`` is B's model if that is another
    file, such as a quantized copy.

    Raises:
        OtxgraphError: A file is unusable, an engine has no profile, or they share nothing.
    """
    engines = [_read(a), _read(b)]
    for engine in engines:
        if not engine.layer_us:
            raise OtxgraphError(
                f"{engine.files[0]}: has no layer times. Keep its .profile.json beside it, or "
                "give its files with commas between them."
            )
    model = None if model is None else as_source(model)
    graph = None if model is None else load_graph(model)
    first = map_layers(engines[0], graph)
    graph = graph if model_b is None else load_graph(as_source(model_b))
    try:
        second = map_layers(engines[1], graph)
    except OtxgraphError as error:
        raise OtxgraphError(f"{error} For B, that is --model-b.") from error
    warnings = first.warnings + second.warnings
    result = _compare(first, second, _ort_side(model, ort, warnings), warnings)
    if output_dir is not None:
        sides = [("A", result.a, first), ("B", result.b, second)]
        page.write_engines(result, sides, Path(output_dir))
    both = _layers(first, result.a), _layers(second, result.b)
    return EngineComparison(*both, result.warnings, result)


def _compare(
    first: Mapped, second: Mapped, ort: DiffRun | None, warnings: list[str]
) -> rows.EngineComparisonResult:
    aligned, same_names = align(first, second)
    if not any(group.evidence for group in aligned):
        raise OtxgraphError(
            f"{first.engine.files[0]} and {second.engine.files[0]}: no layer of one "
            "matches a layer of the other. Compare two engines of one model."
        )
    groups = list(map(comparison.group_row, aligned))
    a, b, shares = engine_row(first), engine_row(second), comparison.aligned_shares(groups)
    assert a.layer_us and b.layer_us
    return rows.EngineComparisonResult(
        total=comparison.change(a.layer_us, b.layer_us),
        latency=comparison.known_change(a.latency_us, b.latency_us),
        gap=comparison.known_change(a.gap_us, b.gap_us),
        aligned=shares,
        gains=comparison.gain_rows(groups),
        groups=groups,
        a=a,
        b=b,
        clusters=side_by_side(first.model, {"a": first, "b": second}, ort.history if ort else None),
        ort=EnvironmentRow.of(ort.environment) if ort else None,
        warnings=[*dict.fromkeys(warnings + words.comparison_warnings(a, b, same_names, shares))],
    )


def sum_engines(paths: Sequence[Path], model: StrPath | None) -> list[Totals]:
    """For ``trace``, the totals of each engine that the files describe."""
    graph = None if model is None else load_graph(model)
    totals = []
    for engine in read_engines(paths):
        mapped = map_layers(engine, graph)
        summary = summarize(mapped)
        totals.append(engine_totals(mapped, summary, words.trace_notes(summary)))
    return totals


def _read(files: Files) -> Engine:
    if isinstance(files, str | os.PathLike):
        files = find_files(Path(files))
    engine = read_engine(list(map(Path, files)))
    if not engine.layers:
        raise OtxgraphError(
            f"{', '.join(engine.files)}: no layers are listed there. Give the file that trtexec "
            "wrote for --exportLayerInfo."
        )
    return engine


def _layers(mapped: Mapped, engine: rows.EngineRow, ort: DiffRun | None = None) -> EngineLayers:
    clusters = side_by_side(mapped.model, {"tensorrt": mapped}, ort.history if ort else None)
    environment = EnvironmentRow.of(ort.environment) if ort else None
    result = rows.LayersResult(
        **asdict(engine), clusters=clusters, ort=environment, warnings=mapped.warnings
    )
    return EngineLayers(result.warnings, result, mapped)


def _ort_side(
    model: StrPath | None, options: dict[str, Any], warnings: list[str]
) -> DiffRun | None:
    if model is None:
        return None
    progress = options.pop("progress", silent)
    given = {name: value for name, value in options.items() if value is not None}
    wanted = run_options(**given)
    try:
        run = diff_levels(model, wanted, progress)
    except OtxgraphError as error:  # A model with TensorRT's plugins is still worth mapping.
        warnings.append(f"ORT's side of the clusters is missing. {error}")
        return None
    warnings += run.warnings
    if run.failure:
        warnings.append(f"ORT fails at level {run.failure.level}, so its side ends before.")
    return run
