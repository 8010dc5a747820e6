"""``explain`` on one screen of the terminal."""

import math
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import duration
from otxgraph.report import sentences
from otxgraph.report.screen import VERDICT_STYLES, gain_cells, say, table
from otxgraph.report.text import printable, times
from otxgraph.report.views.dataset import show_dataset

_GAIN_ROWS = 7
_LINES_AFTER = 2  # The name of the page, and the prompt.


def _gain_row(label: str, optimizers: Sequence[str], gain: Record) -> tuple[list[str], str]:
    return [label, ", ".join(optimizers), *gain_cells(gain)], VERDICT_STYLES[gain["verdict"]]


def show_explanation(console: Console, result: Record) -> None:
    """The verdict, then as many of the reasons as the screen has room for."""
    with console.capture() as verdict:
        _show_verdict(console, result)
    console.file.write(verdict.get())

    # Each with its rank: 0 is always shown, and lower ranks go first where room is short.
    sure = [row for row in result["gains"] if row["why"] and row["verdict"] != "within_noise"]
    notes: list[tuple[int, str | None, str]] = []
    for place, row in enumerate(sure[:_GAIN_ROWS]):
        notes.append(
            (2 if row["verdict"] == "slower" else 4 + place, f"{row['kind']}: {row['why']}", "")
        )
        notes.append((3, row["disable"] and f"  Off with {row['disable']}", "dim"))
    notes += [(1 + 5 * place, line, "") for place, line in enumerate(sentences.headroom(result))]
    facts = *sentences.device(result), sentences.cross_check(result), *sentences.what_if(result)
    notes += [(0, line, "") for line in (*facts, sentences.missed(result))]
    differs = result["outputs"]["verdict"] == "differs"
    notes += [
        (0, sentences.outputs(result), "red" * differs),
        (0, sentences.next_step(result), "bold"),
    ]

    room = console.height - _LINES_AFTER - verdict.get().count("\n")
    shown = set()
    for index in sorted(range(len(notes)), key=lambda index: notes[index][0]):
        rank, line, _ = notes[index]
        room -= math.ceil(cell_len(printable(line or "")) / console.width)
        if room >= 0 or rank == 0:
            shown.add(index)
    for index in sorted(shown):
        say(console, *notes[index][1:])


def _show_verdict(console: Console, result: Record) -> None:
    say(console, result["model"], "bold")
    for line in (sentences.setting, sentences.sizes, sentences.node_counts):
        say(console, line(result))
    console.print()
    say(console, sentences.failure(result), "bold red")
    say(console, sentences.headline(result), "bold")
    if gains := result["gains"]:
        # A rewrite that costs time is never among those left out.
        ranked = sorted(gains, key=lambda row: row["verdict"] != "slower")
        shown = ranked if len(ranked) <= _GAIN_ROWS + 1 else ranked[:_GAIN_ROWS]
        rows = [
            _gain_row(times(row["kind"], row["sites"]), _brief(row["optimizers"], console), row)
            for row in gains
            if row in shown
        ]
        if rest := ranked[len(shown) :]:
            saved = duration(sum(row["gain_us"] for row in rest), "+")
            rows.append(([f"{len(rest)} smaller kinds", "", f"{saved}  ", ""], "dim"))
        if abs(result["remainder_us"]) > 1e-6:  # Ablation's rows add up by construction.
            rows.append((_gain_row("remainder", [], result["remainder"])[0], "dim"))
        rows.append((_gain_row("total", [], result["total"])[0], "bold"))
        console.print(table(["Rewrite", "Optimizers", ">Gain  ", ">95% interval"], rows))
        if any("~" in cells[2] for cells, _ in rows):
            say(console, "~ within noise", "dim")
    console.print()
    show_dataset(console, result["dataset"])


def _brief(optimizers: Sequence[str], console: Console) -> Sequence[str]:
    """The last one made the rewrite what it is; a narrow screen counts the others."""
    if len(optimizers) < 2 or len(", ".join(optimizers)) <= max(console.width - 60, 0):
        return optimizers or ["unknown"]
    return [f"{optimizers[-1]} +{len(optimizers) - 1}"]
