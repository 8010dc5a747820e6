"""``explain`` in the terminal: what the rewrites gained, and where the time goes now."""

import math
from collections.abc import Container, Sequence

from rich.cells import cell_len
from rich.console import Console

from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.report.screen import GAIN_HEADERS, gain_row, say, sum_row, table
from otxgraph.report.text import printable, times
from otxgraph.report.views.dataset import show_dataset
from otxgraph.report.views.hot_spots import show_hot_spots
from otxgraph.report.views.pair import show_pair
from otxgraph.report.words import explain as words
from otxgraph.report.words import gains, run
from otxgraph.report.words.hot_spots import dominant
from otxgraph.report.words.terms import explained

_GAIN_ROWS = 7


def show_explanation(console: Console, result: ExplanationResult) -> None:
    """The verdict with as many reasons as fit on one screen, the hot spots, and what to do."""
    if result.pair:
        show_pair(console, result, result.pair)
        return
    with console.capture() as verdict:
        _show_verdict(console, result)
    console.file.write(verdict.get())
    _show_reasons(console, result, console.height - verdict.get().count("\n"))

    show_hot_spots(console, result)
    say(console, result.ceiling.sentence if result.ceiling else None)
    say(console, words.missed(result))
    for note in words.top_miss(result):
        say(console, f"  {note}")
    if result.hot_spots:
        console.print()
    for line in (*words.device(result), words.cross_check(result), *words.what_if(result)):
        say(console, line)
    say(console, words.outputs(result), "red" if result.outputs.verdict == "differs" else "")
    say(console, words.next_step(result), "bold")


def _show_reasons(console: Console, result: ExplanationResult, room: int) -> None:
    """The largest sure effect, and in ``room`` lines the other losses and then the other gains."""
    sure = [row for row in result.gains if row.why and row.verdict != "within_noise"][:_GAIN_ROWS]
    for place, row in enumerate(sure[:1] + sorted(sure[1:], key=lambda row: row.gain_us > 0)):
        reason = f"{times(row.kind, row.sites)}: {row.why}"
        switch = row.disable and f"  Off with {row.disable}"
        for line in filter(None, [reason, switch]):
            room -= math.ceil(cell_len(printable(line)) / console.width)
        if room > 0 or place == 0:
            say(console, reason)
            say(console, switch, "dim")
    if sure:
        console.print()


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
    say(console, dominant(result), "bold")
    if not result.gains:
        return
    shown, rest = gains.fold(result.gains, _GAIN_ROWS)
    rows = []
    for row in shown.values():
        label = times(row.kind, row.sites) + (" ?" if row.kind in unseen else "")
        label += "" if row.method == result.method else " *"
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
    if any(row.method != result.method for row in shown.values()):
        legend.append("* timed together with other rewrites, and shared out by ORT's profile")
    say(console, ", ".join(legend) or None, "dim")
    say(console, explained(shown.values()), "dim")


def _brief(optimizers: Sequence[str], console: Console) -> str:
    """Their names, or on a narrow screen the last, which ended the rewrite, and a count."""
    if len(optimizers) < 2 or len(", ".join(optimizers)) <= max(console.width - 60, 0):
        return ", ".join(optimizers) or "unknown"
    return f"{optimizers[-1]} +{len(optimizers) - 1}"
