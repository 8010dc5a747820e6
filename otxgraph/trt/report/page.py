"""report.html for engines or partitions: one file, with no script and no request."""

from dataclasses import dataclass
from pathlib import Path

from otxgraph.common.files import write_atomically
from otxgraph.common.groups import grouped
from otxgraph.report.drawing import dot, svg
from otxgraph.report.drawing.scene import Member
from otxgraph.report.templating import REPORT_FILE, plain_page
from otxgraph.trt.analysis.origins import Mapped
from otxgraph.trt.analysis.partitions import PartitionsResult
from otxgraph.trt.report import partitions, words
from otxgraph.trt.report.svg import draw_engine
from otxgraph.trt.rows import EngineComparisonResult, EngineRow, LayersResult

_DRAWN_KINDS = 20


@dataclass(frozen=True)
class _Kind:
    """A kind of rewrite, with drawings of its first site by their titles."""

    kind: str
    sites: int
    panes: dict[str, str | None]


@dataclass(frozen=True)
class _Side:
    label: str
    engine: EngineRow
    svg: str | None
    kinds: list[_Kind]


def write_layers(result: LayersResult, mapped: Mapped, directory: Path) -> None:
    """Write the page. What it lacks is added to the result's warnings."""
    _write(result, [_side("", result, mapped)], directory)


def write_comparison(result: EngineComparisonResult, a: Mapped, b: Mapped, directory: Path) -> None:
    """Write the page. What it lacks is added to the result's warnings."""
    _write(result, [_side("A", result.a, a), _side("B", result.b, b)], directory)


def write_partitions(result: PartitionsResult, directory: Path) -> None:
    page = plain_page("partitions.html.j2", result=result, words=partitions)
    write_atomically(directory / REPORT_FILE, page)


def _side(label: str, engine: EngineRow, mapped: Mapped) -> _Side:
    """An engine's drawing and, where the model is known, one site of each kind of rewrite."""
    drawn = []
    if mapped.model:
        model, graph = mapped.model.to_networkx(), mapped.graph.to_networkx()
        time_us = {layer.name: layer.time_us for layer in engine.layers}
        rewrites = (rewrite for rewrite in engine.rewrites if rewrite.before and rewrite.after)
        kinds = grouped(rewrites, lambda rewrite: rewrite.kind)
        for kind, sites in list(kinds.items())[:_DRAWN_KINDS]:
            before = [Member(node.name, node.op) for node in sites[0].before]
            after = [Member(node.name, node.op, time_us[node.name]) for node in sites[0].after]
            panes = {"ONNX": svg.draw(model, before), "TensorRT": svg.draw(graph, after)}
            drawn.append(_Kind(kind, len(sites), panes))
    return _Side(label, engine, draw_engine(engine, mapped.graph), drawn)


def _write(
    result: LayersResult | EngineComparisonResult, sides: list[_Side], directory: Path
) -> None:
    if any(side.svg is None for side in sides):
        result.warnings.append(dot.not_drawn_warning())
    page = plain_page("trt.html.j2", result=result, sides=sides, words=words)
    write_atomically(directory / REPORT_FILE, page)
