"""Lines and tables for the terminal, in which names from a model stay text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from otxgraph.analysis.results.records import Record
from otxgraph.analysis.rows import EstimateRow
from otxgraph.analysis.statistics import Estimate
from otxgraph.common.units import duration, interval
from otxgraph.report.text import printable

VERDICT_STYLES = {"faster": "green", "slower": "bold red", "within_noise": "dim"}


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


def gain_cells(gain: EstimateRow | Estimate | Record) -> list[str]:
    """A gain and its interval. The last two places are for the mark of one within noise."""
    if isinstance(gain, dict):  # TRANSITIONAL
        gain = EstimateRow(gain["gain_us"], gain["low_us"], gain["high_us"], gain["verdict"])
    mark = " ~" if gain.verdict == "within_noise" else "  "
    return [duration(gain.gain_us, "+") + mark, interval(gain.low_us, gain.high_us)]
