"""The ``otxgraph`` command. Heavy modules are imported inside the commands."""

from otxgraph.cli import endings


def main() -> None:
    """Run the command line."""
    endings.run(_start)


def _start() -> None:
    from otxgraph.cli.group import group  # Late, so that Ctrl-C is quiet while click loads.

    group(prog_name="otxgraph")
