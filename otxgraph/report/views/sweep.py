"""``sweep`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.sweep import SweepResult
from otxgraph.common.units import duration, interval
from otxgraph.report.screen import VERDICT_STYLES, say, table
from otxgraph.report.words import sweep as words
from otxgraph.report.words.gains import marked

_CELLS, _CHANGES = 30, 10


def show_sweep(console: Console, result: SweepResult) -> None:
    say(console, words.headline(result), "bold")
    totals, errors, rows = words.totals(result), words.failures(result), []
    for cell, total in totals[:_CELLS]:
        where = words.cell_name(cell), cell.machine and cell.machine.host
        times = duration(cell.baseline_us), duration(cell.latency_us)
        gain = marked(total), interval(total.low_us, total.high_us)
        rows.append(([*where, *times, *gain], VERDICT_STYLES[total.verdict]))
    if rows:
        headers = ["Cell", "Host", ">Unoptimized", ">Optimized", ">Gain", ">95% interval"]
        console.print(table(headers, rows))
    for change in result.sign_changes[:_CHANGES]:
        say(console, words.change_line(change))
    for line in errors[:_CHANGES]:
        say(console, line, "red")
    if len(totals) > _CELLS or max(len(errors), len(result.sign_changes)) > _CHANGES:
        say(console, "The page has the rest.", "dim")
