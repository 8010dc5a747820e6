"""``otxgraph bench``."""

from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, outputs, task_flags


@click.command()
@click.argument("model")
@options.runtime
@options.running()
@task_flags.flags
@options.budget
@options.output("For bench.json.")
@options.as_json
def bench(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure latency, throughput, load time and memory of MODEL at each level."""
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report.views.bench import show_bench

    subject = task_flags.open_task(model, flags)
    save = outputs.json_writer(output_dir, "bench.json")
    with progress_bar() as progress:
        result = otxgraph.bench(subject, progress=progress, **options.given(flags))._result
    emit(result, as_json, show_bench, save(result))
