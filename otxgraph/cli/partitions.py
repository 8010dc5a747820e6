"""The partition report, which ``diff`` and ``explain`` give on a provider that compiles."""

from pathlib import Path
from typing import Any

from otxgraph.cli import options
from otxgraph.common.files import StrPath


def report_partitions(
    model: StrPath,
    flags: dict[str, Any],
    output_dir: Path | None,
    as_json: bool,
    timed: bool = False,
) -> None:
    """Print the report, with those of a command's ``flags`` that apply to it."""
    import inspect

    from otxgraph.cli.console import emit, with_progress
    from otxgraph.report.templating import REPORT_FILE
    from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S
    from otxgraph.runtime.deployed import SessionArguments
    from otxgraph.trt.report.partitions import show_partitions
    from otxgraph.trt.workflows.partitions import partitions

    given: dict[str, Any] = ({"budget": DEFAULT_BUDGET_S} if timed else {}) | options.given(flags)
    taken = {*inspect.signature(partitions).parameters, *SessionArguments.__annotations__}
    known = {name: given.pop(name) for name in given.keys() & taken}
    result = with_progress(partitions, model, output_dir=output_dir, **known)
    result.warnings.extend(
        f"--{name.replace('_', '-')} does nothing on a provider that compiles."
        for name, value in given.items()
        if value
    )
    written = [output_dir / REPORT_FILE] if output_dir else []
    emit(result._result, as_json, show_partitions, written)
