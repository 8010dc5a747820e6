"""Comparing the unprofiled latencies of sessions that were timed in turn, round by round."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from otxgraph.analysis.statistics import (
    Estimate,
    Floats,
    estimate,
    margin_us,
    middle,
    typical,
    uninterrupted,
)
from otxgraph.capture.records import CONTROL, Replicate

_NEGLIGIBLE_WAIT = 0.02
_SWEEPS, _SLOWEST = 3, 2.0
_PERCENTILES = (0, 5, 25, 50, 75, 95, 99, 100)
_NOISY, _CROWDED = 0.1, 0.05
_CLEAN_RUNS = 3
_COLD_RESTART = 0.05  # What refilling the caches after a wait may add to a run.
_CONVERGED_OF_GAIN, _CONVERGED_OF_LATENCY = 0.05, 0.005


def drift_factors(replicate: Replicate) -> Floats:
    """Each round's times as a multiple of a typical round's. Without rounds, all is one.

    This is Tukey's median polish of the turns' logarithms, into a part for each session and a
    part for each round. Runs that were interrupted or waited for a core do not show the drift.
    """
    if not replicate.rounds:
        return np.ones(1)
    turns = np.array([_turns(replicate, key) for key in replicate.latency_us])
    turns = turns[np.isfinite(turns).any(axis=1)]
    paired = np.isfinite(turns).sum(axis=0) >= 2
    factors = np.zeros(replicate.rounds)
    if paired.any():
        for _ in range(_SWEEPS):
            sessions = np.array([[middle(row[np.isfinite(row)])] for row in turns - factors])
            factors[paired] = np.nanmedian((turns - sessions)[:, paired], axis=0)
        factors[paired] -= middle(factors[paired])
    return np.asarray(np.exp(factors).clip(1 / _SLOWEST, _SLOWEST))


def _runs_and_waits(replicate: Replicate, key: str) -> tuple[Floats, Floats]:
    """Each run's time, and how long it waited for a core."""
    runs = np.array(replicate.latency_us[key])
    return runs, np.array(replicate.waited_us.get(key) or np.zeros_like(runs))


def _turns(replicate: Replicate, key: str) -> list[float]:
    """The logarithm of each turn's median run. NaN where none of its runs shows the drift."""
    runs, waits = _runs_and_waits(replicate, key)
    clean = uninterrupted(runs) & (waits <= _NEGLIGIBLE_WAIT * runs) & (runs > 0)
    return [
        float(np.log(np.median(turn[kept]))) if kept.any() else np.nan
        for turn, kept in zip(*(np.split(a, replicate.rounds) for a in (runs, clean)), strict=True)
    ]


