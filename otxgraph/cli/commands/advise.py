"""``otxgraph advise``."""

from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options


@click.command()
@click.argument("model")
@options.runtime
@options.running()
@click.option("--no-timing", is_flag=True, help="Give the diagnosis alone; run nothing.")
@click.option("--apply", is_flag=True, help="Search combinations and write the fastest to -o DIR.")
@click.option(
    "--allow-interface-change",
    is_flag=True,
    help="Let --apply fix input sizes and drop outputs.",
)
@click.option(
    "--budget", type=float, metavar="SECONDS", help="For remedies. Default: 45, or 90 with --apply."
)
@options.output("For advice.json, and with --apply the model and its session options.")
@options.as_json
def advise(
    model: str, no_timing: bool, output_dir: Path | None, as_json: bool, **flags: Any
) -> None:
    """Say why ORT's fusions miss MODEL, and time the remedies."""
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report.views.advise import show_advice
    from otxgraph.workflows.advise.run import FILE_NAME

    with progress_bar() as progress:
        result = otxgraph.advise(
            model,
            timing=not no_timing,
            output_dir=output_dir,
            progress=progress,
            **options.given(flags),
        )
    written = [output_dir / FILE_NAME] if output_dir else []
    written += map(Path, result.applied.files if result.applied else ())
    emit(result._result, as_json, show_advice, written)
