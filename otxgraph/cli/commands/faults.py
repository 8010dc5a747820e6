"""The commands that look for faults: ``check``, ``conformance`` and ``doctor``."""

import sys
from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, task_flags


@click.command()
@click.argument("model")
@options.runtime
@options.session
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
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.views.check import show_check
    from otxgraph.workflows.check.run import FILE_NAME

    source = task_flags.open_task(model, flags)
    result = with_progress(otxgraph.check, source, output_dir=output_dir, **flags)
    written = [output_dir / FILE_NAME] if output_dir else []
    written += map(Path, result.reproducer.files if result.reproducer else ())
    emit(result._result, as_json, show_check, written)
    sys.exit(1 if result.first_level else 0)


@click.command()
@click.option("--include", multiple=True, metavar="REGEX", help="Run only these. Repeatable.")
@click.option("--exclude", multiple=True, metavar="REGEX", help="Leave these out. Repeatable.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="node, simple or real. Repeatable. Default: node and simple.",
)
@click.option("--download", is_flag=True, help="Fetch the cases that onnx does not ship.")
@options.runtime
@options.session
@click.option("--threads", type=int, metavar="N", help="Intra-op threads. Default: 1.")
@click.option("--junit", type=click.Path(path_type=Path), metavar="FILE", help="Write JUnit XML.")
@options.output("For conformance.json, junit.xml and the broken cases.")
@options.as_json
def conformance(output_dir: Path | None, junit: Path | None, as_json: bool, **flags: Any) -> None:
    """Run ONNX's own test suite at every level.

    Exits 1 if a case is wrong, or broken by optimization.
    """
    from otxgraph.analysis.conformance import FAULTS
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.views.conformance import show_conformance
    from otxgraph.workflows.conformance import FILE_NAMES

    result = with_progress(otxgraph.conformance, output_dir=output_dir, junit=junit, **flags)
    written = [output_dir / name for name in FILE_NAMES] if output_dir else []
    emit(result._result, as_json, show_conformance, written + ([junit] if junit else []))
    sys.exit(1 if any(result.counts[outcome] for outcome in FAULTS) else 0)


@click.command()
@options.python
@options.as_json
def doctor(python: str | None, as_json: bool) -> None:
    """Check ONNX Runtime, its providers, Graphviz and the GPU tools."""
    from otxgraph.cli.console import emit
    from otxgraph.report.views.doctor import show_doctor
    from otxgraph.workflows.doctor import doctor as examine

    emit(examine(python), as_json, show_doctor)


COMMANDS = check, conformance, doctor