def _settle(replicate: Replicate, key: str, factors: Floats) -> tuple[float, float]:
    """A session's typical latency with its cores to itself, and by how much that may be too high.

    Time slices are not random noise: a run just over one takes far longer than a run just under,
    in every process. So waits are measured, and either avoided, taken off or allowed for.
    """
    drift = np.repeat(factors, len(replicate.latency_us[key]) // len(factors))
    runs, waits = (times / drift for times in _runs_and_waits(replicate, key))
    clean = waits <= _NEGLIGIBLE_WAIT * runs
    if clean.sum() >= min(_CLEAN_RUNS, len(runs)):
        return float(typical(runs[clean])), 0.0
    if key in replicate.serial:
        own_us = float(typical(runs - waits))
        return own_us, _COLD_RESTART * min(own_us, float(waits.mean()))
    least = np.argsort(waits)[: max(_CLEAN_RUNS, len(runs) // 2)]
    return float(typical(runs[least])), float(waits[least].mean())


@dataclass(frozen=True)
class Latencies:
    """Every timed run, by replicate and configuration.

    Attributes:
        baseline: The configuration of which ``control`` is a second, identical session.
    """

    replicates: Sequence[Replicate]
    baseline: str = "disable"
    benchmark_warnings: Sequence[str] = ()
    _settled: list[dict[str, tuple[float, float]]] = field(
        default_factory=list, init=False, repr=False, compare=False
    )

    def _settle_all(self, key: str) -> Floats:
        """Replicates may still be arriving."""
        for replicate in self.replicates[len(self._settled) :]:
            factors = drift_factors(replicate)
            self._settled.append({k: _settle(replicate, k, factors) for k in replicate.latency_us})
        return np.array([settled[key] for settled in self._settled]).reshape(-1, 2)

    def latencies(self, key: str) -> Floats:
        """A configuration's typical latency in each replicate."""
        return self._settle_all(key)[:, 0]

    def inflation_us(self, key: str) -> float:
        """How much of that may still be waiting for a core."""
        return float(self._settle_all(key)[:, 1].mean())

    def latency_us(self, key: str) -> float:
        return float(self.latencies(key).mean())

    def runs(self, key: str) -> Floats:
        return np.concatenate([replicate.latency_us[key] for replicate in self.replicates])

    def percentiles_us(self, key: str) -> dict[str, float]:
        found = np.percentile(self.runs(key), _PERCENTILES).tolist()
        return dict(zip(map(str, _PERCENTILES), found, strict=True))

    @property
    def control(self) -> Estimate:
        """What two identical sessions seemed to gain on each other."""
        return self._difference(self.baseline, CONTROL)

    def _difference(self, before: str, after: str) -> Estimate:
        found = estimate(self.latencies(before) - self.latencies(after))
        return found.widened(self.inflation_us(before), self.inflation_us(after))

    def gain(self, before: str, after: str) -> Estimate:
        """The time that ``after`` saves. It is known no better than the control allows."""
        if before == after:
            return Estimate(0.0, 0.0, 0.0)
        found, control = self._difference(before, after), self.control
        # Few replicates can agree by luck. The control's spread is a second look at the noise.
        pairs = (self.baseline, CONTROL), (before, after)
        control_us, own_us = (margin_us(self.latencies(a) - self.latencies(b)) for a, b in pairs)
        more_us = max(control_us - own_us, 0)
        more_us += 0 if control.verdict == "within_noise" else abs(control.gain_us)
        return found.widened(more_us, more_us)

    def is_converged(self, gains: Floats) -> bool:
        """Whether sampling error is within 5% of a gain or 0.5% of the latency."""
        return margin_us(gains) <= max(
            _CONVERGED_OF_GAIN * abs(float(gains.mean())),
            _CONVERGED_OF_LATENCY * self.latency_us(self.baseline),
        )

    def all_converged(self) -> bool:
        baseline = self.latencies(self.baseline)
        keys = self.replicates[0].latency_us.keys() - {CONTROL, self.baseline} or {CONTROL}
        return all(self.is_converged(baseline - self.latencies(key)) for key in keys)

    def warnings(self, key: str) -> list[str]:
        """Reasons to trust a configuration's gain over the baseline less."""
        waited = sum(sum(waits) for r in self.replicates for waits in r.waited_us.values())
        share = waited / sum(sum(runs) for r in self.replicates for runs in r.latency_us.values())
        crowded = [
            f"The machine was busy: the runs waited for a core {share:.0%} of their time. That is "
            "left out where it can be, and otherwise widens the intervals."
        ]
        return [*self._noise(key), *(crowded if share > _CROWDED else []), *self.benchmark_warnings]

    def _noise(self, key: str) -> list[str]:
        baseline, control = self.latency_us(self.baseline), self.control
        if control.verdict != "within_noise":
            return [
                f"Two identical sessions differed by {abs(control.gain_us) / baseline:.1%}; "
                "the total's interval is wider by that much."
            ]
        total = self.gain(self.baseline, CONTROL if key == self.baseline else key)
        margin = (total.high_us - total.low_us) / 2 / max(baseline, self.latency_us(key))
        if margin <= _NOISY:
            return []
        threads = "" if self.baseline in self.replicates[0].serial else ", use --threads 1"
        return [
            f"Timing was noisy: the total is known only to {margin:.0%} of the latency. "
            f"Stop other work{threads} or raise --budget."
        ]
