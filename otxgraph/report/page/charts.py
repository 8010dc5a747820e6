"""The geometry of the charts. The templates draw it, beside the figures themselves."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import astuple

from otxgraph.analysis.attribution.rows import ExplanationResult, GainRow, OpTimeRow, TimedLevelRow
from otxgraph.analysis.rows import EstimateRow, OptionalEstimateRow
from otxgraph.report.words import gains

WATERFALL_ROWS, OP_ROWS = 30, 12


@dataclass(frozen=True)
class Axis:
    """A linear scale of microseconds, across the width of a table's cell."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        """An axis from zero, unless that would squeeze the values into its last half."""
        found = list(values)
        low, high = min(found), max(found)
        margin = 0.03 * (high - low) or 0.03 * high or 1.0
        return cls(min(low, 0.0) if low < high / 2 else low - margin, high + margin)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)

    def at(self, value: float) -> str:
        return f"{100 * self.share(value):.2f}%"

    def width(self, one: float, other: float) -> str:
        """The width of a bar between two values, never so thin that it would vanish."""
        return f"{max(100 * abs(self.share(one) - self.share(other)), 0.3):.2f}%"

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Two to five round values, far enough from the ends for their words."""
        span = self.high - self.low
        power = 10 ** math.floor(math.log10(span / 4))
        steps = [power * factor for factor in (10, 5, 2, 1)]
        roomy = min(step for step in steps if span / step <= 4.4)
        tried = (self._ticks(step) for step in steps if step <= roomy)
        return next(ticks for ticks in tried if len(ticks) > 1)

    def _ticks(self, step: float) -> list[tuple[float, str]]:
        divisor, unit = next(s for s in ((1e6, "s"), (1e3, "ms"), (0, "µs")) if self.high >= s[0])
        digits = max(0, -math.floor(math.log10(step / (divisor or 1)) + 1e-9))
        values = (n * step for n in range(math.ceil(self.low / step), int(self.high / step) + 1))
        return [
            (value, f"{value / (divisor or 1):.{digits}f} {unit}" if value else "0")
            for value in values
            if value == 0 or 0.07 < self.share(value) < 0.93
        ]


@dataclass(frozen=True)
class Bar:
    """One step of the waterfall: the latency goes from ``start_us`` to ``end_us``."""

    label: str
    anchor: str
    row: EstimateRow | OptionalEstimateRow
    start_us: float

    @property
    def kind(self) -> GainRow | None:
        """The kind of rewrite that it stands for. None for a bar that sums others up."""
        return self.row if isinstance(self.row, GainRow) else None

    @property
    def end_us(self) -> float:
        return self.start_us - (self.row.gain_us or 0)

    @property
    def whisker(self) -> tuple[float, float] | None:
        if self.row.low_us is None or self.row.high_us is None:
            return None
        return self.start_us - self.row.high_us, self.start_us - self.row.low_us


def waterfall(result: ExplanationResult) -> tuple[Axis, list[Bar]]:
    """A bar for each kind in the order of the levels, then the remainder, then the total."""
    levels = [row.level for row in result.levels]
    first = result.levels[0].latency_us
    bars: list[Bar] = []

    def add(label: str, anchor: str, row: EstimateRow | OptionalEstimateRow) -> None:
        bars.append(Bar(label, anchor, row, bars[-1].end_us if bars else first))

    shown, rest = gains.fold(result.gains, WATERFALL_ROWS)
    for index, row in sorted(shown.items(), key=lambda pair: levels.index(pair[1].level)):
        add(row.kind, f"fusion-{index}", row)
    if rest:
        label, gain_us = gains.folded(rest)
        add(label, "fusions", OptionalEstimateRow(gain_us, None, None, None))
    add("remainder", "", result.remainder)
    bars.append(Bar("total", "", result.total, first))
    # One very wide interval would flatten every bar, so it runs off the edge instead.
    stops = [first, *(bar.end_us for bar in bars)]
    reach = (max(stops) - min(stops)) / 2 or math.inf
    low, high = max(min(stops) - reach, 0), max(stops) + reach
    ends = [min(max(end, low), high) for bar in bars for end in bar.whisker or ()]
    return Axis.around([*stops, *ends]), bars


def spread_axis(levels: Sequence[TimedLevelRow]) -> Axis:
    """An axis for the levels' percentiles. The fastest and slowest runs may lie beyond it."""
    return Axis.around(level.percentiles_us[key] for level in levels for key in ("5", "95"))


def op_rows(op_times: Iterable[OpTimeRow]) -> list[OpTimeRow]:
    """The op types that take most time at either end, and the others together."""
    rows = sorted(op_times, key=lambda row: -max(row.before_us, row.after_us))
    rest = rows[OP_ROWS:]
    if len(rest) < 2:
        return rows
    columns = zip(*(astuple(row)[1:] for row in rest), strict=True)
    return [*rows[:OP_ROWS], OpTimeRow(f"{len(rest)} others", *map(sum, columns))]
