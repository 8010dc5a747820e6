"""``trt log``, ``draw``, ``layers`` and ``compare``: what can be told from trtexec's files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from otxgraph.analysis.results.records import SCHEMA, Record
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, write_atomically
from otxgraph.model.graph import Graph
from otxgraph.model.prepare import load_graph
from otxgraph.trt.analysis.origins import map_layers
from otxgraph.trt.engine import Engine
from otxgraph.trt.readers.join import find_files, read_engine
from otxgraph.trt.readers.parts import read_part
from otxgraph.trt.report import page as trt_page
from otxgraph.trt.report import svg as trt_svg
from otxgraph.trt.results import EngineComparison, EngineLayers, compare_engines
from otxgraph.workflows.diff.run import diff

Files = StrPath | Sequence[StrPath]


def log(path: StrPath) -> Record:
    """A build or profile log as metadata: device, options, performance summary and outcome.

    Raises:
        OtxgraphError: The file is not the log of one run of trtexec.
    """
    part = read_part(Path(path))
    if not part.is_log:
        raise OtxgraphError(f"{path}: is JSON, not a log. Give what trtexec printed.")
    profile = part.profile and {
        "iterations": part.profile.samples,
        "layers": [{"name": row.name, "time_us": row.time_us} for row in part.profile.layers],
    }
    warnings = []
    if part.metadata["passed"] is None:
        warnings.append(f"{path} does not reach trtexec's last line, so it may be cut off.")
    return {
        "schema": SCHEMA,
        **part.metadata,
        "lines": part.lines,
        "layers": [layer.name for layer in part.layers],
        "profile": profile,
        "warnings": warnings,
    }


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
    engine = _with_layers([Path(file) for file in (graph, *others)])
    target = Path(f"{os.fspath(graph)}.svg" if output is None else output)
    if target.exists() and any(map(target.samefile, engine.files)):
        raise OtxgraphError(f"{target}: is one of the files to read. Choose another with -o.")
    if warnings is not None:
        warnings += engine.warnings
    return write_atomically(target, trt_svg.draw_engine(_layers(engine, None)))


def layers(
    engine: Files,
    *,
    model: StrPath | None = None,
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
    read = _with_layers(_files(engine))
    found = _layers(read, None if model is None else load_graph(model))
    result = EngineLayers(found.warnings, found._mapped, _ort_side(model, ort, found.warnings))
    if output_dir is not None:
        result.warnings.extend(trt_page.write_layers(result, Path(output_dir)))
    return result


def compare(
    a: Files,
    b: Files,
    *,
    model: StrPath | None = None,
    model_b: StrPath | None = None,
    output_dir: StrPath | None = None,
    **ort: Any,
) -> EngineComparison:
    """Attribute the difference between two engines to groups of layers that do the same work.

    The arguments are those of :func:`layers`. ``model_b`` is B's model if that is another
    file, such as a quantized copy.

    Raises:
        OtxgraphError: A file is unusable, an engine has no profile, or they share nothing.
    """
    engines = [_with_layers(_files(files)) for files in (a, b)]
    for engine in engines:
        if not engine.layer_us:
            raise OtxgraphError(
                f"{engine.files[0]}: has no layer times. Keep its .profile.json beside it, or "
                "give its files with commas between them."
            )
    graph = None if model is None else load_graph(model)
    first = _layers(engines[0], graph)
    graph = graph if model_b is None else load_graph(model_b)
    try:
        second = _layers(engines[1], graph)
    except OtxgraphError as error:
        raise OtxgraphError(f"{error} For B, that is --model-b.") from error
    warnings: list[str] = []
    result = compare_engines(first, second, _ort_side(model, ort, warnings), warnings)
    if output_dir is not None:
        result.warnings.extend(trt_page.write_comparison(result, Path(output_dir)))
    return result


def _files(engine: Files) -> list[Path]:
    if isinstance(engine, str | os.PathLike):
        return find_files(Path(engine))
    return list(map(Path, engine))


def _with_layers(files: list[Path]) -> Engine:
    engine = read_engine(files)
    if not engine.layers:
        raise OtxgraphError(
            f"{', '.join(engine.files)}: no layers are listed there. Give the file that trtexec "
            "wrote for --exportLayerInfo."
        )
    return engine


def _layers(engine: Engine, model: Graph | None) -> EngineLayers:
    mapped = map_layers(engine, model)
    return EngineLayers(engine.warnings + mapped.warnings, mapped)


def _ort_side(model: StrPath | None, options: dict[str, Any], warnings: list[str]) -> Record | None:
    if model is None:
        return None
    try:
        result = diff(model, **options).to_dict()
    except OtxgraphError as error:  # A model with TensorRT's plugins is still worth mapping.
        warnings.append(f"ORT's side of the clusters is missing. {error}")
        return None
    warnings += result["warnings"]
    if result["failure"]:
        warnings.append(
            f"ORT fails at level {result['failure']['level']}, so its side ends before."
        )
    return result
