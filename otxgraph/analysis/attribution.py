"""From a capture to its account: the total, the gains that explain it, and the remainder."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from otxgraph.analysis.ablation import ablation_gains
from otxgraph.analysis.device import gpu_state
from otxgraph.analysis.gains import Gain, latencies, profile_gains
from otxgraph.analysis.rewrites import Step
from otxgraph.analysis.statistics import Estimate, estimate
from otxgraph.capture import CONTROL, Capture, distinct

_NOISY = 0.1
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


def attribute(capture: Capture, steps: list[Step]) -> Account:
    """Account for the unprofiled gain from ``disable`` to the last level that works."""
    baseline = latencies(capture, "disable")
    saved = baseline - latencies(capture, distinct(capture.levels)[-1][0].name)
    control = estimate(baseline - latencies(capture, CONTROL))
    total = estimate(saved)
    if steps and control.verdict != "within_noise":
        total = total.widened(abs(control.gain_us), abs(control.gain_us))

    method = profile_gains if capture.executions else ablation_gains
    gains = [gain for step in steps for gain in method(capture, step)]
    gains.sort(key=lambda gain: -abs(gain.estimate.gain_us))
    remainder = estimate(saved - np.sum([gain.per_replicate for gain in gains], axis=0))
    if capture.executions and remainder.verdict != "within_noise":
        per_us = remainder.gain_us / (sum(map(_time_involved, gains)) or 1)
        gains = [_allowing_for(gain, per_us) for gain in gains]
    checks = []
    if capture.executions and capture.ablated:
        checks = [_check(row, gains) for step in steps for row in ablation_gains(capture, step)]
    return Account(
        "profile" if capture.executions else "ablation", total, control, gains, remainder, checks
    )


def _time_involved(gain: Gain) -> float:
    return (gain.before_us or 0.0) + (gain.after_us or 0.0)


def _allowing_for(gain: Gain, unexplained_per_us: float) -> Gain:
    """Stretch an interval over its share of the remainder. The gain itself stays.

    A remainder beyond noise shows that profiled runs differ from real ones, and then profiles
    that repeat perfectly can still be that far off.
    """
    share = unexplained_per_us * _time_involved(gain)
    below, above = max(-share, 0.0), max(share, 0.0)
    return replace(
        gain,
        estimate=gain.estimate.widened(below, above),
        allowance=(gain.allowance[0] + below, gain.allowance[1] + above),
        sites=tuple(_allowing_for(site, unexplained_per_us) for site in gain.sites),
    )


def _check(ablation: Gain, gains: list[Gain]) -> CrossCheck:
    covered = set(map(id, ablation.rewrites))
    rows = [gain for gain in gains if id(gain.rewrites[0]) in covered]
    total = estimate(np.sum([row.per_replicate for row in rows], axis=0))
    return CrossCheck(ablation, total.widened(*np.sum([row.allowance for row in rows], axis=0)))


def doubts(capture: Capture, account: Account) -> list[str]:
    """Reasons in the measurements themselves to trust them less."""
    found = []
    baseline = float(latencies(capture, "disable").mean())
    control, slowest = account.control, baseline - min(account.total.gain_us, 0)
    if control.verdict != "within_noise":
        found.append(
            f"Two identical sessions differed by {abs(control.gain_us) / baseline:.1%}; "
            "the total's interval is wider by that much."
        )
    elif (margin := (account.total.high_us - account.total.gain_us) / slowest) > _NOISY:
        found.append(
            f"Timing was noisy: the total is known only to {margin:.0%} of the latency. "
            "Stop other work, use --threads 1 or raise --budget."
        )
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
