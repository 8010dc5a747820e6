"""``sweep`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import duration, interval
from otxgraph.report.screen import VERDICT_STYLES, say, table
from otxgraph.report.words import sweep as words

_CELLS, _CHANGES = 30, 10


def show_sweep(console: Console, result: Record) -> None:
    say(console, words.headline(result), "bold")
    measured = words.cell_rows(result)
    rows = [
        (
            [
                words.setting_name(cell),
                cell["host"],
                duration(cell["baseline_us"]),
                duration(cell["latency_us"]),
                "~ " * (total["verdict"] == "within_noise") + duration(total["gain_us"], "+"),
                interval(total["low_us"], total["high_us"]),
            ],
            VERDICT_STYLES[total["verdict"]],
        )
        for cell, total in measured[:_CELLS]
    ]
    if rows:
        headers = ["Cell", "Host", ">Unoptimized", ">Optimized", ">Gain", ">95% interval"]
        console.print(table(headers, rows))
    errors = words.failures(result)
    for change in result["sign_changes"][:_CHANGES]:
        say(console, words.change_line(change))
    for line in errors[:_CHANGES]:
        say(console, line, "red")
    if len(measured) > _CELLS or max(len(errors), len(result["sign_changes"])) > _CHANGES:
        say(console, "The page has the rest.", "dim")
