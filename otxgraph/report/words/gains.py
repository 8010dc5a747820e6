"""Gains in words, for every command that measures some."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from otxgraph.analysis.statistics import Verdict
from otxgraph.common.units import count, duration, interval


class Measured(Protocol):
    """An ``Estimate``, or any row that has its four figures."""

    @property
    def gain_us(self) -> float: ...
    @property
    def low_us(self) -> float: ...
    @property
    def high_us(self) -> float: ...
    @property
    def verdict(self) -> Verdict: ...


_Gain = TypeVar("_Gain", bound=Measured)


def marked(gain: Measured) -> str:
    """``+1.20 ms``, after a ``~`` if it is within noise."""
    mark = "~ " if gain.verdict == "within_noise" else ""
    return mark + duration(gain.gain_us, "+")


def span(gain: Measured) -> str:
    return f"(gain {interval(gain.low_us, gain.high_us)})"


def ratio(before_us: float, after_us: float, verdict: Verdict) -> str:
    """``1.20x faster``."""
    return f"{max(before_us, after_us) / min(before_us, after_us):.2f}x {verdict}"


def made_by(optimizers: Sequence[str]) -> str:
    return ", ".join(optimizers) or "an unknown optimizer"


def fold(gains: Sequence[_Gain], limit: int) -> tuple[dict[int, _Gain], list[_Gain]]:
    """The first ``limit`` rows by their positions, and the rest, which are never just one.

    Rows that cost time are kept before any other.
    """
    ranked = sorted(range(len(gains)), key=lambda index: gains[index].verdict != "slower")
    kept = limit if len(gains) > limit + 1 else len(gains)
    shown = {index: gains[index] for index in sorted(ranked[:kept])}
    return shown, [gains[index] for index in ranked[kept:]]


def folded(rest: Sequence[Measured]) -> tuple[str, float]:
    """A label for the rows that are left out, and their summed gain."""
    return count(len(rest), "smaller kind"), sum(row.gain_us for row in rest)
