"""Results on standard output; progress, warnings and errors on standard error."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from otxgraph.cli.endings import printing
from otxgraph.cli.options import WARNED, given
from otxgraph.common import rows
from otxgraph.report.screen import say

Shown = TypeVar("Shown")

_PIPED_SIZE = 120, 36
_REDRAW_S = 0.2


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def _console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.size = _PIPED_SIZE
    return console


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Redrawn only between timed runs, so that it takes no time from them."""
    console = _console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    settings = {"auto_refresh": False, "transient": True, "disable": not console.is_terminal}
    with Progress(*columns, console=console, **settings) as bar:  # type: ignore[arg-type]
        task = bar.add_task("", total=1)
        drawn = 0.0

        def update(stage: str, done: float) -> None:
            nonlocal drawn
            if stage != bar.tasks[0].description or time.monotonic() - drawn > _REDRAW_S:
                bar.update(task, description=stage, completed=done, refresh=True)
                drawn = time.monotonic()

        yield update


def with_progress(function: Callable[..., Shown], *arguments: object, **flags: object) -> Shown:
    """Call a function of the library with the flags that were given, and show its progress."""
    with _progress_bar() as progress:
        return function(*arguments, progress=progress, **given(flags))


def emit(
    result: Shown,
    as_json: bool,
    show: Callable[[Console, Shown], None],
    written: Iterable[Path] = (),
) -> None:
    """Print a result, its warnings, and where its files are."""
    out, err = _console(), _console(stderr=True)
    context = click.get_current_context(silent=True)
    with printing():
        if as_json:
            print(json.dumps(rows.as_json(result), allow_nan=False))
        else:
            show(out, result)
        for warning in getattr(result, "warnings", ()):
            if not (context and warning == context.meta.get(WARNED)):
                say(err, f"Warning: {warning}", "yellow")
        for path in written:
            say(err if as_json else out, f"Wrote {path}")
