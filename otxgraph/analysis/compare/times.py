"""The change in latency from A to B, and the nodes that it comes from."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from msgspec.structs import replace

from otxgraph.analysis.attribution.gains import Gain, Site, attribute, total_gain
from otxgraph.analysis.attribution.uncertainty import Sampling, Source, Uncertainty
from otxgraph.analysis.compare.rows import Cause, CauseRow, CompareResult, GainRow, TotalRow
from otxgraph.analysis.compare.sides import Side, Unit, by_op
from otxgraph.analysis.rows import EstimateRow, figures
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.records import CPU

# Two runs' speeds are never corrected perfectly, and less so the further apart they are.
_UNCORRECTED = 0.25
_UNPROFILED = "Nodes could not be timed on both sides, so only the total is known."
_UNEXPLAINED = "The rows leave much of the total unexplained, so rely on the total."


class Group(NamedTuple):
    """Nodes of A and the nodes of B that do their work. Every node is in one group."""

    cause: Cause
    kind: str
    before: list[Unit]
    after: list[Unit]

    @property
    def heading(self) -> tuple[Cause, str, int, int]:
        return self.cause, self.kind, len(self.before), len(self.after)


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
    old, new = ({fed.name: fed.shape for fed in side.inputs} for side in (a, b))
    if old.keys() == new.keys() or sorted(old.values()) != sorted(new.values()):
        facts["input shapes"] = _shapes(a), _shapes(b)
    return [f"different {what} ({x} and {y})" for what, (x, y) in facts.items() if x != y]


def _shapes(side: Side) -> str:
    shapes = (f"{fed.name}={'x'.join(map(str, fed.shape))}" for fed in side.inputs)
    return ", ".join(sorted(shapes))


class _Correction(NamedTuple):
    """What puts two sides' times on one scale.

    Attributes:
        scales: For each side, a factor for each replicate.
        drift: The shares of A's time by which a gain may still be too high, and too low.
        speed: How much slower the machine was for B, where A's times were scaled by that.
    """

    scales: Sequence[Floats]
    drift: tuple[float, float] = 0.0, 0.0
    speed: float | None = None


def _correction(a: Side, b: Side) -> _Correction:
    """Correct sides that ran at different times by the calibration workloads beside each."""
    unscaled = [np.ones(len(side.latency_us)) for side in (a, b)]
    was, now = a.calibration_us, b.calibration_us
    speeds = {name: float(now[name].mean() / was[name].mean()) for name in was if name in now}
    one, two = a.environment, b.environment
    # Otherwise a change in calibration may be ORT's own, or have no bearing on a device.
    trusted = one.ort_version == two.ort_version and one.provider == two.provider == CPU
    if not (trusted and (speed := speeds.get("matmul"))):
        ratios = [1.0, *speeds.values()]
        return _Correction(unscaled, (1 - min(ratios), max(ratios) - 1))
    ratios, slack = [each / speed for each in speeds.values()], _UNCORRECTED * abs(1 - 1 / speed)
    scales = [now["matmul"].mean() / side["matmul"] for side in (was, now)]
    return _Correction(scales, (1 - min(ratios) + slack, max(ratios) - 1 + slack), speed)


def with_times(result: CompareResult, a: Side, b: Side, groups: list[Group]) -> CompareResult:
    """The result with its total, and with each group's gain if both sides were profiled."""
    scales, drift, speed = _correction(a, b)

    def systematic(gain: Gain[Group]) -> Uncertainty:
        groups = gain.changes
        sides = [u for g in groups for u in g.before], [u for g in groups for u in g.after]
        old, new = (sum(unit.profiler_error_us for unit in units) for units in sides)
        return (
            Uncertainty.of(Source.DRIFT, *(share * abs(gain.before_us) for share in drift))
            + Uncertainty.of(Source.PROFILER_COST, abs(old - new), abs(old - new))
            + Uncertainty.of(Source.CORE_WAITS, *(sum(u.waited_us for u in s) for s in sides))
        )

    whole = total_gain(Sampling.UNPAIRED, a.latency_us * scales[0], b.latency_us * scales[1])
    whole = whole.widened(Uncertainty.of(Source.CORE_WAITS, a.inflation_us, b.inflation_us))
    total = whole.widened(systematic(whole)).estimate
    total_row = TotalRow(*figures(total), whole.before_us, whole.after_us)
    result = replace(result, total=total_row, speed_correction=speed)
    if not (a.profiled and b.profiled):
        result.warnings.append(_UNPROFILED)
        return replace(result, remainder=EstimateRow(*figures(total)))

    before, after = (
        np.array([unit.time_us for unit in side.units]).reshape(-1, len(scale)).T * scale[:, None]
        for side, scale in zip((a, b), scales, strict=True)
    )
    column = {unit: index for side in (a, b) for index, unit in enumerate(side.units)}
    sites = [Site(g, [column[u] for u in g.before], [column[u] for u in g.after]) for g in groups]
    found = attribute(before, after, sites, whole, systematic=systematic)
    causes = attribute(before, after, sites, whole, systematic=systematic, row_of=lambda g: g.cause)
    if found.much_unexplained:
        result.warnings.append(_UNEXPLAINED)
    by_cause = [CauseRow(*figures(row.estimate), row.changes[0].cause) for row in causes.rows]
    return replace(
        result,
        gains=[
            GainRow(*figures(row.estimate), *group.heading, row.before_us, row.after_us)
            for group, row in zip(groups, found.rows, strict=True)
        ],
        by_cause=sorted(by_cause, key=lambda row: get_args(Cause).index(row.cause)),
        remainder=EstimateRow(*figures(found.remainder.estimate)),
    )


def other_groups(
    before: Sequence[Unit], after: Sequence[Unit], names: dict[str, str] | None
) -> list[Group]:
    """By op: ``kernel`` for nodes that both sides run, ``graph`` for those that differ."""
    ops_before, ops_after, groups = by_op(before), by_op(after), []
    for op in ops_before | ops_after:
        old, new = ops_before.get(op, []), ops_after.get(op, [])
        same: dict[Unit, Unit] = {}
        if len(old) == len(new):
            same = dict(zip(old, new, strict=True))
        else:
            free = {unit.nodes[0]: unit for unit in new if unit.nodes}
            for unit in old:
                # Any of its nodes will do, since a formatter may have sorted those of a baseline.
                there = unit.nodes if names is None else map(names.get, unit.nodes)
                if name := next((name for name in there if name in free), None):
                    same[unit] = free.pop(name)
        kept = set(same.values())
        rest = [u for u in old if u not in same], [u for u in new if u not in kept]
        groups += [Group("kernel", op, list(same), list(same.values())), Group("graph", op, *rest)]
    return [group for group in groups if group.before or group.after]
