"""The geometry of the roofline chart: each node's speed against its arithmetic intensity."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from otxgraph.analysis.attribution.rows import CeilingsRow, RooflineRow
from otxgraph.common.groups import grouped

_NAMED_OPS, _NEGLIGIBLE = 4, 0.001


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


class Point(NamedTuple):
    """Repeats of one op at one size. ``node`` is the first, and ``rate`` is in FLOP/s."""

    level: str
    op: str
    node: str
    sites: int
    time_us: float
    intensity: float
    rate: float


@dataclass(frozen=True)
class Roofline:
    """``points`` come slowest first, and ``named`` are the ops that have a series of their own."""

    x: LogAxis
    y: LogAxis
    roof: list[tuple[float, float]]
    points: list[Point]
    named: list[str]

    def series(self, point: Point) -> int:
        return self.named.index(point.op) + 1 if point.op in self.named else 0

    def radius(self, point: Point) -> float:
        return round(3 + 6 * math.sqrt(point.time_us / self.points[0].time_us), 1)


def roofline(
    nodes: Iterable[RooflineRow], ceilings: CeilingsRow | None, last: str
) -> Roofline | None:
    """The chart, or None where no node has both a time and a count of its work."""
    counted = (row for row in nodes if row.time_us and row.flops and row.bytes)
    repeats = grouped(counted, lambda row: (row.level, row.op, row.flops, row.bytes))
    points = []
    for (level, op, flops, size), rows in repeats.items():
        time_us = sum(row.time_us for row in rows)
        rate = 1e6 * flops * len(rows) / time_us
        points.append(Point(level, op, rows[0].node, len(rows), time_us, flops / size, rate))
    # Arithmetic on shapes takes no time, and would stretch the axes by several powers of ten.
    least_us = _NEGLIGIBLE * sum(point.time_us for point in points if point.level == last)
    points = [point for point in points if point.time_us >= least_us]
    if not points:
        return None
    final = grouped((point for point in points if point.level == last), lambda point: point.op)
    named = sorted(final, key=lambda op: -sum(point.time_us for point in final[op]))[:_NAMED_OPS]
    points.sort(key=lambda point: -point.time_us)

    ridge = []
    if ceilings:
        ridge = [(ceilings.flops_per_s / ceilings.bytes_per_s, ceilings.flops_per_s)]
    corners = [*((point.intensity, point.rate) for point in points), *ridge]
    x = LogAxis.around((corner[0] for corner in corners), 92, 540)
    y = LogAxis.around((corner[1] for corner in corners), 290, 14)
    roof = []
    if ceilings:
        begin = max(10.0**x.low, 10.0**y.low / ceilings.bytes_per_s)
        line = [(begin, begin * ceilings.bytes_per_s), *ridge, (10.0**x.high, ceilings.flops_per_s)]
        roof = [(x.at(intensity), y.at(rate)) for intensity, rate in line]
    return Roofline(x, y, roof, points, named)
