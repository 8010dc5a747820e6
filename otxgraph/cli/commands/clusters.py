"""``otxgraph clusters``."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options


@click.command()
@click.argument("model")
@click.option("--level", metavar="LEVEL", help="Use ORT's graph at this level, not the file's.")
@click.option("--conv", is_flag=True, help="Make convolutions anchors too.")
@click.option("--anchors", metavar="OPS", help="Replace the anchor ops.")
@click.option("--stops", metavar="OPS", help="Replace the stop ops.")
@click.option("--elementwise", metavar="OPS", help="Replace the elementwise ops.")
@click.option("--profile", metavar="FILE", help="Order the groups as this ORT profile ran.")
@options.runtime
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
