"""``otxgraph diff``."""

from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, outputs
from otxgraph.common.errors import CompiledGraphError


@click.command()
@click.argument("model")
@click.argument("other", required=False)
@click.option(
    "--node",
    metavar="NAME",
    help="Follow one node, named as in the file, in an optimized graph or in a profile.",
)
@options.runtime
@options.running(hidden=True)
@options.output("For diff.json.")
@options.as_json
def diff(
    model: str,
    other: str | None,
    node: str | None,
    output_dir: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """List ORT's rewrites of MODEL at each level, without running it.

    Given OTHER, list what differs between the two files instead.
    """
    from msgspec.structs import replace

    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report.views.diff import show_diff

    save = outputs.json_writer(output_dir, "diff.json")
    try:
        with progress_bar() as progress:
            found = otxgraph.diff(model, other, progress=progress, **options.given(flags))
            result = found._result
            if node is not None:
                result = replace(result, node=found._node(node))
    except CompiledGraphError:
        from otxgraph.cli.partitions import report_partitions

        report_partitions(model, flags | {"node": node}, output_dir, as_json)
        return
    emit(result, as_json, show_diff, save(result))
