"""``report``: the page and the exports of a saved capture. It needs no ONNX Runtime."""

from collections.abc import Iterable
from pathlib import Path

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.capture.file import read_capture
from otxgraph.capture.source import without_source
from otxgraph.common.files import write_together
from otxgraph.report.explanation import explanation_result
from otxgraph.report.exports import export
from otxgraph.report.page import html
from otxgraph.report.page.view import View
from otxgraph.report.templating import REPORT_FILE


def run_report(
    capture: Path,
    directory: Path,
    formats: Iterable[str] = (),
    svg: Iterable[str] = (),
    dot: Iterable[str] = (),
    source: bool = True,
) -> tuple[ExplanationResult, list[Path]]:
    """The result and the files. Nothing is written unless all of them can be made."""
    saved = read_capture(capture)
    analysis = Analysis(saved if source else without_source(saved))
    view = View(explanation_result(analysis), analysis.history)
    files = export(view, formats, svg, dot)
    page, warnings = html.render(view)
    view.result.warnings.extend(warnings)
    return view.result, write_together(directory, {REPORT_FILE: page} | files)
