"""``otxgraph check``."""

import sys
from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, task_flags


@click.command()
@click.argument("model")
@options.runtime
@options.running()
@task_flags.flags
@click.option("--rtol", type=float, metavar="X", help="Relative tolerance. Default: by dtype.")
@click.option("--atol", type=float, metavar="X", help="Absolute tolerance. Default: by dtype.")
@click.option("--int-atol", type=int, metavar="N", help="Allowed error of integers. Default: 0.")
@options.output("For check.json, a minimal reproducer and a bug report.")
@options.as_json
def check(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Name the optimizer that changes MODEL's outputs or makes it fail.

    Exits 1 if there is one.
    """
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report.views.check import show_check
    from otxgraph.workflows.check.run import FILE_NAME

    source = task_flags.open_task(model, flags)
    with progress_bar() as progress:
        result = otxgraph.check(
            source, output_dir=output_dir, progress=progress, **options.given(flags)
        )
    written = [output_dir / FILE_NAME] if output_dir else []
    written += map(Path, result.reproducer.files if result.reproducer else ())
    emit(result._result, as_json, show_check, written)
    sys.exit(1 if result.first_level else 0)
