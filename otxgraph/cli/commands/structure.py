"""The commands that read a model's graph without running it: ``diff`` and ``clusters``."""

from functools import partial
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
@options.session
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

    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.views.diff import show_diff

    save = outputs.json_writer(output_dir, "diff.json")
    try:
        found = with_progress(otxgraph.diff, model, other, **flags)
    except CompiledGraphError:
        from otxgraph.cli.partitions import report_partitions

        report_partitions(model, flags | {"node": node}, output_dir, as_json)
        return
    result = found._result if node is None else replace(found._result, node=found._node(node))
    emit(result, as_json, show_diff, save(result))


@click.command()
@click.argument("model")
@click.option("--level", metavar="LEVEL", help="Use ORT's graph at this level, not the file's.")
@click.option("--conv", is_flag=True, help="Make convolutions anchors too.")
@click.option("--anchors", metavar="OPS", help="Replace the anchor ops.")
@click.option("--stops", metavar="OPS", help="Replace the stop ops.")
@click.option("--elementwise", metavar="OPS", help="Replace the elementwise ops.")
@click.option("--profile", metavar="FILE", help="Order the groups as this ORT profile ran.")
@options.runtime
@options.session_but_level
@options.running(hidden=True)
@options.output("For grouped_execution_order.txt and matmul_related_nodes.txt.")
@options.as_json
def clusters(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Find the elementwise work around each MatMul of MODEL."""
    from otxgraph.cli.console import emit
    from otxgraph.report.cluster_files import write_cluster_files
    from otxgraph.report.views.clusters import show_clusters

    found = otxgraph.clusters(model, **options.given(flags))
    written = write_cluster_files(found._result, output_dir) if output_dir else []
    emit(found._result, as_json, partial(show_clusters, graph=found._graph), written)


COMMANDS = diff, clusters
