"""``otxgraph conformance``."""

import sys
from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options


@click.command()
@click.option("--include", multiple=True, metavar="REGEX", help="Run only these. Repeatable.")
@click.option("--exclude", multiple=True, metavar="REGEX", help="Leave these out. Repeatable.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="node, simple or real. Repeatable. Default: node and simple.",
)
@click.option("--download", is_flag=True, help="Fetch the cases that onnx does not ship.")
@options.runtime
@click.option("--threads", type=int, metavar="N", help="Intra-op threads. Default: 1.")
@click.option("--junit", type=click.Path(path_type=Path), metavar="FILE", help="Write JUnit XML.")
@options.output("For conformance.json, junit.xml and the broken cases.")
@options.as_json
def conformance(output_dir: Path | None, junit: Path | None, as_json: bool, **flags: Any) -> None:
    """Run ONNX's own test suite at every level.

    Exits 1 if a case is wrong, or broken by optimization.
    """
    from otxgraph.analysis.conformance import FAULTS
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report.views.conformance import show_conformance
    from otxgraph.workflows.conformance import FILE_NAMES

    with progress_bar() as progress:
        result = otxgraph.conformance(
            output_dir=output_dir, junit=junit, progress=progress, **options.given(flags)
        )
    written = [output_dir / name for name in FILE_NAMES] if output_dir else []
    emit(result._result, as_json, show_conformance, written + ([junit] if junit else []))
    sys.exit(1 if any(result.counts[outcome] for outcome in FAULTS) else 0)
