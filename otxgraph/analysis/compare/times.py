"""The change in latency from A to B, and the nodes that it comes from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from otxgraph.analysis.compare.rows import Cause, CauseRow, GainRow, TotalRow
from otxgraph.analysis.compare.sides import Side, Unit, by_op
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import UNMEASURED, EstimateRow, figures
from otxgraph.analysis.statistics import Estimate, Floats, estimate
from otxgraph.capture.records import CPU

# Two runs' speeds are never corrected perfectly, and less so the further apart they are.
_UNCORRECTED = 0.25
_UNEXPLAINED = 0.3


@dataclass
class Group:
    """Nodes of A and the nodes of B that do their work. Every node is in one row."""

    cause: Cause
    kind: str
    before: list[Unit]
    after: list[Unit]


def incomparable(a: Side, b: Side) -> list[str]:
    """Why the two sides' times say nothing about each other, if they do not."""
    one, two = a.environment, b.environment
    facts: dict[str, tuple[object, object]] = {
        "CPUs": (one.cpu, two.cpu),
        "numbers of cores": (one.cores, two.cores),
        "systems": (one.system, two.system),
        "numbers of threads": (one.threads or "default", two.threads or "default"),
        "GPUs": (one.gpu or two.gpu, two.gpu or one.gpu),
    }
    if sorted(fed.shape for fed in a.inputs) != sorted(fed.shape for fed in b.inputs) or {
        fed.name for fed in a.inputs
    } == {fed.name for fed in b.inputs}:
        facts["input shapes"] = _shapes(a), _shapes(b)
    return [f"different {what} ({x} and {y})" for what, (x, y) in facts.items() if x != y]


def _shapes(side: Side) -> str:
    shapes = (f"{fed.name}={'x'.join(map(str, fed.shape))}" for fed in side.inputs)
    return ", ".join(sorted(shapes))


class Clock:
    """Puts both sides' times on one scale.

    Interleaved sides are paired replicate by replicate. Sides that ran at different times are
    corrected for the machine's speed, as shown by the fixed work that ran with each.

    Attributes:
        speed: How much slower the machine was for B, where A's times were scaled by that.
    """

    def __init__(self, a: Side, b: Side, interleaved: Latencies | None) -> None:
        self._a, self._b, self._paired = a, b, interleaved is not None
        self._scales = np.ones(len(a.latency_us)), np.ones(len(b.latency_us))
        self.speed: float | None = None
        self._drift = 0.0, 0.0
        self.total = interleaved.gain("0", "1") if interleaved else self._across_runs()
        self.before_us, self.after_us = map(float, map(np.mean, self._latencies()))

    def _latencies(self) -> tuple[Floats, Floats]:
        return self._a.latency_us * self._scales[0], self._b.latency_us * self._scales[1]

    def _across_runs(self) -> Estimate:
        a, b = self._a, self._b
        shared = [
            name
            for name in ("matmul", "dispatch")
            if name in a.calibration_us.keys() & b.calibration_us
        ]
        speeds = [
            float(b.calibration_us[name].mean() / a.calibration_us[name].mean()) for name in shared
        ]
        one, two = a.environment, b.environment
        # Otherwise a change in calibration may be ORT's own, or have no bearing on a device.
        trusted = one.ort_version == two.ort_version and one.provider == two.provider == CPU
        if trusted and "matmul" in shared:
            now = b.calibration_us["matmul"]
            self._scales = now.mean() / a.calibration_us["matmul"], now.mean() / now
            self.speed = speeds[0]
        else:
            speeds.append(1.0)
        ratios = np.array(speeds) / (self.speed or 1)
        slack = _UNCORRECTED * abs(1 - 1 / (self.speed or 1))
        self._drift = 1 - float(ratios.min()) + slack, float(ratios.max()) - 1 + slack
        return self._gain(*self._latencies()).widened(a.inflation_us, b.inflation_us)

    def _gain(self, before: Floats, after: Floats) -> Estimate:
        found = estimate(before - after) if self._paired else _welch(before, after)
        return found.widened(*(share * abs(before.mean()) for share in self._drift))

    def _sums(self, rows: Sequence[Group]) -> tuple[Floats, Floats]:
        before, after = (np.zeros_like(scale) for scale in self._scales)
        for row in rows:
            before = sum((u.time_us for u in row.before if u.time_us is not None), before)
            after = sum((u.time_us for u in row.after if u.time_us is not None), after)
        return before * self._scales[0], after * self._scales[1]

    def times_us(self, row: Group) -> tuple[float, float]:
        before, after = self._sums([row])
        return float(before.mean()), float(after.mean())

    def remainder(self, rows: Sequence[Group]) -> Estimate:
        (before, after), (whole_a, whole_b) = self._sums(rows), self._latencies()
        found = self._gain(whole_a - before, whole_b - after)
        return found.widened(self._a.inflation_us, self._b.inflation_us)

    def gain(self, rows: Sequence[Group], unexplained_per_us: float) -> Estimate:
        """The rows' gain, stretched over their share of a remainder that is beyond noise."""
        before, after = self._sums(rows)
        old, new = [u for r in rows for u in r.before], [u for r in rows for u in r.after]
        error = abs(
            sum(unit.profiler_error_us for unit in old)
            - sum(unit.profiler_error_us for unit in new)
        )
        share = unexplained_per_us * float(before.mean() + after.mean())
        return self._gain(before, after).widened(
            error + sum(unit.waited_us for unit in old) + max(-share, 0),
            error + sum(unit.waited_us for unit in new) + max(share, 0),
        )


