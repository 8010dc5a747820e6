"""``otxgraph compare``."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from otxgraph.cli import options


@options.repeatable(**options.FOR_EACH_SIDE)
@click.command()
@click.argument("a")
@click.argument("b", required=False)
@click.option(
    "--fail-on",
    multiple=True,
    metavar="GATE",
    help="Exit 1 on lost-fusion, slower=5% or outputs. Repeatable.",
)
@click.option("--save-baseline", metavar="FILE", help="Record A alone, as a file to commit.")
@options.runtime
@options.session
@options.running()
@options.budget
@options.output("For compare.html, compare.md and compare.json.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@options.as_json
def compare(
    a: str,
    b: str | None,
    save_baseline: str | None,
    output_dir: Path | None,
    markdown: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """List the fusions that B lost and gained against A, and what that did to its latency.

    Each is a model, a capture or a baseline file. Without B, A is compared with itself under
    another --python or --session-options, or under two --provider flags.
    """
    from otxgraph.analysis.compare.rows import BaselineResult
    from otxgraph.api import compare as api
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.exports.comparison import comparison_markdown
    from otxgraph.report.views.compare import show_comparison
    from otxgraph.workflows.compare.run import FILE_NAMES

    if markdown and as_json:
        raise click.UsageError("--markdown and --json both print the result. Choose one.")
    if click.get_current_context().get_parameter_source("seed") is ParameterSource.DEFAULT:
        del flags["seed"]
    flags = {name: value for name, value in options.given(flags).items() if value != ()}
    if save_baseline is not None:
        single = {name: flags.pop(name) for name in ("provider", "python") if name in flags}
        if b or output_dir or "fail_on" in flags or any(len(v) > 1 for v in single.values()):
            raise click.UsageError(
                "--save-baseline records one model and compares nothing. Drop B, --fail-on, -o "
                "and any second --python or --provider."
            )
        flags |= {name: values[0] for name, values in single.items()}
        warnings = with_progress(api.save_baseline, a, save_baseline, **flags)
        saved = BaselineResult(save_baseline, warnings=warnings)
        emit(saved, as_json, lambda *_: None, [Path(save_baseline)])
        return
    result = with_progress(api.compare, a, b, output_dir=output_dir, **flags)
    if markdown:
        # As UTF-8 even where a pipe has another encoding, since it is bound for a web page.
        click.echo(comparison_markdown(result._result).encode(errors="replace"), nl=False)
    else:
        written = [output_dir / name for name in FILE_NAMES] if output_dir else []
        emit(result._result, as_json, show_comparison, written)
    sys.exit(0 if result.passed else 1)
