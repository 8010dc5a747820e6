"""``otxgraph web``."""

from pathlib import Path
from typing import Any

import click

import otxgraph
from otxgraph.cli import options, outputs


@click.command()
@click.argument("model", required=False)
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="wasm (the default), webgl or webgpu. Repeatable.",
)
@click.option(
    "--run_config",
    "--run-config",
    "run_config",
    metavar="FILE",
    help="A configuration of onnxruntime-web-benchmark. Default without MODEL: run_config.json.",
)
@click.option(
    "--ort-web", metavar="VERSION|DIR", help="onnxruntime-web: a version on npm, or a local build."
)
@click.option("--chromium", metavar="EXE", help="Default: OTXGRAPH_CHROMIUM, or one on PATH.")
@options.running()
@options.python
@options.session
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="When a page counts as hung. Default: 120."
)
@options.budget
@click.option("--ablate", is_flag=True, help="On wasm, also time the optimizers one by one.")
@options.output("For report.html, trace.json and web.json. Default: otxgraph-out/NAME-web.")
@options.as_json
def web(model: str | None, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """Time MODEL with onnxruntime-web in headless Chromium."""
    from otxgraph.browser.run import RESULT_FILE, TRACE_FILE
    from otxgraph.browser.terminal import show_web
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.templating import REPORT_FILE

    source = model or flags["run_config"] or "run_config"
    directory = output_dir or outputs.default_directory(
        source, "-web", RESULT_FILE if model else None
    )
    result = with_progress(otxgraph.web, model, output_dir=directory, **flags)
    written = [directory / REPORT_FILE] if result.explanation else []
    emit(result._result, as_json, show_web, [*written, directory / TRACE_FILE])
