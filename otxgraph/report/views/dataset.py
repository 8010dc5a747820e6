"""A dataset in the terminal: its progress, and its table of levels."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from otxgraph.capture.scores import DatasetScores
from otxgraph.report.screen import say, table
from otxgraph.report.text import printable
from otxgraph.report.words.dataset import dataset_notes, dataset_table, dataset_title

_REDRAW_S = 0.2

_T = TypeVar("_T")


def with_progress_bar(samples: Iterable[_T], total: int | None) -> Iterator[_T]:
    """The same samples. The bar is drawn only between them, never during a run."""
    console = Console(stderr=True)
    shown = console.is_terminal or console.is_jupyter
    columns = "Inference", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not shown,
    ) as bar:
        task, drawn = bar.add_task("", total=total), 0.0
        for done, sample in enumerate(samples, 1):
            if time.monotonic() - drawn > _REDRAW_S:
                bar.update(task, completed=done, refresh=True)
                drawn = time.monotonic()
            yield sample


def show_dataset(console: Console, dataset: DatasetScores | None) -> None:
    """Print the ``dataset`` of a command's result, if it has one."""
    if not dataset:
        return
    console.print()
    say(console, dataset_title(dataset), "bold")
    (first, *headers), rows = dataset_table(dataset)
    styles = ["red" if row.failure else "" for row in dataset.levels]
    # Headers are the subclass's own keys, which rich would read as markup.
    right = [">" + escape(printable(header)) for header in headers]
    console.print(table([first, *right], zip(rows, styles, strict=True)))
    for note in dataset_notes(dataset):
        say(console, note)
