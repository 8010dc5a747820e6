"""Flags that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

_F = TypeVar("_F", bound=Callable[..., Any])
WARNED = "otxgraph.warned"  # In click's context: a warning that has been printed.


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Leave defaults to the library."""
    return {name: value for name, value in flags.items() if value is not None}


def _pairs(convert: Callable[[str], Any], example: str) -> Callable[..., dict[str, Any]]:
    """A callback that reads repeated NAME=VALUE flags."""

    def parse(
        context: click.Context, flag: click.Parameter, values: tuple[str, ...]
    ) -> dict[str, Any]:
        found = {}
        for value in values:
            # An option's value may hold "=", and so may a model's own names.
            name, equals, text = value.partition("=") if convert is str else value.rpartition("=")
            try:
                if not (name and equals):
                    raise ValueError
                found[name] = convert(text)
            except ValueError:
                raise click.BadParameter(f"{value!r}. Write it as {example}.") from None
        return found

    return parse


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"(\d+([xX,]\d+)*)?", text):
        raise ValueError
    return tuple(map(int, re.findall(r"\d+", text)))


def together(*options: Callable[[Any], Any]) -> Callable[[_F], _F]:
    """Several flags as one decorator."""

    def apply(command: _F) -> _F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


python = click.option("--python", metavar="EXE", help="Use the ONNX Runtime of another Python.")
budget = click.option(
    "--budget", type=float, metavar="SECONDS", help="The most time for timing. Default: up to 30."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

runtime = together(
    click.option(
        "--provider",
        default="auto",
        metavar="NAME",
        help="auto (the default), cpu, cuda, tensorrt, webgpu, or ORT's own name.",
    ),
    click.option("--device-id", type=int, default=0, metavar="N", help="Which GPU."),
    click.option(
        "--provider-option",
        "provider_options",
        multiple=True,
        metavar="K=V",
        callback=_pairs(str, "KEY=VALUE"),
        help="An option for the provider. Repeatable.",
    ),
    python,
    click.option(
        "--custom-ops",
        multiple=True,
        metavar="LIBRARY",
        help="A shared library of custom operators. Repeatable.",
    ),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="When a silent ORT counts as hung. Default: 300.",
    ),
)


level = click.option(
    "--level",
    metavar="LEVEL",
    help="The level that you deploy: disable, basic, extended, layout or all (the default).",
)
session_but_level = together(
    click.option(
        "--session-config",
        multiple=True,
        metavar="K=V",
        callback=_pairs(str, "KEY=VALUE"),
        help="A session configuration entry. Repeatable.",
    ),
    click.option(
        "--without",
        multiple=True,
        metavar="OPTIMIZER",
        help="Disable it in every session. Repeatable.",
    ),
    click.option(
        "--fix-dim",
        multiple=True,
        metavar="NAME=N",
        callback=_pairs(int, "NAME=128"),
        help="Have ORT take a symbolic dimension as fixed. It also sets --dim. Repeatable.",
    ),
    click.option(
        "--provider-library",
        multiple=True,
        metavar="PATH",
        help="The shared library of a plugin provider. Repeatable.",
    ),
    click.option(
        "--session-options",
        multiple=True,
        metavar="FILE",
        help="A session_options.json, as `advise --apply` writes. Flags override it.",
    ),
)
session = together(level, session_but_level)


def running(hidden: bool = False) -> Callable[[_F], _F]:
    """Flags of a run.

    A command that only optimizes takes them too, hidden and unused, so that one set of flags
    serves every command.
    """

    def option(*names: str, **settings: Any) -> Callable[[Any], Any]:
        return click.option(*names, hidden=hidden, expose_value=not hidden, **settings)

    return together(
        option("--threads", type=int, metavar="N", help="Intra-op threads. Default: ORT's."),
        option(
            "--dim",
            "dims",
            multiple=True,
            metavar="NAME=N",
            callback=_pairs(int, "NAME=128"),
            help="The size of a symbolic dimension. Repeatable.",
        ),
        option(
            "--shape",
            "shapes",
            multiple=True,
            metavar="INPUT=AxB",
            callback=_pairs(_shape, "INPUT=1x3x224x224"),
            help="The whole shape of an input. Repeatable.",
        ),
        option(
            "--inputs",
            metavar="PATH",
            help="Some or all inputs: .npz, .npy, .pb, Polygraphy's JSON or test_data_set_0.",
        ),
        option("--seed", type=int, default=0, metavar="N", help="For generated inputs."),
    )


def output(description: str) -> Callable[[_F], _F]:
    kind = click.Path(path_type=Path, readable=False)
    return click.option("-o", "--output-dir", type=kind, metavar="DIR", help=description)


FOR_EACH_SIDE = {
    "provider": ("NAME", "auto (the default), cpu, cuda, webgpu... Twice: for A, then for B."),
    "python": ("EXE", "Use the ONNX Runtime of another Python. Twice: for A, then for B."),
    "session_options": ("FILE", "A session_options.json. Twice: for A, then for B."),
}


def repeatable(**flags: tuple[str, str]) -> Callable[[click.Command], click.Command]:
    """Let flags, each given with its placeholder and help, collect their values as text."""

    def apply(command: click.Command) -> click.Command:
        for index, old in enumerate(command.params):
            if old.name in flags:
                metavar, text = flags[old.name]
                command.params[index] = click.Option(
                    [*old.opts, old.name], multiple=True, metavar=metavar, help=text
                )
        return command

    return apply
