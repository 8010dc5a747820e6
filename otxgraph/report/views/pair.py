"""``explain A B`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.attribution.pair_rows import PairRow
from otxgraph.analysis.attribution.rows import ExplanationResult, GainRow
from otxgraph.analysis.rows import EstimateRow
from otxgraph.common.units import duration
from otxgraph.report.screen import VERDICT_STYLES, TableRow, gain_cells, say, table
from otxgraph.report.text import times
from otxgraph.report.words import gains, run
from otxgraph.report.words import pair as words
from otxgraph.report.words.terms import explained

_ROWS, _LAYERS = 8, 5
_HEADERS = "Change", ">B's gain  ", ">95% interval", ">Worst own SQNR"


def show_pair(console: Console, result: ExplanationResult, pair: PairRow) -> None:
    """The change that moved the time most, the one that moved the error most, and then all."""
    for label, line in zip("AB", words.sides(result, pair), strict=True):
        say(console, f"{label}: {line}")
    say(console, run.sizes(result.inputs, result.assumed))
    if sorted(fed.shape for fed in pair.inputs) != sorted(fed.shape for fed in result.inputs):
        say(console, f"B: {run.sizes(pair.inputs)}")
    console.print()
    say(console, words.headline(result), "bold")
    if pair.problem:
        say(console, pair.problem, "yellow")
        return
    for label, found in (
        ("Time", words.most_time(result)),
        ("Error", words.most_error(result, pair)),
    ):
        say(console, found and f"{label}: {found}")
    say(console, words.outputs(result, pair), "red" if result.outputs.verdict == "differs" else "")
    say(console, words.overflow(pair), "red")
    if result.gains:
        console.print()
        _show_changes(console, result)
    say(console, words.matching(result, pair), "dim")
    if pair.keep_in_float32:
        console.print()
        first, *others = words.TRADE_HEADERS
        rows = [(words.trade_cells(result, row), "") for row in pair.keep_in_float32[:_LAYERS]]
        console.print(table([first, *(f">{header}" for header in others)], rows))
        say(console, words.trade_note(pair), "dim")
    for line, style in zip(words.keep_line(pair) or (), ("", "bold"), strict=False):
        say(console, line, style)
    say(console, words.caveat(result, pair), "yellow")


def _show_changes(console: Console, result: ExplanationResult) -> None:
    def line(label: str, gain: GainRow | EstimateRow, error: str = "", style: str = "") -> TableRow:
        return [label, *gain_cells(gain), error], style or VERDICT_STYLES[gain.verdict]

    shown, rest = gains.fold(result.gains, _ROWS)
    rows = [
        line(
            times(row.kind, row.sites) + ("" if row.method == result.method else " *"),
            row,
            words.decibels(words.worst_own(words.sites_of(result, index))),
        )
        for index, row in shown.items()
    ]
    if rest:
        label, gain_us = gains.folded(rest)
        rows.append(([label, f"{duration(gain_us, '+')}  ", "", ""], "dim"))
    rows.append(line("remainder", result.remainder, style="dim"))
    rows.append(line("total", result.total, style="bold"))
    console.print(table(_HEADERS, rows))
    legend = "~ within noise. SQNR is signal over error: every 20 dB is a tenth of the error."
    if any(row.method != result.method for row in shown.values()):
        legend += " * timed together with other changes."
    say(console, legend, "dim")
    say(console, explained(shown.values()), "dim")
