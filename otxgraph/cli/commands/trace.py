"""``otxgraph trace``."""

from pathlib import Path

import click

import otxgraph
from otxgraph.cli import options, outputs


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--model",
    multiple=True,
    metavar="MODEL",
    help="The model that was profiled. Or repeat it, with the graph that each session saved.",
)
@options.python
@options.output("For trace.json.")
@options.as_json
def trace(
    files: tuple[str, ...],
    model: tuple[str, ...],
    python: str | None,
    output_dir: Path | None,
    as_json: bool,
) -> None:
    """Read recordings of ORT, ncu, nsys or TensorRT made elsewhere.

    Files of one run are joined. With two ORT profiles and --model, their difference is
    attributed to rewrites.
    """
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.views.trace import show_trace

    if output_dir and (output_dir / "trace.json").resolve() in {Path(f).resolve() for f in files}:
        raise otxgraph.OtxgraphError(
            f"{output_dir / 'trace.json'}: is an input, and would be replaced. Choose another -o."
        )
    save = outputs.json_writer(output_dir, "trace.json")
    result = with_progress(otxgraph.trace, files, model=model, python=python)._result
    emit(result, as_json, show_trace, save(result))
