"""Lines and tables for the terminal, in which names from a model stay text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from otxgraph.common.units import duration, interval
from otxgraph.report.text import printable
from otxgraph.report.words import gains

VERDICT_STYLES = {"faster": "green", "slower": "bold red", "within_noise": "dim"}
GAIN_HEADERS = "Rewrite", "Optimizers", ">Gain  ", ">95% interval"

TableRow = tuple[list[str], str]  # Its cells and its style.


def say(console: Console, line: str | None, style: str = "") -> None:
    """Print a line that may hold names from a model. They are never markup or control codes."""
    if line is not None:
        console.print(Text(printable(line), style), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[tuple[Sequence[object], str]]) -> Table:
    """A header that starts with ``>`` makes a right-aligned column that never wraps."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        if header.startswith(">"):
            made.add_column(header[1:], justify="right", no_wrap=True)
        else:
            made.add_column(header, overflow="fold")
    for cells, style in rows:
        made.add_row(*(Text(printable(cell)) for cell in cells), style=style)
    return made


def gain_cells(gain: gains.Measured) -> list[str]:
    """A gain and its interval. The last two places are for the mark of one within noise."""
    mark = " ~" if gain.verdict == "within_noise" else "  "
    return [duration(gain.gain_us, "+") + mark, interval(gain.low_us, gain.high_us)]


def gain_row(label: str, optimizers: str, gain: gains.Measured, style: str = "") -> TableRow:
    """A row under ``GAIN_HEADERS``. Its style is that of its verdict, unless one is given."""
    return [label, optimizers, *gain_cells(gain)], style or VERDICT_STYLES[gain.verdict]


def sum_row(label: str, gain_us: float) -> TableRow:
    """A row under ``GAIN_HEADERS`` for a gain that has no interval."""
    return [label, "", duration(gain_us, "+") + "  ", ""], "dim"
