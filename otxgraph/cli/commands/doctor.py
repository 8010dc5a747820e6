"""``otxgraph doctor``."""

import click

from otxgraph.cli import options


@click.command()
@options.python
@options.as_json
def doctor(python: str | None, as_json: bool) -> None:
    """Check ONNX Runtime, its providers, Graphviz and the GPU tools."""
    from otxgraph.cli.console import emit
    from otxgraph.report.views.doctor import show_doctor
    from otxgraph.workflows.doctor import doctor as examine

    emit(examine(python), as_json, show_doctor)
