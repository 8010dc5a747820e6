"""The ``trt`` commands in the terminal."""

import os
import shlex
import subprocess

from rich.console import Console

from otxgraph.common.units import duration
from otxgraph.report.screen import TableRow, say, table
from otxgraph.report.text import shorten, times
from otxgraph.trt.analysis.comparison import change
from otxgraph.trt.report import words
from otxgraph.trt.rows import (
    Change,
    EngineComparisonResult,
    EngineRow,
    GroupRow,
    LayersResult,
    ProcessResult,
)

_LAYERS, _GAINS, _GROUPS, _FINDINGS, _CLUSTERS = 20, 8, 5, 3, 12
_FIGURES = (">A, µs", ">B, µs", ">Gain, µs")


def show_commands(console: Console, result: ProcessResult) -> None:
    for command in result.commands.values():
        say(console, subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command))


def _show_engine(console: Console, engine: EngineRow, label: str = "") -> None:
    say(console, label + engine.files[0], "bold")
    for line in (words.setting(engine), *words.timing(engine)):
        say(console, " " * len(label) + line)


def _more(console: Console, left_out: int, what: str = "more") -> None:
    if left_out > 0:
        say(console, f"{left_out} {what} are in --json and on the page (-o).", "dim")


def _show_findings(console: Console, engine: EngineRow, label: str = "") -> None:
    for heading, rows in words.findings(engine):
        console.print()
        say(console, label + heading, "bold yellow")
        for row in rows[:_FINDINGS]:
            cost = "" if row.time_us is None else f"{duration(row.time_us)}  "
            say(console, f"  {cost}{shorten(row.layer, 60)}: {row.message}")
        for remedy in dict.fromkeys(row.remedy for row in rows[:_FINDINGS]):
            say(console, f"  {remedy}", "dim")


def _show_clusters(console: Console, result: LayersResult | EngineComparisonResult) -> None:
    headers, rows = words.cluster_rows(result)
    if rows:
        console.print()
        console.print(table(headers, ((row, "") for row in rows[:_CLUSTERS])))
        say(console, "+ joins the nodes of one kernel, and | separates kernels.", "dim")
        _more(console, len(rows) - _CLUSTERS)


def show_layers(console: Console, result: LayersResult) -> None:
    _show_engine(console, result)
    console.print()
    working = [layer for layer in result.layers if layer.role != "idle"]
    rows = []
    for layer in sorted(working, key=lambda layer: -(layer.time_us or 0))[:_LAYERS]:
        nodes, evidence = words.members(layer)
        cells = [layer.op, layer.precision or "-", duration(layer.time_us)]
        rows.append(([*cells, shorten(nodes, 200), evidence], ""))
    console.print(table(["Layer", "Precision", ">Time", "ONNX nodes", "Evidence"], rows))
    _more(console, len(working) - _LAYERS, "more layers")
    _show_findings(console, result)
    _show_clusters(console, result)


def _change_row(labels: list[str], row: Change | GroupRow) -> TableRow:
    return [*labels, *words.figures(row)], "red" if round(row.gain_us, 1) < 0 else ""


def show_comparison(console: Console, result: EngineComparisonResult) -> None:
    _show_engine(console, result.a, "A  ")
    _show_engine(console, result.b, "B  ")
    console.print()
    say(console, words.headline(result), "bold")
    gains = result.gains
    rows = [_change_row([times(row.kind, row.sites)], row) for row in gains[:_GAINS]]
    if rest := gains[_GAINS:]:
        summed = change(sum(row.a_us for row in rest), sum(row.b_us for row in rest))
        rows.append(([f"{len(rest)} smaller kinds", *words.figures(summed)], "dim"))
    rows += [([label, *words.figures(row)], "bold") for label, row in words.total_rows(result)]
    console.print(table(["Layers", *_FIGURES], rows))
    say(console, words.alignment(result))
    console.print()
    groups = sorted(result.groups, key=lambda group: -abs(group.gain_us))
    largest = groups[:_GROUPS]
    rows = [_change_row([shorten(g.name, 44), g.kind, words.precisions(g)], g) for g in largest]
    console.print(table(["Largest changes", "Ops", "Precision", *_FIGURES], rows))
    _more(console, len(groups) - _GROUPS, "more groups")
    _show_findings(console, result.a, "A  ")
    _show_findings(console, result.b, "B  ")
    _show_clusters(console, result)
