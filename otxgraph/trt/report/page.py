"""report.html for one engine or two: one file, with no script and no request."""

from pathlib import Path

from otxgraph.analysis.results.records import Record
from otxgraph.common.files import write_atomically
from otxgraph.report.drawing import dot, svg
from otxgraph.report.templating import REPORT_FILE, plain_page
from otxgraph.trt.report import svg as trt_svg
from otxgraph.trt.report import words as trt_words
from otxgraph.trt.results import EngineComparison, EngineLayers

FILE_NAME = REPORT_FILE
_DRAWN_KINDS = 20


def write_layers(engine: EngineLayers, directory: Path) -> list[str]:
    """Write the page, and return warnings about what it lacks."""
    result = engine.to_dict()
    return _write(result, [_side("", engine, result)], directory)


def write_comparison(comparison: EngineComparison, directory: Path) -> list[str]:
    """Write the page, and return warnings about what it lacks."""
    engines = (("A", comparison.a), ("B", comparison.b))
    sides = [_side(label, engine, engine.to_dict()) for label, engine in engines]
    return _write(comparison.to_dict(), sides, directory)


def _side(label: str, engine: EngineLayers, record: Record) -> Record:
    """An engine's drawing and, where the model is known, one site of each kind of rewrite."""
    model, graph = engine.model_graph(), engine.graph()
    time_us = {layer["name"]: layer["time_us"] for layer in record["layers"]}
    kinds: dict[str, list[Record]] = {}
    for rewrite in record["rewrites"]:
        if model and rewrite["before"] and rewrite["after"]:
            kinds.setdefault(rewrite["kind"], []).append(rewrite)
    drawn = []
    for kind, sites in list(kinds.items())[:_DRAWN_KINDS]:
        assert model
        after = [member | {"time_us": time_us[member["name"]]} for member in sites[0]["after"]]
        panes = {"ONNX": svg.draw(model, sites[0]["before"]), "TensorRT": svg.draw(graph, after)}
        drawn.append({"kind": kind, "sites": len(sites), "panes": panes})
    drawing = dot.render(trt_svg.engine_dot(engine, record))
    return {"label": label, "engine": record, "svg": drawing, "kinds": drawn}


def _write(result: Record, sides: list[Record], directory: Path) -> list[str]:
    failed = any(side["svg"] is None for side in sides)
    warnings = [f"Graphs were not drawn. {trt_svg.why_not_drawn()}."] if failed else []
    told = [*result["warnings"], *warnings]
    page = plain_page("trt.html.j2", result=result, sides=sides, words=trt_words, warnings=told)
    write_atomically(directory / FILE_NAME, page)
    return warnings
