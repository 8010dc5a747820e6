"""The top command: finding its subcommands, and ending on bad input."""

import sys
from contextlib import suppress
from typing import Any

import click

from otxgraph.cli import options
from otxgraph.cli.commands import compare, faults, speed, structure, sweep, trace, trt, web
from otxgraph.cli.endings import BAD_INPUT, CLOSED_PIPE, Ending, printing
from otxgraph.common.errors import OtxgraphError


class _Commands(click.Group):
    """Bad input ends with a short message and status 2. Only bugs show a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with printing():  # --help and --version.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (OtxgraphError, click.UsageError) as error:
            from otxgraph.report.text import printable

            message = error.format_message() if isinstance(error, click.UsageError) else str(error)
            with suppress(OSError):
                click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
            sys.exit(BAD_INPUT)
        except BrokenPipeError:
            raise Ending(CLOSED_PIPE) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="otxgraph")
def group() -> None:
    """Why did an ONNX Runtime optimization make this model faster, slower or wrong?

    MODEL is a path, hf://OWNER/REPO/FILE or its link, example:encoder or example:cnn.
    """


def _checking_packages(command: click.Command) -> click.Command:
    """Have a command warn of clashing ORT packages at once, since they may be why it fails."""
    if isinstance(command, click.Group):
        for each in command.commands.values():
            _checking_packages(each)
    elif run := command.callback:

        def warn_and_run(**flags: Any) -> Any:
            from otxgraph.common.packages import clash, distributions, own_ort_file

            if warning := clash(distributions(own_ort_file()), sys.executable):
                click.get_current_context().meta[options.WARNED] = warning
                click.echo(f"Warning: {warning}", err=True)
            return run(**flags)

        command.callback = warn_and_run
    return command


for command in (*speed.COMMANDS, *structure.COMMANDS, *faults.COMMANDS):
    group.add_command(_checking_packages(command))
for command in (compare.compare, sweep.sweep, trace.trace, trt.trt, web.web):
    group.add_command(_checking_packages(command))
