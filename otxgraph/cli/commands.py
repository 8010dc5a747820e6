"""Thin commands over the workflows."""

import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options
from otxgraph.errors import OtxgraphError


class _Commands(click.Group):
    """Bad input ends with a short message and status 2. Only bugs show a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (OtxgraphError, click.UsageError) as error:
            from otxgraph.report.text import printable

            message = error.format_message() if isinstance(error, click.UsageError) else str(error)
            click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    """Leave defaults to the library."""
    return {name: value for name, value in flags.items() if value is not None}


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="otxgraph")
def commands() -> None:
    """Why did an ONNX Runtime optimization make this model faster, slower or wrong?

    MODEL is a path, hf://OWNER/REPO/FILE, example:encoder or example:cnn.
    """


@commands.command()
@click.argument("model")
@options.runtime
@options.running()
@click.option("--budget", type=float, metavar="SECONDS", help="Time for timing. Default: 30.")
@click.option("--ablate", is_flag=True, help="Check the gains by timing optimizers one by one.")
@click.option("--ncu", is_flag=True, help="Read kernel counters with Nsight Compute.")
@options.output("For report.html and the capture. Default: otxgraph-out/NAME.")
@options.as_json
def explain(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure what each of ORT's rewrites gains on MODEL."""
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.report import html, terminal

    name = re.sub(r"^(hf://|example:)|\.onnx$", "", model)
    name = re.sub(r"[^\w.]+", "-", name if model.startswith("hf://") else Path(name).name)
    directory = output_dir or Path("otxgraph-out", name.strip(".-")[-100:] or "model")
    with progress_bar() as progress:
        result = otxgraph.explain(model, output_dir=directory, progress=progress, **_given(flags))
    emit(result.to_dict(), as_json, terminal.show_explanation, [directory / html.FILE_NAME])


@commands.command()
@click.argument("capture", type=click.Path(path_type=Path, readable=False))
@options.output("For report.html. Default: beside the capture.")
@options.as_json
def report(capture: Path, output_dir: Path | None, as_json: bool) -> None:
    """Show a CAPTURE again and write its page, without ORT."""
    from otxgraph.cli.console import emit
    from otxgraph.report import html, terminal

    result = otxgraph.open_capture(capture)
    directory = output_dir or (capture if capture.is_dir() else capture.parent)
    result.warnings.extend(html.write_report(result, directory))
    emit(result.to_dict(), as_json, terminal.show_explanation, [directory / html.FILE_NAME])


@commands.command()
@click.argument("model")
@options.runtime
@options.running(hidden=True)
@options.output("For diff.json.")
@options.as_json
def diff(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """List ORT's rewrites of MODEL at each level, without running it."""
    from otxgraph.cli.console import emit, progress_bar
    from otxgraph.files import write_atomically
    from otxgraph.report.terminal import show_diff

    with progress_bar() as progress:
        result = otxgraph.diff(model, progress=progress, **_given(flags)).to_dict()
    written = [write_atomically(output_dir / "diff.json", json.dumps(result))] if output_dir else []
    emit(result, as_json, show_diff, written)


@commands.command()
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
    from otxgraph.report.terminal import show_clusters

    found = otxgraph.clusters(model, **_given(flags))
    result = found.to_dict()
    ops = {} if as_json else {name: data["op"] for name, data in found.graph().nodes(data=True)}
    written = write_cluster_files(result, output_dir) if output_dir else []
    emit(result, as_json, partial(show_clusters, ops=ops), written)


@commands.command()
@options.python
@options.as_json
def doctor(python: str | None, as_json: bool) -> None:
    """Check ONNX Runtime, its providers, Graphviz and the GPU tools."""
    from otxgraph.cli.console import emit
    from otxgraph.report.terminal import show_doctor
    from otxgraph.workflows.doctor import doctor as examine

    emit(examine(python), as_json, show_doctor)
