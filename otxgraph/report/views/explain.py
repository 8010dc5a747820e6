"""``explain`` on one screen of the terminal."""

import math
from collections.abc import Container, Sequence

from rich.cells import cell_len
from rich.console import Console

from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.report.screen import GAIN_HEADERS, gain_row, say, sum_row, table
from otxgraph.report.text import printable, times
from otxgraph.report.views.dataset import show_dataset
from otxgraph.report.words import explain as words
from otxgraph.report.words import gains, run

_GAIN_ROWS = 7
_LINES_AFTER = 2  # The name of the page, and the prompt.


def show_explanation(console: Console, result: ExplanationResult) -> None:
    """The verdict, then as many of the reasons as the screen has room for."""
    with console.capture() as verdict:
        _show_verdict(console, result)
    console.file.write(verdict.get())

    # Each with its rank: 0 is always shown, and lower ranks go first where room is short.
    sure = [row for row in result.gains if row.why and row.verdict != "within_noise"]
    notes: list[tuple[int, str | None, str]] = []
    for place, row in enumerate(sure[:_GAIN_ROWS]):
        notes.append((2 if row.verdict == "slower" else 4 + place, f"{row.kind}: {row.why}", ""))
        notes.append((3, row.disable and f"  Off with {row.disable}", "dim"))
    notes += [(1 + 5 * place, line, "") for place, line in enumerate(words.headroom(result))]
    facts = *words.device(result), words.cross_check(result), *words.what_if(result)
    notes += [(0, line, "") for line in (*facts, words.missed(result))]
    differs = result.outputs.verdict == "differs"
    notes += [
        (0, words.outputs(result), "red" if differs else ""),
        (0, words.next_step(result), "bold"),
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


def _show_verdict(console: Console, result: ExplanationResult) -> None:
    say(console, result.model, "bold")
    say(console, run.setting(result.environment, timed=True))
    say(console, run.sizes(result.inputs, result.assumed))
    say(console, run.node_counts({row.level: row.nodes for row in result.levels}))
    console.print()
    say(console, run.failure(result.failure), "bold red")
    show_gains(console, result)
    console.print()
    show_dataset(console, result.dataset)


def show_gains(console: Console, result: ExplanationResult, unseen: Container[str] = ()) -> None:
    """The headline and the table. ``unseen`` are the kinds that a browser did not confirm."""
    say(console, words.headline(result), "bold")
    if not result.gains:
        return
    shown, rest = gains.fold(result.gains, _GAIN_ROWS)
    rows = []
    for row in shown.values():
        label = times(row.kind, row.sites) + (" ?" if row.kind in unseen else "")
        rows.append(gain_row(label, _brief(row.optimizers, console), row))
    if rest:
        rows.append(sum_row(*gains.folded(rest)))
    if abs(result.remainder_us) > 1e-6:  # Ablation's rows add up by construction.
        rows.append(gain_row("remainder", "", result.remainder, "dim"))
    rows.append(gain_row("total", "", result.total, "bold"))
    console.print(table(GAIN_HEADERS, rows))
    legend = ["~ within noise"] if any("~" in cells[2] for cells, _ in rows) else []
    if any(row.kind in unseen for row in shown.values()):
        legend.append("? not seen in the browser")
    say(console, ", ".join(legend) or None, "dim")


def _brief(optimizers: Sequence[str], console: Console) -> str:
    """Their names, or on a narrow screen the last, which ended the rewrite, and a count."""
    if len(optimizers) < 2 or len(", ".join(optimizers)) <= max(console.width - 60, 0):
        return ", ".join(optimizers) or "unknown"
    return f"{optimizers[-1]} +{len(optimizers) - 1}"