@dataclass
class TimeSplit:
    gains: list[GainRow]
    total: TotalRow | None = None
    remainder: EstimateRow | None = None
    speed: float | None = None
    by_cause: list[CauseRow] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def split_time(
    a: Side, b: Side, groups: list[Group], interleaved: Latencies | None, comparable: bool
) -> TimeSplit:
    headings = [(g.cause, g.kind, len(g.before), len(g.after)) for g in groups]
    split = TimeSplit([GainRow(*UNMEASURED, *heading) for heading in headings])
    if not comparable:
        return split
    clock = Clock(a, b, interleaved)
    split.total = TotalRow(*figures(clock.total), clock.before_us, clock.after_us)
    split.speed, split.warnings = clock.speed, interleaved.warnings("1") if interleaved else []
    if not (a.profiled and b.profiled):
        split.remainder = EstimateRow(*figures(clock.total))
        split.warnings.insert(
            0, "Nodes could not be timed on both sides, so only the total is known."
        )
        return split
    remainder, per_us = clock.remainder(groups), 0.0
    if remainder.verdict != "within_noise":
        per_us = remainder.gain_us / (sum(sum(clock.times_us(g)) for g in groups) or 1)
    split.remainder = EstimateRow(*figures(remainder))
    split.gains = [
        GainRow(*figures(clock.gain([g], per_us)), *heading, *clock.times_us(g))
        for g, heading in zip(groups, headings, strict=True)
    ]
    if per_us and abs(remainder.gain_us) > _UNEXPLAINED * sum(
        abs(g.gain_us or 0) for g in split.gains
    ):
        split.warnings.insert(
            0, "The rows leave much of the total unexplained, so rely on the total."
        )
    for cause in get_args(Cause):
        if own := [group for group in groups if group.cause == cause]:
            split.by_cause.append(CauseRow(*figures(clock.gain(own, per_us)), cause))
    return split


def _welch(before: Floats, after: Floats) -> Estimate:
    from scipy.special import stdtrit

    gain = float(before.mean() - after.mean())
    parts = [(float(side.var(ddof=1)) / len(side), len(side) - 1) for side in (before, after)]
    variance = sum(part for part, _ in parts)
    if not variance:
        return Estimate(gain, gain, gain)
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return Estimate(gain, gain - margin, gain + margin)


def other_groups(
    before: Sequence[Unit], after: Sequence[Unit], names: dict[str, str] | None
) -> list[Group]:
    """By op: ``kernel`` for nodes that both sides run, ``graph`` for those that differ."""
    ops_before, ops_after, rows = by_op(before), by_op(after), []
    for op in ops_before | ops_after:
        old, new = ops_before.get(op, []), ops_after.get(op, [])
        same: dict[Unit, Unit] = {}
        if len(old) == len(new):
            same = dict(zip(old, new, strict=True))
        else:
            free = {unit.nodes[0]: unit for unit in new if unit.nodes}
            for unit in (unit for unit in old if unit.nodes):
                name = unit.nodes[0] if names is None else names.get(unit.nodes[0], "")
                if name in free:
                    same[unit] = free.pop(name)
        kept = set(same.values())
        rest = [u for u in old if u not in same], [u for u in new if u not in kept]
        rows += [Group("kernel", op, list(same), list(same.values())), Group("graph", op, *rest)]
    return [row for row in rows if row.before or row.after]
