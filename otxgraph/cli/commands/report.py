"""``otxgraph report``."""

from pathlib import Path

import click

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
    from otxgraph.report.views.explain import show_explanation
    from otxgraph.workflows.report import run_report

    directory = output_dir or (capture if capture.is_dir() else capture.parent)
    result, written = run_report(capture, directory, formats, svg, dot)
    emit(result, as_json, show_explanation, written)
