"""Gains from two profiles alone: one session each, and no unprofiled run to calibrate against."""

import math
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import asdict

from otxgraph.analysis.attribution.gains import Gain, attribute, largest_first, total_gain
from otxgraph.analysis.attribution.profiled import kind_of, site_of
from otxgraph.analysis.attribution.uncertainty import Sampling, Source, Uncertainty
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.diff.spans import Span
from otxgraph.analysis.rows import NodeRow, optional_figures
from otxgraph.analysis.statistics import Floats, typical
from otxgraph.analysis.trace import rows
from otxgraph.model.graph import Graph
from otxgraph.profiles.node_table import NodeTable

# The profiler adds about 5 µs to a node, so a quickest node beyond this shows only its own work.
_MAX_NODE_COST_US = 20.0
_COST_SPREAD = 1.5  # Nodes with more inputs cost the profiler more.


@dataclass(frozen=True)
class Side:
    """The warm runs of one profile.

    Attributes:
        level: None where the model's file is the graph that ran.
        latency_us: Each run's profiled time.
        table: Its columns are the graph's nodes.
    """

    file: str
    model: str
    level: str | None
    graph: Graph
    basis: rows.Basis
    latency_us: Floats
    table: NodeTable[str]

    @property
    def times(self) -> Floats:
        return self.table.device_us if self.basis == "device" else self.table.host_us

    @property
    def totals(self) -> Floats:
        return self.times.sum(axis=1) if self.basis == "device" else self.latency_us


def attribute_profiles(before: Side, after: Side, span: Span) -> rows.ProfileGains:
    """The total, a row per kind of rewrite, and the remainder, which add up as ``explain``'s do."""
    pair = _Pair(before, after, span)
    found = attribute(
        before.times,
        after.times,
        [site_of(rewrite, before.graph, after.graph) for rewrite in span.rewrites],
        total_gain(Sampling.RUNS, before.totals, after.totals),
        row_of=kind_of,
        systematic=pair.uncertainty,
    )
    kinds = largest_first(found.measured)
    remainder_us = found.total.gain_us - sum(kind.gain_us for kind in kinds)
    total = found.total.widened(pair.total_uncertainty(found.total, remainder_us))
    sites = {id(site.changes[0]): site for kind in kinds for site in kind.by_site}
    return rows.ProfileGains(
        basis=before.basis,
        before=_side_row(before),
        after=_side_row(after),
        total=_time_row(total),
        gains=[rows.KindGain(**asdict(pair.row(kind)), sites=len(kind.sites)) for kind in kinds],
        remainder_us=remainder_us,
        drift=pair.drift,
        rewrites=[
            rows.SiteGain(
                **asdict(pair.row(sites[id(rewrite)])),
                scope=rewrite.scope,
                before=list(map(NodeRow.of, rewrite.before)),
                after=list(map(NodeRow.of, rewrite.after)),
            )
            for rewrite in span.rewrites
        ],
    )


def _side_row(side: Side) -> rows.SideRow:
    runs, latency_us = len(side.latency_us), float(typical(side.latency_us))
    return rows.SideRow(side.file, side.model, side.level, len(side.graph.nodes), runs, latency_us)


def _time_row(gain: Gain[Rewrite]) -> rows.TimeGain:
    """With too few runs there is a gain, but no interval."""
    known = math.isfinite(gain.estimate.low_us)
    _, low_us, high_us, verdict = optional_figures(gain.estimate if known else None)
    return rows.TimeGain(gain.gain_us, low_us, high_us, verdict, gain.before_us, gain.after_us)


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
        if self.before.basis == "device":
            return 0.0
        quickest = _MAX_NODE_COST_US
        for side in (self.before, self.after):
            calls, times = typical(side.table.calls), typical(side.table.host_us)
            quickest = min([quickest, *(times[calls > 0] / calls[calls > 0])])
        return _COST_SPREAD * (float(quickest) + 1)  # ORT truncates to microseconds.

    def uncertainty(self, gain: Gain[Rewrite]) -> Uncertainty:
        """The profiler's cost of the nodes that were removed is no real gain."""
        old, new = gain.columns
        removed = _sum(self.before.table.calls, old) - _sum(self.after.table.calls, new)
        cost = Uncertainty.towards(Source.PROFILER_COST, -self.node_cost_us * removed)
        return cost + self._drift_uncertainty(gain)

    def total_uncertainty(self, total: Gain[Rewrite], remainder_us: float) -> Uncertainty:
        """Its range reaches to what the rows explain, since the rest may be the machine's doing."""
        cost_us = self._profiler_us(self.before) - self._profiler_us(self.after)
        cost = Uncertainty.towards(Source.PROFILER_COST, -cost_us)
        # The remainder holds the profiler's cost between nodes, so only its excess is added.
        ends = Uncertainty.towards(Source.REMAINDER, -remainder_us).ends_us
        excess = (max(end - covered, 0) for end, covered in zip(ends, cost.ends_us, strict=True))
        return cost + Uncertainty.of(Source.REMAINDER, *excess) + self._drift_uncertainty(total)

    def _profiler_us(self, side: Side) -> float:
        """The most that the profiler adds to a run. The time between nodes is mostly its too."""
        if side.basis == "device":
            return 0.0
        between_us = float(typical(side.latency_us - side.table.host_us.sum(axis=1)))
        return self.node_cost_us * float(typical(side.table.calls).sum()) + max(between_us, 0.0)

    def _drift_uncertainty(self, gain: Gain[Rewrite]) -> Uncertainty:
        drift_us = abs(self.drift or 0) * max(gain.before_us, gain.after_us)
        return Uncertainty.of(Source.DRIFT, drift_us, drift_us)

    def row(self, gain: Gain[Rewrite]) -> rows.RewriteGain:
        (old, new), rewrites = gain.columns, gain.changes
        before, after, on_device = self.before.table, self.after.table, self.after.basis == "device"
        return rows.RewriteGain(
            **asdict(_time_row(gain)),
            kind=rewrites[0].kind,
            optimizers=list(rewrites[0].optimizers),
            certain=all(rewrite.certain for rewrite in rewrites),
            host_before_us=_sum(before.host_us, old),
            host_after_us=_sum(after.host_us, new),
            launches_before=_sum(before.launches, old) if on_device else None,
            launches_after=_sum(after.launches, new) if on_device else None,
        )


def _sum(table: Floats, columns: list[int]) -> float:
    return float(typical(table[:, columns]).sum())
