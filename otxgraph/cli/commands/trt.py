"""``otxgraph trt``."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import otxgraph
from otxgraph.cli import options

_F = TypeVar("_F", bound=Callable[..., Any])
_PATH = click.Path(path_type=Path, readable=False)
_model = click.option("--model", metavar="MODEL", help="The ONNX model, to compare with ORT.")


@click.group()
def trt() -> None:
    """Build, profile, draw and compare TensorRT engines."""


def _flag(name: str, *short: str, help: str) -> Callable[[_F], _F]:
    """Spelled as in trt-engine-explorer, or with a hyphen."""
    return click.option(f"--{name}", f"--{name.replace('_', '-')}", *short, is_flag=True, help=help)


@trt.command(context_settings={"ignore_unknown_options": True})
@click.argument("source", metavar="INPUT", type=_PATH)
@click.argument("outdir", type=_PATH)
@click.argument("trtexec_options", nargs=-1)
@_flag("print_only", help="Print trtexec's commands and run nothing.")
@_flag("build_engine", "-b", help="Build the engine.")
@_flag("profile_engine", "-p", help="Profile the engine.")
@_flag("draw_engine", "-d", help="Draw the engine.")
@click.option("--trtexec", metavar="EXE", help="trtexec, if it is not on PATH.")
@options.as_json
def process(
    source: Path, outdir: Path, trtexec_options: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    """Build, profile and draw INPUT, an ONNX file or an engine.

    All steps run unless some are chosen. Write trtexec's options without their dashes, as
    noTF32 shapes=input_ids:32x512.
    """
    from otxgraph.cli.console import emit, with_progress
    from otxgraph.trt.report.terminal import show_commands
    from otxgraph.trt.workflows import process as trt_process

    for path in (source, outdir):
        if str(path).startswith("-"):
            raise click.NoSuchOption(str(path))
    steps = [step for step in trt_process.STEPS if flags.pop(f"{step}_engine")]
    result = with_progress(
        trt_process.process, source, outdir, trtexec_options, steps=steps, **flags
    )
    emit(result._result, as_json, show_commands, result.files)


@trt.command()
@click.argument("graph", type=_PATH)
@click.argument("profile", type=_PATH, required=False)
@click.option("-o", "--output", type=_PATH, metavar="PATH", help="A folder, or a name in .svg.")
@options.as_json
def draw(graph: Path, profile: Path | None, output: Path | None, as_json: bool) -> None:
    """Draw an engine's layers as GRAPH.svg, with the times in PROFILE."""
    from otxgraph.cli.console import emit
    from otxgraph.trt.rows import DrawResult

    if output and output.suffix.lower() != ".svg":
        output /= f"{graph.name}.svg"
    warnings: list[str] = []
    path = otxgraph.trt.draw(graph, *filter(None, [profile]), output=output, warnings=warnings)
    emit(DrawResult(str(path), warnings=warnings), as_json, lambda *_: None, [path])


@trt.command()
@click.argument("file", type=_PATH)
@options.output("Also write it there, as NAME.metadata.json.")
@options.as_json
def log(file: Path, output_dir: Path | None, as_json: bool) -> None:
    """Print a build or profile log as JSON: device, options and performance."""
    from otxgraph.cli.console import emit
    from otxgraph.common import rows
    from otxgraph.common.files import write_atomically
    from otxgraph.trt.workflows import engines as workflow

    result = workflow.read_log(file)
    text = json.dumps(rows.as_json(result), indent=2)
    name = f"{file.name.removesuffix('.log')}.metadata.json"
    written = [write_atomically(output_dir / name, text)] if output_dir else []
    emit(result, as_json or bool(written), lambda *_: print(text), written)


def _engine(argument: str) -> str | list[str]:
    """One path, or an engine's files with commas between them."""
    files = argument.split(",")
    return files if len(files) > 1 and all(map(os.path.isfile, files)) else argument


@trt.command()
@click.argument("engine", nargs=-1, required=True)
@_model
@options.runtime
@options.session
@options.output("For report.html.")
@options.as_json
def layers(engine: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Map an engine's layers to ONNX nodes, and flag the wasteful ones.

    ENGINE is its files; or its folder, its path or one of the files named after it.
    """
    from otxgraph.cli.console import emit
    from otxgraph.trt.report.terminal import show_layers

    files = engine if len(engine) > 1 else _engine(engine[0])
    result = otxgraph.trt.layers(files, **options.given(flags))
    emit(result._result, as_json, show_layers, _page(flags))


@trt.command()
@click.argument("a")
@click.argument("b")
@_model
@click.option("--model-b", metavar="MODEL", help="B's ONNX model, if that is another file.")
@options.runtime
@options.session
@options.output("For report.html.")
@options.as_json
def compare(a: str, b: str, as_json: bool, **flags: Any) -> None:
    """Attribute the difference between engines A and B to groups of layers.

    Each is an engine's folder, its path or one of the files named after it; or its files with
    commas between them.
    """
    from otxgraph.cli.console import emit
    from otxgraph.trt.report.terminal import show_comparison

    result = otxgraph.trt.compare(_engine(a), _engine(b), **options.given(flags))
    emit(result._result, as_json, show_comparison, _page(flags))


@trt.command()
@click.argument("model")
@options.runtime
@options.session
@options.running()
@click.option("--budget", type=float, metavar="SECONDS", help="Also run it, timing for this long.")
@options.output("For report.html.")
@options.as_json
def partitions(model: str, output_dir: Path | None, as_json: bool, **flags: Any) -> None:
    """List what ORT's TensorRT provider takes of MODEL, and what falls back.

    Here --provider auto is tensorrt. Any provider that compiles nodes will do. --timeout is
    3600 by default, since TensorRT is silent while it builds.
    """
    from otxgraph.cli.partitions import report_partitions

    if flags["provider"] == "auto":
        del flags["provider"]
    report_partitions(model, flags, output_dir, as_json)


def _page(flags: dict[str, Any]) -> list[Path]:
    from otxgraph.report.templating import REPORT_FILE

    return [flags["output_dir"] / REPORT_FILE] if flags["output_dir"] else []
