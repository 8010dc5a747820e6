"""What ORT's profiler gives to ``attribute`` for one step, with its corrections and uncertainty."""

from collections.abc import Sequence

import numpy as np

from otxgraph.analysis.attribution.costs import calibrations, node_times, step_costs
from otxgraph.analysis.attribution.device import device_use
from otxgraph.analysis.attribution.gains import Attribution, Gain, Site, attribute
from otxgraph.analysis.attribution.rows import TimesRow
from otxgraph.analysis.attribution.uncertainty import Source, Uncertainty
from otxgraph.analysis.attribution.unchanged import UnchangedNodes
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.rows import figures
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.records import Capture
from otxgraph.common.groups import grouped
from otxgraph.model.graph import Graph

# Ops differ in what the profiler adds to them, and each time is cut to a whole microsecond.
# This is that spread, as a share of the range that the calibration allows.
_UNLIKE = 0.75


def kind_of(rewrite: Rewrite) -> tuple[str, tuple[str, ...]]:
    """Equal for the repeats of a rewrite within a step, which share a row."""
    return rewrite.kind, rewrite.optimizers


def site_of(rewrite: Rewrite, before: Graph, after: Graph) -> Site[Rewrite]:
    old = [before.position[node.name] for node in rewrite.before]
    return Site(rewrite, old, [after.position[node.name] for node in rewrite.after])


class ProfiledStep:
    """The profiles of the levels on either side of a step, whose unprofiled gain is ``total``."""

    def __init__(self, capture: Capture, step: Step, total: Gain[Rewrite]) -> None:
        self.step, self._total = step, total
        self._graphs = old, new = step.matching.before, step.matching.after
        times = [
            (node_times(capture, step.source, old, c), node_times(capture, step.target, new, c))
            for c in calibrations(capture)
        ]
        costs = [step_costs(step, before, after) for before, after in times]
        cost_range_us = abs(costs[1][0] - costs[-1][0]).mean(axis=0)
        self._unchanged = UnchangedNodes(step, *costs[0], cost_range_us)
        # On a device a node's cost includes waiting for others, so it shows no drift of its own.
        self._on_cpu = capture.kernel_source is None
        (saved_us,) = total.samples
        self._drift = self._unchanged.drift(saved_us) if self._on_cpu else np.ones(len(saved_us))
        self._drift_us = (costs[0][0] * (1 - self._drift[:, None])).mean(axis=0)
        costs = [(before * self._drift[:, None], after) for before, after in costs]
        self._times, self._costs = times[0], costs[0]
        # For each side, calibrations by nodes.
        self._calibrated_us = [np.array([pair[i].mean(axis=0) for pair in costs]) for i in (0, 1)]

    def attribute(self) -> Attribution[Rewrite]:
        """One row per kind of rewrite."""
        kinds = grouped(self.step.rewrites, kind_of) if self._on_cpu else {}
        reaching = {kind for kind, row in kinds.items() if self._unchanged.consumers_changed(row)}

        def in_consumers(sites: Sequence[Site[Rewrite]]) -> Floats:
            rewrites = [site.change for site in sites if kind_of(site.change) in reaching]
            return self._unchanged.consumers_save(rewrites, self._drift)

        return attribute(
            *self._costs,
            [site_of(rewrite, *self._graphs) for rewrite in self.step.rewrites],
            self._total,
            row_of=kind_of,
            systematic=self._uncertainty,
            elsewhere=in_consumers,
        )

    def _uncertainty(self, gain: Gain[Rewrite]) -> Uncertainty:
        (old, new), (before, after) = gain.columns, self._times
        old_us, new_us = self._calibrated_us
        sums = old_us[:, old].sum(axis=1), new_us[:, new].sum(axis=1)
        old_shifts, new_shifts = (side - side[0] for side in sums)
        shifts = old_shifts - new_shifts
        # The cost does not cancel between an old node and a new one, either.
        unlike = _UNLIKE * min(abs(old_shifts).max(), abs(new_shifts).max())
        # Time that matched no node may belong to any node that seems not to have run.
        lost_before = before.unmapped_us if before.unseen[old].any() else 0.0
        lost_after = after.unmapped_us if after.unseen[new].any() else 0.0
        return (
            Uncertainty.of(Source.PROFILER_COST, unlike - shifts.min(), unlike + shifts.max())
            + Uncertainty.of(Source.UNMAPPED_TIME, lost_after, lost_before)
            + Uncertainty.of(Source.CORE_WAITS, before.waited[old].sum(), after.waited[new].sum())
            # These nodes need not have drifted as the unchanged ones did.
            + Uncertainty.towards(Source.DRIFT, self._drift_us[old].sum())
        )

    def times(self, gain: Gain[Rewrite]) -> TimesRow:
        sides = zip(self._times, self._costs, gain.columns, strict=True)
        was, now = (device_use(t, costs, dict.fromkeys(own, 1.0)) for t, costs, own in sides)
        return TimesRow(*figures(gain.estimate), gain.before_us, gain.after_us, *was, *now)
