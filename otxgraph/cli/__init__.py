"""The ``otxgraph`` command. Heavy modules are imported inside the commands."""

import gc
import sys

from otxgraph.cli import endings
from otxgraph.cli.spelling import spell_out


def main() -> None:
    """Run the command line."""
    gc.set_threshold(100_000)  # At the default, graphs that live to the end are scanned many times.
    spell_out(sys.stdout, sys.stderr)
    endings.run(_start)


def _start() -> None:
    from otxgraph.cli.group import group  # Late, so that Ctrl-C is quiet while click loads.

    group(prog_name="otxgraph")
