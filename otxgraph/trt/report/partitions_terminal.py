"""Partitions and what fell back, in the terminal."""

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.report.screen import say, table
from otxgraph.trt.report import partitions_words as words

_ROWS = 12


def show_partitions(console: Console, result: Record) -> None:
    say(console, result["model"], "bold")
    say(console, f"ONNX Runtime {result['environment']['ort_version']}")
    say(console, words.headline(result), "bold")
    for headers, rows in words.tables(result):
        console.print()
        console.print(table(headers, ((row, "") for row in rows[:_ROWS])))
        if len(rows) > _ROWS:
            say(console, f"{len(rows) - _ROWS} more are in --json.", "dim")
    console.print()
    for line in words.notes(result):
        say(console, line)
