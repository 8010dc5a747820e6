"""``otxgraph explain``."""

from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, outputs, task_flags
from otxgraph.common.errors import CompiledGraphError


@click.command()
@click.argument("model")
@options.runtime
@options.running()
@task_flags.flags
@options.budget
@click.option(
    "--disable",
    multiple=True,
    metavar="OPTIMIZER",
    help="Also time the model without it. Repeatable; join names with commas to try them together.",
)
@click.option("--ablate", is_flag=True, help="Check the gains by timing optimizers one by one.")
@click.option("--ncu", is_flag=True, help="Read kernel counters with Nsight Compute.")
@options.output("For report.html and the capture. Default: otxgraph-out/NAME.")
@options.as_json
def explain(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure what each of ORT's rewrites gains on MODEL."""
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report.page import html
    from otxgraph.report.views import explain as terminal

    directory = output_dir or outputs.default_directory(model)
    opened = task_flags.open_task(model, flags)
    try:
        with progress_bar() as progress:
            result = otxgraph.explain(
                opened, output_dir=directory, progress=progress, **options.given(flags)
            )
    except CompiledGraphError:
        from otxgraph.cli.partitions import report_partitions

        report_partitions(opened, flags, directory, as_json, timed=True)
        return
    emit(result._result, as_json, terminal.show_explanation, [directory / html.FILE_NAME])
