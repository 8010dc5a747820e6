"""From a capture to its account: the total, the gains that explain it, and the remainder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from otxgraph.analysis.attribution.ablation import ablation_gains, refine
from otxgraph.analysis.attribution.gains import (
    Attribution,
    Gain,
    combined,
    largest_first,
    total_gain,
)
from otxgraph.analysis.attribution.in_place import InPlace, InPlaceStep
from otxgraph.analysis.attribution.profiled import ProfiledStep
from otxgraph.analysis.attribution.rows import AblationRow, LevelGainRow, OptimizerGainRow
from otxgraph.analysis.attribution.settling import is_settled
from otxgraph.analysis.attribution.uncertainty import Sampling, Source, Uncertainty
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import EstimateRow, figures
from otxgraph.analysis.statistics import Estimate
from otxgraph.capture.records import ALWAYS_ON, Capture, what_if_key
from otxgraph.common.groups import grouped


class Heading(NamedTuple):
    """What a row of gains is of. One from ablation may hold several kinds."""

    level: str
    kind: str
    optimizers: list[str]
    sites: int

    @property
    def key(self) -> str:
        """Its name among a capture's ``switches``."""
        return f"{self.level}: {self.kind}: {', '.join(self.optimizers)}"

    def switch(self, capture: Capture) -> list[str]:
        """What to disable to be rid of its rewrites: what was found to, or else all behind them."""
        return capture.switches.get(self.key, [n for n in self.optimizers if n not in ALWAYS_ON])


def heading(gain: Gain[Rewrite]) -> Heading:
    rewrites = gain.changes
    kinds = dict.fromkeys(rewrite.kind for rewrite in rewrites)
    optimizers = dict.fromkeys(name for rewrite in rewrites for name in rewrite.optimizers)
    return Heading(rewrites[0].level, ", ".join(kinds), list(optimizers), len(rewrites))


def sites_by_optimizer(steps: Sequence[Step]) -> Counter[str]:
    return Counter(n for step in steps for r in step.rewrites for n in r.optimizers)


class Account:
    """The unprofiled gain from ``disable`` to the last level that works, split over the rewrites.

    Attributes:
        gains: One per kind of rewrite, the largest first. With ``remainder`` they make ``total``.
        profiles: By level. Empty where nodes could not be timed one by one.
    """

    def __init__(self, capture: Capture, steps: Sequence[Step], latencies: Latencies) -> None:
        self._capture, self._steps, self._latencies = capture, steps, latencies
        self.in_place = InPlace(capture, steps) if capture.pieces else None
        self.profiles: dict[str, ProfiledStep | InPlaceStep] = {}
        self._checks: list[tuple[Gain[Rewrite], list[Gain[Rewrite]]]] = []
        levels = {step.target: self._attribute(step) for step in steps}
        first = capture.levels[0].name
        self._last = last = steps[-1].target if steps else first
        self.latency_us = latencies.latency_us(last)
        keys, in_place = map(what_if_key, range(len(capture.what_ifs))), self.in_place
        self.what_ifs = {k: in_place.changes(k) for k in keys if in_place and k in capture.pieces}
        rows = largest_first(row for level in levels.values() for row in level.measured)
        whole = Attribution(self._end_to_end(first, last), rows)
        # Levels are judged apart, as their remainders can cancel. Otherwise the whole is shared.
        apart = any(level.unexplained_per_us for level in levels.values())
        self._remainders = levels if apart else dict.fromkeys(levels, whole)
        self.total = latencies.gain(first, last)
        self.gains = [self._allowing_for_remainder(row) for row in rows]
        self.remainder = whole.remainder.estimate
        self.much_unexplained = whole.much_unexplained

    def _end_to_end(self, before: str, after: str) -> Gain[Rewrite]:
        latencies = self._latencies
        total = total_gain(Sampling.PAIRED, latencies.latencies(before), latencies.latencies(after))
        if before == after or not self._capture.executions:  # Rows by ablation hold the same waits.
            return total
        waits = latencies.inflation_us(before), latencies.inflation_us(after)
        return total.widened(Uncertainty.of(Source.CORE_WAITS, *waits))

    def _attribute(self, step: Step) -> Attribution[Rewrite]:
        total = self._end_to_end(step.source, step.target)
        unprofiled = ablation_gains(self._capture, step, self._latencies)
        if not self._capture.executions:
            return Attribution(total, unprofiled)
        if self.in_place:
            self.profiles[step.target] = InPlaceStep(self.in_place, step, total)
        else:
            self.profiles[step.target] = ProfiledStep(self._capture, step, total)
        profiled = self.profiles[step.target].attribute()
        refined = []
        for ablated in unprofiled:
            covered = set(map(id, ablated.changes))
            rows = [row for row in profiled.measured if id(row.sites[0].change) in covered]
            self._checks.append((ablated, rows))  # Unrefined, so that the methods stay independent.
            refined += rows if self.in_place else refine(ablated, rows)
        return replace(profiled, measured=refined)

    def _allowing_for_remainder(self, gain: Gain[Rewrite]) -> Gain[Rewrite]:
        return self._remainders[gain.sites[0].change.level].allowing_for_remainder(gain)

    def what_if(self, key: str) -> Estimate:
        """What a configuration gains on the last level: in place, if it was timed so."""
        if key not in self.what_ifs:
            return self._latencies.gain(self._last, key)
        return Attribution(self._end_to_end(self._last, key), [self.what_ifs[key]]).rows[0].estimate

    def cross_checks(self) -> list[AblationRow]:
        """The same rewrites' gain by ablation and by profile, if the ablation was asked for."""
        found = []
        for ablated, rows in self._checks if self._capture.ablated else ():
            timed, profile = ablated.estimate, self._allowing_for_remainder(combined(rows)).estimate
            against = EstimateRow(*figures(profile)), timed.overlaps(profile)
            found.append(AblationRow(*figures(timed), *heading(ablated), *against))
        return found

    def by_optimizer(self) -> list[OptimizerGainRow]:
        """Optimizers that made a rewrite together share its row: neither gains it alone."""
        groups = grouped(self.gains, lambda gain: frozenset(heading(gain).optimizers))
        return [
            OptimizerGainRow(*figures(gain.estimate), heading(gain).optimizers, len(gain.sites))
            for gain in largest_first(map(combined, groups.values()))
        ]

    def by_level(self) -> list[LevelGainRow]:
        found = []
        for step in self._steps:
            own = combined([g for g in self.gains if g.sites[0].change.level == step.target])
            whole = EstimateRow(*figures(self._latencies.gain(step.source, step.target)))
            found.append(LevelGainRow(*figures(own.estimate), step.target, len(own.sites), whole))
        return found


def is_converged(capture: Capture, steps: Sequence[Step]) -> bool:
    """Whether more replicates would add little, to any configuration's time or to any row."""
    latencies = Latencies(capture.replicates, capture.levels[0].name)
    if capture.pieces:
        account = Account(capture, steps, latencies)
        return is_settled([*account.gains, *account.what_ifs.values()], account.latency_us)
    return latencies.all_converged() and all(
        latencies.is_converged(gain.samples[0]) for gain in Account(capture, steps, latencies).gains
    )
