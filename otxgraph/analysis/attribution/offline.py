"""Gains from two profiles alone: one session each, and no unprofiled run to calibrate against."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.diff.spans import Span
from otxgraph.analysis.results.records import Record, member_record
from otxgraph.analysis.statistics import Estimate, Floats, typical
from otxgraph.model.graph import Graph, Node

UNCALIBRATED = (
    "No calibration was possible: these gains come from one profiled session each, with the "
    "profiler's own cost still in them, which overstates the gain of removing nodes. Confirm them "
    "with `otxgraph explain` on that machine."
)
MIN_RUNS = 3
# The profiler adds about 5 µs to a node, so a quickest node beyond this shows only its own work.
_MAX_NODE_COST_US = 20.0
_COST_SPREAD = 1.5  # Nodes with more inputs cost the profiler more.


@dataclass(frozen=True)
class Side:
    """One profile, as tables of warm runs by nodes. A last column holds what matched no node.

    Attributes:
        latency_us: Each run's profiled time.
        device_us: None, as is ``launches``, where the profile has no device times.
    """

    file: str
    graph: Graph
    latency_us: Floats
    host_us: Floats
    calls: Floats
    device_us: Floats | None
    launches: Floats | None

    @property
    def times(self) -> Floats:
        return self.host_us if self.device_us is None else self.device_us

    @property
    def totals(self) -> Floats:
        return self.latency_us if self.device_us is None else self.device_us.sum(axis=1)

    def columns(self, nodes: Sequence[Node]) -> list[int]:
        return [self.graph.position[node.name] for node in nodes]


def attribute_offline(before: Side, after: Side, span: Span, on_cpu: bool) -> Record:
    """The total, a row per kind of rewrite, and the remainder, which add up as ``explain``'s do."""
    pair = _Pair(before, after, span)
    kinds: dict[tuple[str, tuple[str, ...]], list[Rewrite]] = {}
    for rewrite in span.rewrites:
        kinds.setdefault((rewrite.kind, rewrite.optimizers), []).append(rewrite)
    gains = [pair.row(rewrites) | {"sites": len(rewrites)} for rewrites in kinds.values()]
    gains.sort(key=lambda row: -abs(row["gain_us"]))
    total = pair.total(sum(row["gain_us"] for row in gains))
    return {
        "calibrated": False,
        "basis": "device" if before.device_us is not None else "host" if on_cpu else "launch",
        "before": _describe(before),
        "after": _describe(after),
        "total": total,
        "gains": gains,
        "remainder_us": total["gain_us"] - sum(row["gain_us"] for row in gains),
        "drift": pair.drift,
        "rewrites": [
            pair.row([rewrite])
            | {"scope": rewrite.scope}
            | {"before": [*map(member_record, rewrite.before)]}
            | {"after": [*map(member_record, rewrite.after)]}
            for rewrite in span.rewrites
        ],
    }


def _describe(side: Side) -> Record:
    return {
        "file": side.file,
        "nodes": len(side.graph.nodes),
        "runs": len(side.latency_us),
        "latency_us": float(typical(side.latency_us)),
    }


@dataclass
class _Pair:
    before: Side
    after: Side
    span: Span

    @cached_property
    def drift(self) -> float | None:
        """The share by which the unchanged nodes took longer in the second profile."""
        old = [self.before.graph.position[name] for name in self.span.kept.values()]
        new = [self.after.graph.position[name] for name in self.span.kept]
        was, now = _sum(self.before.times, old), _sum(self.after.times, new)
        return now / was - 1 if was else None

    @cached_property
    def node_cost_us(self) -> float:
        """The most that the profiler can have added to a node: the time of the quickest one."""
        if self.before.device_us is not None:
            return 0.0
        quickest = _MAX_NODE_COST_US
        for side in (self.before, self.after):
            calls, times = typical(side.calls), typical(side.host_us)
            quickest = min([quickest, *(times[calls > 0] / calls[calls > 0])])
        return _COST_SPREAD * (float(quickest) + 1)  # ORT truncates to microseconds.

    def row(self, rewrites: Sequence[Rewrite]) -> Record:
        before, after = self.before, self.after
        old = before.columns([node for rewrite in rewrites for node in rewrite.before])
        new = after.columns([node for rewrite in rewrites for node in rewrite.after])
        series = before.times[:, old].sum(axis=1), after.times[:, new].sum(axis=1)
        times = _sum(before.times, old), _sum(after.times, new)
        cost_us = self.node_cost_us * (_sum(before.calls, old) - _sum(after.calls, new))
        return {
            "kind": rewrites[0].kind,
            "optimizers": list(rewrites[0].optimizers),
            "certain": all(rewrite.certain for rewrite in rewrites),
            **self._gain(times, series, cost_us),
            "host_before_us": _sum(before.host_us, old),
            "host_after_us": _sum(after.host_us, new),
            "launches_before": None if before.launches is None else _sum(before.launches, old),
            "launches_after": None if after.launches is None else _sum(after.launches, new),
        }

    def total(self, explained_us: float) -> Record:
        """Its range reaches to what the rows explain, since the rest may be the machine's doing."""
        sides = self.before, self.after
        costs = [0.0, 0.0]
        if self.before.device_us is None:  # The time between nodes is mostly the profiler's too.
            costs = [
                self.node_cost_us * float(typical(side.calls).sum())
                + max(float(typical(side.latency_us - side.host_us.sum(axis=1))), 0.0)
                for side in sides
            ]
        times = float(typical(sides[0].totals)), float(typical(sides[1].totals))
        series = sides[0].totals, sides[1].totals
        return self._gain(times, series, costs[0] - costs[1], times[0] - times[1] - explained_us)

    def _gain(
        self, times: tuple[float, float], series: tuple[Floats, Floats], *doubts_us: float
    ) -> Record:
        """Each doubt is a part of the gain that may not be real, such as the profiler's cost."""
        gain_us = times[0] - times[1]
        found: Record = {"gain_us": gain_us, "low_us": None, "high_us": None, "verdict": None}
        if min(map(len, series)) >= MIN_RUNS:
            margin = math.hypot(*map(_margin, series)) + abs(self.drift or 0) * max(times)
            estimate = Estimate(gain_us, gain_us - margin, gain_us + margin)
            found = estimate.widened(max(0, *doubts_us), -min(0, *doubts_us)).to_dict()
        return found | {"before_us": times[0], "after_us": times[1]}


def _sum(table: Floats, columns: list[int]) -> float:
    return float(typical(table[:, columns]).sum())


def _margin(runs: Floats) -> float:
    """Half of the 95% interval of :func:`typical`, by Tukey and McLaughlin's trimmed t."""
    from scipy.special import stdtrit

    ordered, cut = np.sort(runs), len(runs) // 4
    kept = len(runs) - 2 * cut
    winsorized = ordered.clip(ordered[cut], ordered[-cut - 1])
    variance = winsorized.var() * len(runs) / (kept * (kept - 1))
    return float(stdtrit(kept - 1, 0.975)) * math.sqrt(variance)
