"""From a capture to its account: the total, the gains that explain it, and the remainder."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from otxgraph.analysis.attribution.ablation import ablation_gains, rows_of
from otxgraph.analysis.attribution.device import gpu_state
from otxgraph.analysis.attribution.gains import Gain, combined, profile_gains, time_involved
from otxgraph.analysis.attribution.refinement import refine
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import Estimate, estimate
from otxgraph.capture.records import Capture, distinct

_UNEXPLAINED = 0.3


@dataclass(frozen=True)
class CrossCheck:
    """The same rewrites' gain by ablation and by profile."""

    ablation: Gain
    profile: Estimate

    @property
    def agree(self) -> bool:
        return self.ablation.estimate.overlaps(self.profile)


@dataclass(frozen=True)
class Account:
    """``gains`` and ``remainder`` add up to ``total``.

    Attributes:
        control: What two identical baselines seemed to gain on each other.
    """

    method: Literal["profile", "ablation"]
    total: Estimate
    control: Estimate
    gains: list[Gain]
    remainder: Estimate
    checks: list[CrossCheck]


def attribute(capture: Capture, steps: list[Step], race: Latencies | None = None) -> Account:
    """Account for the unprofiled gain from ``disable`` to the last level that works."""
    race, last = race or Latencies(capture.replicates), distinct(capture.levels)[-1][0].name
    gains, checks = [], []
    for step in steps:
        unprofiled = ablation_gains(capture, step, race)
        if not capture.executions:
            gains += unprofiled
            continue
        profiled = profile_gains(capture, step, race)
        for row in unprofiled:
            rows = rows_of(row, profiled)
            gains += refine(row, rows)
            checks.append((row, rows))  # Unrefined, so that the two methods stay independent.
    gains.sort(key=lambda gain: -abs(gain.estimate.gain_us))
    remainder = _remainder(race, "disable", last, gains)
    per_us = _unexplained_per_us(race, steps, gains, remainder)
    return Account(
        method="profile" if capture.executions else "ablation",
        total=race.gain("disable", last),
        control=race.control,
        gains=[_allowing_for(gain, per_us[gain.level]) for gain in gains],
        remainder=remainder,
        checks=[
            CrossCheck(row, combined([_allowing_for(each, per_us[each.level]) for each in rows]))
            for row, rows in checks
            if capture.ablated
        ],
    )


def is_converged(capture: Capture, steps: list[Step]) -> bool:
    """Whether more replicates would add little, to any variant's time or to any row."""
    race = Latencies(capture.replicates)
    return race.all_converged() and all(
        race.is_converged(gain.per_replicate) for gain in attribute(capture, steps, race).gains
    )


def _remainder(race: Latencies, before: str, after: str, gains: list[Gain]) -> Estimate:
    saved = race.latencies(before) - race.latencies(after)
    found = estimate(saved - np.sum([gain.per_replicate for gain in gains], axis=0))
    if all(gain.before_us is None for gain in gains):  # Such rows hold the same waits.
        return found
    return found.widened(race.inflation_us(before), race.inflation_us(after))


def _unexplained_per_us(
    race: Latencies, steps: list[Step], gains: list[Gain], whole: Estimate
) -> dict[str, float]:
    """For each level, what is beyond noise of its remainder, per microsecond of its rows' nodes.

    Levels are judged apart, since their remainders can cancel. Failing that, the whole is shared.
    """

    def per_us(remainder: Estimate, rows: list[Gain]) -> float:
        certain = remainder.verdict != "within_noise"
        return certain * remainder.gain_us / (sum(map(time_involved, rows)) or 1)

    found = {}
    for step in steps:
        rows = [gain for gain in gains if gain.level == step.target]
        found[step.target] = per_us(_remainder(race, step.source, step.target, rows), rows)
    return found if any(found.values()) else dict.fromkeys(found, per_us(whole, gains))


def _allowing_for(gain: Gain, unexplained_per_us: float) -> Gain:
    """Stretch an interval over its share of the remainder. The gain itself stays.

    A remainder beyond noise shows that profiled runs differ from real ones, and then profiles
    that repeat perfectly can still be that far off.
    """
    share = unexplained_per_us * time_involved(gain)
    below, above = max(-share, 0.0), max(share, 0.0)
    return replace(
        gain,
        estimate=gain.estimate.widened(below, above),
        allowance=(gain.allowance[0] + below, gain.allowance[1] + above),
        sites=tuple(_allowing_for(site, unexplained_per_us) for site in gain.sites),
    )


def doubts(capture: Capture, account: Account, race: Latencies) -> list[str]:
    """Reasons in the measurements themselves to trust them less."""
    found = race.warnings(distinct(capture.levels)[-1][0].name)
    remainder = account.remainder
    explained = sum(abs(gain.estimate.gain_us) for gain in account.gains)
    if remainder.verdict != "within_noise" and abs(remainder.gain_us) > _UNEXPLAINED * explained:
        found.append(
            "The rows leave much of the total unexplained, so rely on the total."
            + ("" if capture.ablated else " Check the rows with --ablate.")
        )
    profiles = [p for replicate in capture.replicates for p in replicate.profiles.values()]
    if unmapped := max((profile.unmapped_us for profile in profiles), default=0):
        found.append(
            f"Up to {unmapped:,.0f} µs per run of profiled time matched no node, so some "
            "intervals are wider by that much. Check them with --ablate."
        )
    if dropped := sum(profile.dropped for profile in profiles):
        found.append(f"CUPTI lost {dropped:,} records, so kernel times are too low.")
    if state := gpu_state(capture.gpu_samples):
        if state.other_processes:
            found.append(
                f"Other processes ({state.other_processes}) were using the GPU and may have "
                "slowed these runs."
            )
        if state.throttled:
            found.append(f"The GPU was throttled during the runs: {', '.join(state.throttled)}.")
    return found
