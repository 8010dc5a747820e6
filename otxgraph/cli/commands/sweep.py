"""``otxgraph sweep``."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from otxgraph.cli import options
from otxgraph.common.errors import OtxgraphError


@options.repeatable(
    dims=("NAME=N,N", "Sizes of a symbolic dimension. Repeatable."),
    threads=("N,N", "Numbers of intra-op threads. Default: ORT's."),
    provider=("NAME,NAME", "auto (the default), cpu, cuda, webgpu, or ORT's own names."),
)
@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL... | FILE.toml")
@options.runtime
@options.session
@options.running()
@click.option("--budget", type=float, metavar="SECONDS", help="For timing each cell. Default: 30.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the cells on dask.distributed.")
@options.output("For the cells, sweep.html and sweep.csv. Default: otxgraph-out/sweep.")
@options.as_json
def sweep(models: tuple[str, ...], output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure each rewrite's gain over models, dimensions, threads and providers.

    Run it again to resume. Flags take the place of a TOML file's settings.
    """
    from otxgraph.api import sweep as api
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.exports.sweep import sweep_tables
    from otxgraph.report.views.sweep import show_sweep
    from otxgraph.workflows.sweep.run import FILE_NAMES

    source = click.get_current_context().get_parameter_source
    given = {name: v for name, v in flags.items() if source(name) is not ParameterSource.DEFAULT}
    if "provider" in given:
        given["providers"] = [n.strip() for text in given.pop("provider") for n in text.split(",")]
    if "threads" in given:
        given["threads"] = _numbers(",".join(given["threads"]), "--threads", "1,2,4")
    dims: dict[str, list[int]] = {}
    for text in given.pop("dims", ()):
        name, _, sizes = text.rpartition("=")
        dims.setdefault(name, []).extend(
            _numbers(sizes if name else "", f"--dim {text}", "NAME=8,64")
        )
    directory = output_dir or Path("otxgraph-out", "sweep")
    found = with_progress(api.sweep, models, dims=dims, output_dir=directory, **given)
    result = found._result
    written = [directory / name for name in FILE_NAMES if result.measured]
    emit(sweep_tables(result), as_json, lambda console, _: show_sweep(console, result), written)
    if not result.measured:
        raise OtxgraphError(f"No cell could be measured. {result.cells[0].error}")


def _numbers(text: str, flag: str, example: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise OtxgraphError(f"{flag}: needs whole numbers. Write it as {example}.") from None
