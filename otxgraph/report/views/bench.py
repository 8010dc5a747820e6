"""``bench`` in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from otxgraph.analysis.bench import BenchResult, BenchRow, OptimizerCost
from otxgraph.common.units import amount, count, duration, interval
from otxgraph.report.screen import VERDICT_STYLES, gain_cells, say, table
from otxgraph.report.text import figure
from otxgraph.report.views.dataset import show_dataset
from otxgraph.report.words import run as words

_SHOWN_OPTIMIZERS = 5
_RUNS_FOR = {"5": 20, "50": 1, "95": 20, "99": 100}  # With fewer, it is only the extreme run.


def show_bench(console: Console, result: BenchResult) -> None:
    say(console, result.model, "bold")
    say(console, words.setting(result.environment, timed=True))
    say(console, words.sizes(result.inputs, result.assumed))
    levels = result.levels
    console.print()
    headers = ["Level", ">Latency", ">Gain  ", ">95% interval", *(f">p{p}" for p in _RUNS_FOR)]
    timed = [level for level in levels if not level.same_as]
    console.print(table([*headers, ">Runs/s"], map(_speed, timed)))
    if repeats := [level.level for level in levels if level.same_as]:
        say(console, f"The same graph as the level before: {', '.join(repeats)}.", "dim")
    if any(level.verdict == "within_noise" for level in timed[1:]):
        say(console, "~ within noise", "dim")
    console.print()
    headers = ["Level", ">Nodes", ">Load", ">95% interval", ">First run", ">Peak memory"]
    if any(level.device_bytes is not None for level in levels):
        headers.append(">GPU memory")
    console.print(table(headers, [(_loading(level)[: len(headers)], "") for level in levels]))
    runs = count(min(level.runs for level in levels), "run")
    say(console, f"At least {runs} a level, in {result.replicates} processes.", "dim")
    _show_optimizers(console, result.optimizers)
    say(console, words.failure(result.failure), "bold red")
    show_dataset(console, result.dataset)


def _show_optimizers(console: Console, costs: Sequence[OptimizerCost]) -> None:
    if not costs:
        return
    rows = [
        [
            cost.optimizer,
            duration(cost.load_us),
            interval(cost.load_low_us, cost.load_high_us),
            "yes" if cost.changed else "no",
        ]
        for cost in costs[:_SHOWN_OPTIMIZERS]
    ]
    console.print()
    headers = ["Optimizer", ">Load time", ">95% interval", "Changes the graph"]
    console.print(table(headers, [(row, "") for row in rows]))
    total = duration(sum(cost.load_us for cost in costs))
    say(console, f"All {count(len(costs), 'optimizer')} take {total} of loading.", "dim")


def _speed(level: BenchRow) -> tuple[list[str], str]:
    cells, style = [level.level, duration(level.latency_us), "", ""], ""
    if level.level != "disable":
        cells[2:] = gain_cells(level)
        style = VERDICT_STYLES[level.verdict]
    for percent, least in _RUNS_FOR.items():
        cells.append(duration(level.percentiles_us[percent] if level.runs >= least else None))
    rate = level.throughput_per_s
    return [*cells, f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"], style


def _loading(level: BenchRow) -> list[str]:
    return [
        level.level,
        figure(level.nodes, ","),
        duration(level.load_us),
        interval(level.load_low_us, level.load_high_us),
        duration(level.first_run_us),
        amount(level.host_bytes, "B"),
        amount(level.device_bytes, "B"),
    ]
