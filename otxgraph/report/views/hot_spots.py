"""Where the time goes, in the terminal."""

from rich.console import Console

from otxgraph.analysis.attribution.rows import ExplanationResult, HotSpotRow
from otxgraph.common.units import count, duration
from otxgraph.report.screen import say
from otxgraph.report.text import percent, times
from otxgraph.report.words import hot_spots as words
from otxgraph.report.words.source import where

_SLOWEST, _WASTEFUL = 3, 2
_WORTH_SAYING = 0.1


def show_hot_spots(console: Console, result: ExplanationResult) -> None:
    """The leading hot spots and what they leave of the latency, then the slowest module."""
    if not result.outside_nodes:
        return
    latency_us = result.levels[-1].latency_us

    def line(time_us: float, label: str, style: str = "") -> None:
        say(console, f"{duration(time_us):>9} {percent(time_us, latency_us):>5}  {label}", style)

    say(console, f"Where the time goes now: {duration(latency_us)}", "bold")
    shown = words.leading(result.hot_spots, _SLOWEST, _WASTEFUL)
    for spot in shown:
        line(spot.time_us, _described(spot))
        say(console, f"{'':17}{words.located(spot)}", "dim")
    if rest := [spot for spot in result.hot_spots if spot not in shown]:
        nodes = count(sum(len(spot.nodes) for spot in rest), "other node")
        line(sum(spot.time_us for spot in rest), nodes, "dim")
    line(result.outside_nodes.after_us, "remainder: time outside the nodes, and noise", "dim")
    say(console, words.WASTED if any(map(_wastes, shown)) else None, "dim")
    say(console, words.overshoot(result))
    if slowest := words.slowest_module(result):
        say(console, f"Slowest module: {slowest.name}, {slowest.time}.")
        if slowest.line:
            place = where(slowest.line, code=True)
            say(console, f"  {duration(slowest.line_us)} of it is at {place}")


def _wastes(spot: HotSpotRow) -> bool:
    return (spot.wasted_us or 0) > _WORTH_SAYING * spot.time_us


def _described(spot: HotSpotRow) -> str:
    """``Softmax x6 (1x12x128x128): bound by memory, 210 µs wasted``."""
    operands = words.operands(spot)
    label = times(spot.op, len(spot.nodes)) + (f" ({operands})" if operands else "")
    wasted = f"{duration(spot.wasted_us)} wasted" if _wastes(spot) else ""
    said = ", ".join(filter(None, [words.reason(spot), wasted]))
    return f"{label}: {said}" if said else label
