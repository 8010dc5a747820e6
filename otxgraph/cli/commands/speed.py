"""The commands that time one model: ``explain``, ``report``, ``bench`` and ``advise``."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, outputs, task_flags
from otxgraph.common.errors import CompiledGraphError

FORMATS = ("csv", "markdown", "perfetto", "model-explorer", "netron")
_no_source = click.option(
    "--no-source", is_flag=True, help="Leave out the model's classes, files and lines of code."
)


@options.repeatable(**options.FOR_EACH_SIDE)
@click.command()
@click.argument("model")
@click.argument("other", required=False)
@options.runtime
@options.session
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
@_no_source
@options.output("For report.html and the capture. Default: otxgraph-out/NAME.")
@options.as_json
def explain(
    model: str, other: str | None, output_dir: Path | None, as_json: bool, **flags: Any
) -> None:
    """Measure what each of ORT's rewrites gains on MODEL.

    Given OTHER, or --session-options, --provider or --python twice, explain what that change does
    to the time and to the outputs, layer by layer.
    """
    from otxgraph.capture.file import FILE_NAME
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.templating import REPORT_FILE
    from otxgraph.report.views.explain import show_explanation

    given = {name: flags.pop(name) for name in options.FOR_EACH_SIDE}
    is_pair = bool(other) or any(len(values) > 1 for values in given.values())
    flags |= {
        name: values[0] if len(values) == 1 else values or None for name, values in given.items()
    }
    flags["provider"] = flags["provider"] or "auto"
    ending = f"-{outputs.default_directory(other or 'changed').name}" if is_pair else ""
    directory = output_dir or outputs.default_directory(model, ending, FILE_NAME)
    opened, source = task_flags.open_task(model, flags), not flags.pop("no_source")
    try:
        result = with_progress(
            partial(otxgraph.explain, budget=None),
            opened,
            other,
            output_dir=directory,
            source=source,
            **flags,
        )
    except CompiledGraphError:
        from otxgraph.cli.partitions import report_partitions

        if is_pair:
            raise
        report_partitions(opened, flags, directory, as_json, timed=True)
        return
    emit(result._result, as_json, show_explanation, [directory / REPORT_FILE])


@click.command()
@click.argument("capture", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--export",
    "formats",
    multiple=True,
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Also write files for another tool. Repeatable.",
)
@click.option(
    "--svg",
    multiple=True,
    metavar="WHAT",
    help="Draw rewrite-N, fusion-N or cluster-N, as the page names it, or graph-LEVEL. Repeatable.",
)
@click.option("--dot", multiple=True, metavar="WHAT", help="The same, as Graphviz's DOT.")
@_no_source
@options.output("For report.html and the exports. Default: beside the capture.")
@options.as_json
def report(
    capture: Path,
    formats: tuple[str, ...],
    svg: tuple[str, ...],
    dot: tuple[str, ...],
    no_source: bool,
    output_dir: Path | None,
    as_json: bool,
) -> None:
    """Show a CAPTURE again, and write its page and exports, without ORT."""
    from otxgraph.cli.console import emit
    from otxgraph.report.views.explain import show_explanation
    from otxgraph.workflows.report import run_report

    directory = output_dir or (capture if capture.is_dir() else capture.parent)
    result, written = run_report(capture, directory, formats, svg, dot, not no_source)
    emit(result, as_json, show_explanation, written)


@click.command()
@click.argument("model")
@options.runtime
@options.session
@options.running()
@task_flags.flags
@options.budget
@options.output("For bench.json.")
@options.as_json
def bench(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure latency, throughput, load time and memory of MODEL at each level."""
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.views.bench import show_bench

    opened = task_flags.open_task(model, flags)
    save = outputs.json_writer(output_dir, "bench.json")
    result = with_progress(otxgraph.bench, opened, **flags)._result
    emit(result, as_json, show_bench, save(result))


@click.command()
@click.argument("model")
@options.runtime
@options.session
@options.running()
@click.option("--no-timing", is_flag=True, help="Give the diagnosis alone; run nothing.")
@click.option("--apply", is_flag=True, help="Search for a faster model, and write it to -o DIR.")
@click.option(
    "--allow-interface-change",
    is_flag=True,
    help="Let --apply fix input sizes and drop outputs.",
)
@click.option("--allow-lossy", is_flag=True, help="Let --apply quantize and approximate.")
@click.option(
    "--min-sqnr", type=float, metavar="DB", help="What lossy outputs must reach. Default: 30."
)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="For remedies, 45 by default. With --apply for everything, 80 or more by default.",
)
@options.output("For advice.json, and with --apply the model and its session options.")
@options.as_json
def advise(
    model: str, no_timing: bool, output_dir: Path | None, as_json: bool, **flags: Any
) -> None:
    """Say why ORT's fusions miss MODEL, and time the remedies."""
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.views.advise import show_advice
    from otxgraph.workflows.advise.run import FILE_NAME

    result = with_progress(
        otxgraph.advise, model, timing=not no_timing, output_dir=output_dir, **flags
    )
    written = [output_dir / FILE_NAME] if output_dir else []
    written += map(Path, result.applied.files if result.applied else ())
    emit(result._result, as_json, show_advice, written)


COMMANDS = explain, report, bench, advise
