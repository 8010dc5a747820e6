"""What ``advise --apply`` found, in the terminal."""

import textwrap
from collections.abc import Sequence
from string import ascii_lowercase

from rich.console import Console

from otxgraph.analysis.advice import AppliedRow, ChangeRow
from otxgraph.analysis.choice import CATALOGUE, REMEDY
from otxgraph.common.units import abridged, amount, duration, interval
from otxgraph.report.screen import say, table
from otxgraph.report.text import printable, times
from otxgraph.report.words import advise as words
from otxgraph.report.words.source import where

_MOST_REJECTED = 12
_OUTCOMES = {"displaced": "a rival gained more", "assumes": "needs an assumption"}


class Notes:
    """Footnotes to a table."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}

    def mark(self, note: str) -> str:
        """What to append to a cell."""
        letter = ascii_lowercase[len(self._marks) % len(ascii_lowercase)]
        return f" {self._marks.setdefault(note, f'[{letter}]')}" if note else ""

    def show(self, console: Console) -> None:
        for note, mark in self._marks.items():
            say(console, f"{mark} {note}", "dim")


def indented(console: Console, line: str, style: str = "") -> None:
    for part in textwrap.wrap(printable(line), max(console.width - 4, 40), break_on_hyphens=False):
        say(console, f"    {part}", style)


def show_applied(console: Console, applied: AppliedRow) -> None:
    _show_rejected(console, applied)
    if applied.lossy:
        _show_lossy(console, applied)
    if applied.changes:
        say(console, "Applied, each timed against the best model before it", "bold")
        rows = [([_label(row), *_gain(row), where(row)], "") for row in applied.changes]
        console.print(table(["Change", ">Gain", ">95% interval", "Where, mostly"], rows))
        console.print()
    say(console, applied.message, "bold green" if applied.improved else "bold")
    if applied.gain_us is not None:
        spread = interval(applied.low_us, applied.high_us)
        indented(console, f"Gain on fresh samples: {duration(applied.gain_us, '+')} ({spread})")
    if applied.second_size:
        indented(console, words.second_size(applied.second_size))
    if applied.remedy and applied.python:
        indented(console, words.outputs(applied))
        for change in applied.remedy.interface:
            indented(console, change, "yellow")
        for need in applied.needs:
            indented(console, f"Needs: {need}", "yellow")
        for line in applied.python.split("\n"):
            say(console, f"    {line}")


def _label(row: ChangeRow) -> str:
    tool = "" if row.by in (CATALOGUE, REMEDY) else f" ({row.by})"
    return times(row.change + tool, row.sites)


def _gain(row: ChangeRow) -> list[str]:
    return [duration(row.gain_us, "+"), interval(row.low_us, row.high_us)]


def _show_rejected(console: Console, applied: AppliedRow) -> None:
    telling = [row for row in applied.rejected if row.outcome not in ("no_effect", "untimed")]
    # What is wrong is worth more to know than what is a little slower.
    telling.sort(key=lambda row: (not row.detail, -abs(row.gain_us or 0)))
    if telling:
        say(console, "Not applied", "bold")
        notes, rows = Notes(), []
        for row in telling[:_MOST_REJECTED]:
            result = _OUTCOMES.get(row.outcome, row.outcome.replace("_", " "))
            rows.append(([_label(row) + notes.mark(row.detail), *_gain(row), result], ""))
        console.print(table(["Change", ">Gain", ">95% interval", "Result"], rows))
        notes.show(console)
    if others := len(applied.rejected) - len(telling[:_MOST_REJECTED]):
        untimed = sum(row.outcome == "untimed" for row in applied.rejected)
        late = f", {untimed} of which had no time" if untimed else ""
        say(console, f"advice.json has {others} more that were not applied{late}.", "dim")
    for line in _tools(applied):
        say(console, line, "dim")
    if applied.rejected or applied.tools:
        console.print()


def _tools(applied: AppliedRow) -> Sequence[str]:
    ran = [row.tool for row in applied.tools if row.sites is not None]
    others = [row.tool for row in applied.tools if row.sites is None]
    lists = {"Outside optimizers tried": ran, "Failed or had no time": others}
    return [f"{title}: {words.tools(names)}." for title, names in lists.items() if names]


def _show_lossy(console: Console, applied: AppliedRow) -> None:
    def decibels(db: float | None) -> str:
        return "exact" if db is None else f"{db:.1f} dB"

    say(console, "Lossy changes, each in as many of its faster layers as --min-sqnr allows", "bold")
    rows = [(["None", "", "1.00x", amount(applied.original_bytes, "B"), "exact", "", ""], "dim")]
    for row in applied.lossy:
        figures = f"{row.speedup:.2f}x", amount(row.size_bytes, "B"), decibels(row.sqnr_db)
        cells = [row.change, f"{row.changed} of {row.layers}", *figures]
        cells += [decibels(row.all_layers_sqnr_db), "applied" if row.applied else ""]
        rows.append((cells, "green" if row.applied else ""))
    headers = ["Change", ">Layers", ">Speed", ">Size", ">SQNR", ">In all layers", ""]
    console.print(table(headers, rows))
    for row in applied.lossy:
        if row.applied and row.kept_in_float:
            say(console, f"Kept in float: {abridged(row.kept_in_float, 6)}", "dim")
    console.print()
