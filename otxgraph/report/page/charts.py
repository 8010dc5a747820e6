"""The geometry of the charts. The templates draw it, beside the figures themselves."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import amount

WATERFALL_ROWS, OP_ROWS = 30, 12
_NAMED_OPS, _NEGLIGIBLE = 4, 0.001


@dataclass(frozen=True)
class Axis:
    """A linear scale of microseconds, across the width of a table's cell."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        """It starts at zero, unless that would squeeze the values into its last half."""
        found = list(values)
        low, high = min(found), max(found)
        margin = 0.03 * (high - low) or 0.03 * high or 1.0
        return cls(min(low, 0.0) if low < high / 2 else low - margin, high + margin)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)

    def at(self, value: float) -> str:
        return f"{100 * self.share(value):.2f}%"

    def width(self, one: float, other: float) -> str:
        """Never so thin that a bar would vanish."""
        return f"{max(100 * abs(self.share(one) - self.share(other)), 0.3):.2f}%"

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Up to four round values, far enough from the ends for their words."""
        span = self.high - self.low
        power = 10 ** math.floor(math.log10(span / 4))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 4.4)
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
    row: Record
    start_us: float

    @property
    def end_us(self) -> float:
        return float(self.start_us - self.row["gain_us"])

    @property
    def whisker(self) -> tuple[float, float] | None:
        if self.row["low_us"] is None:
            return None
        return self.start_us - self.row["high_us"], self.start_us - self.row["low_us"]


def waterfall(result: Record) -> tuple[Axis, list[Bar]]:
    """A bar for each kind in the order of the levels, then the remainder, then the total."""
    levels = [row["level"] for row in result["levels"]]
    # A kind that costs time is never among those folded away.
    ranked = sorted(enumerate(result["gains"]), key=lambda pair: pair[1]["verdict"] != "slower")
    shown = ranked if len(ranked) <= WATERFALL_ROWS + 1 else ranked[:WATERFALL_ROWS]
    steps = [
        (row["kind"], f"fusion-{index}", row)
        for index, row in sorted(shown, key=lambda p: (levels.index(p[1]["level"]), p[0]))
    ]
    if rest := ranked[len(shown) :]:
        folded = dict.fromkeys(["low_us", "high_us", "verdict"])
        folded |= {"gain_us": sum(row["gain_us"] for _, row in rest)}
        steps.append((f"{len(rest)} smaller kinds", "fusions", folded))
    steps.append(("remainder", "", result["remainder"]))
    first = latency_us = result["levels"][0]["latency_us"]
    bars = []
    for label, anchor, row in steps:
        bars.append(Bar(label, anchor, row, latency_us))
        latency_us = bars[-1].end_us
    bars.append(Bar("total", "", result["total"], first))
    # One very wide interval would flatten every bar, so it runs off the edge instead.
    stops = [first, *(bar.end_us for bar in bars)]
    reach = (max(stops) - min(stops)) / 2 or math.inf
    low, high = max(min(stops) - reach, 0), max(stops) + reach
    ends = [min(max(end, low), high) for bar in bars for end in bar.whisker or ()]
    return Axis.around([*stops, *ends]), bars


def spread_axis(levels: Sequence[Record]) -> Axis:
    """For the levels' percentiles. The fastest and the slowest runs may lie beyond it."""
    return Axis.around(level["percentiles_us"][key] for level in levels for key in ("5", "95"))


def op_rows(result: Record) -> list[Record]:
    """The op types that take most time at either end, and the others together."""
    rows = sorted(
        result["op_times"],
        key=lambda row: -max(row["before_us"] or 0, row["after_us"] or 0),
    )
    if len(rows) <= OP_ROWS + 1:
        return rows
    keys = "before_us", "after_us", "count_before", "count_after"
    others = {key: sum(row[key] or 0 for row in rows[OP_ROWS:]) for key in keys}
    return [*rows[:OP_ROWS], others | {"op": f"{len(rows) - OP_ROWS} others"}]


@dataclass(frozen=True)
class LogAxis:
    """Powers of ten from ``10**low`` to ``10**high``, between two pixels."""

    low: int
    high: int
    start: float
    stop: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, stop: float) -> "LogAxis":
        powers = [math.log10(value) for value in values]
        return cls(math.floor(min(powers) - 0.1), math.ceil(max(powers) + 0.1), start, stop)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.stop - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        stride = math.ceil((self.high - self.low) / 7)
        return [10.0**power for power in range(self.low, self.high + 1, stride)]


@dataclass(frozen=True)
class Roofline:
    """``points`` are repeats of one op at one size; ``series`` is 0 for ops that are not named."""

    x: LogAxis
    y: LogAxis
    roof: list[tuple[float, float]]
    points: list[Record]
    named: list[str]


def roofline(result: Record, last: str) -> Roofline | None:
    """None where no node has both a time and a count of its work."""
    repeats: dict[tuple[str, str, float, float], list[Record]] = {}
    for row in result["roofline"]:
        if row["time_us"] and row["flops"] and row["bytes"]:
            repeats.setdefault((row["level"], row["op"], row["flops"], row["bytes"]), []).append(
                row
            )
    points: list[Record] = []
    for (level, op, flops, size), rows in repeats.items():
        time_us = sum(row["time_us"] for row in rows)
        points.append(
            {"op": op, "node": rows[0]["node"], "sites": len(rows), "time_us": time_us}
            | {"level": level, "intensity": flops / size, "rate": 1e6 * flops * len(rows) / time_us}
        )
    # Arithmetic on shapes takes no time, and would stretch the axes by several powers of ten.
    least_us = _NEGLIGIBLE * sum(point["time_us"] for point in points if point["level"] == last)
    points = [point for point in points if point["time_us"] >= least_us]
    if not points:
        return None
    by_op: Counter[str] = Counter()
    for point in points:
        by_op[point["op"]] += point["time_us"] * (point["level"] == last)
    named = [op for op, time_us in by_op.most_common(_NAMED_OPS) if time_us]
    longest_us = max(point["time_us"] for point in points)
    for point in points:
        point["series"] = named.index(point["op"]) + 1 if point["op"] in named else 0
        point["radius"] = round(3 + 6 * math.sqrt(point["time_us"] / longest_us), 1)
        point["speed"] = amount(point["rate"], "FLOP/s")
    points.sort(key=lambda point: -point["time_us"])

    ceilings = result["ceilings"] or {}
    peak, bandwidth = ceilings.get("flops_per_s"), ceilings.get("bytes_per_s")
    ridge = [(peak / bandwidth, peak)] if peak and bandwidth else []
    corners = [*((point["intensity"], point["rate"]) for point in points), *ridge]
    x = LogAxis.around((corner[0] for corner in corners), 92, 540)
    y = LogAxis.around((corner[1] for corner in corners), 290, 14)
    roof = []
    if peak and bandwidth:
        begin = max(10.0**x.low, 10.0**y.low / bandwidth)
        corners = [(begin, begin * bandwidth), *ridge, (10.0**x.high, peak)]
        roof = [(x.at(intensity), y.at(rate)) for intensity, rate in corners]
    return Roofline(x, y, roof, points, named)
