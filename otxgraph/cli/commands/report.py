"""``otxgraph report``."""

from pathlib import Path

import click

import otxgraph
from otxgraph.cli import options

FORMATS = ("csv", "markdown", "perfetto", "model-explorer", "netron")


@click.command()
@click.argument("capture", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--export",
    "formats",
    multiple=True,
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Also write files for another tool. Repeatable.",
)
@click.option(
    "--svg",
    multiple=True,
    metavar="WHAT",
    help="Draw rewrite-N, fusion-N or cluster-N, as the page names it, or graph-LEVEL. Repeatable.",
)
@click.option("--dot", multiple=True, metavar="WHAT", help="The same, as Graphviz's DOT.")
@options.output("For report.html and the exports. Default: beside the capture.")
@options.as_json
def report(
    capture: Path,
    formats: tuple[str, ...],
    svg: tuple[str, ...],
    dot: tuple[str, ...],
    output_dir: Path | None,
    as_json: bool,
) -> None:
    """Show a CAPTURE again, and write its page and exports, without ORT."""
    from otxgraph.cli.console import emit
    from otxgraph.common.files import staged
    from otxgraph.report import exports
    from otxgraph.report.page import html
    from otxgraph.report.page.view import View
    from otxgraph.report.views import explain as terminal

    explanation = otxgraph.open_capture(capture)
    view = View(explanation._result, explanation._history)
    directory = output_dir or (capture if capture.is_dir() else capture.parent)
    with staged(directory) as staging:
        names = [path.name for path in exports.export(view, staging, formats, svg, dot)]
        view.result.warnings.extend(html.write_report(view, staging))
    written = [directory / name for name in (html.FILE_NAME, *names)]
    emit(view.result, as_json, terminal.show_explanation, written)
