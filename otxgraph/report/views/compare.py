"""``compare`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.compare.rows import CompareResult
from otxgraph.report.screen import VERDICT_STYLES, say, table
from otxgraph.report.words import compare as words

_STATUS_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}


def show_comparison(console: Console, result: CompareResult) -> None:
    say(console, words.headline(result), "bold")
    say(console, f"A: {words.describe(result.a)}")
    say(console, f"B: {words.describe(result.b)}")
    fusions, hidden = words.leading_fusions(result)
    for row in fusions:
        first, *rest = words.fusion_lines(row)
        console.print()
        say(console, first, "bold red" if row.cause == "lost" else "green")
        for line in rest:
            say(console, f"  {line}")
    say(console, hidden, "dim")
    console.print()
    if lines := words.time_lines(result, brief=True):
        body = [
            ([label if is_sum else f"  {label}", *cells], VERDICT_STYLES[gain.verdict])
            for label, is_sum, gain, cells in lines
        ]
        console.print(table(["", ">Nodes", ">A", ">B", ">B's gain", ">95% interval"], body))
        say(console, "~ within noise. Only the largest rows of each cause are shown.", "dim")
    say(console, words.method(result), "" if result.comparable else "yellow")
    if all(gate.gate != "outputs" for gate in result.gates):
        wrong = result.outputs.verdict == "differs"
        say(console, result.outputs.message, "bold red" if wrong else "")
    for gate in result.gates:
        say(console, words.gate_line(gate), _STATUS_STYLES[gate.status])
