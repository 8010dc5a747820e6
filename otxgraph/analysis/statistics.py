"""Summaries of runs, and intervals over replicates."""

import math
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Verdict = Literal["faster", "slower", "within_noise"]

# A run counts as interrupted above this multiple of the lower quartile, plus the clock's steps.
_INTERRUPTED, _RESOLUTION_US = 1.5, 2.0


@dataclass(frozen=True)
class Estimate:
    """Time saved per inference, with its 95% interval. Negative where time is lost."""

    gain_us: float
    low_us: float
    high_us: float

    @property
    def verdict(self) -> Verdict:
        if self.low_us > 0:
            return "faster"
        return "slower" if self.high_us < 0 else "within_noise"

    def widened(self, below_us: float, above_us: float) -> "Estimate":
        return Estimate(self.gain_us, self.low_us - float(below_us), self.high_us + float(above_us))

    def overlaps(self, other: "Estimate") -> bool:
        return self.low_us <= other.high_us and other.low_us <= self.high_us

    def to_dict(self) -> dict[str, float | str]:
        return asdict(self) | {"verdict": self.verdict}


def middle(values: ArrayLike) -> float:
    """The mean of the middle half of a series."""
    ordered = np.sort(np.asarray(values, np.float64))
    cut = (len(ordered) + 1) // 4
    return float(ordered[cut : len(ordered) - cut].mean())


def uninterrupted(runs: Floats) -> NDArray[np.bool_]:
    """Which runs, along the first axis, were not slowed by other work."""
    quartile = np.sort(runs, axis=0)[len(runs) // 4]
    return np.asarray(runs <= _INTERRUPTED * quartile + _RESOLUTION_US)


def typical(runs: ArrayLike) -> Floats:
    """The mean of the middle half of the uninterrupted runs, along the first axis.

    Other work only ever adds time, and on a busy machine to more runs than a median can ignore.
    """
    ordered = np.sort(np.asarray(runs, np.float64), axis=0)
    kept = uninterrupted(ordered).sum(axis=0)
    cut = (kept + 1) // 4
    rank = np.arange(len(ordered)).reshape(-1, *[1] * (ordered.ndim - 1))
    return np.asarray(ordered.mean(axis=0, where=(cut <= rank) & (rank < kept - cut)))


def t_margin(variance: float, freedom: float) -> float:
    """Half the width of Student's 95% interval for an estimate with this variance."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance)


def margin_us(gains: Floats) -> float:
    """Half the width of :func:`estimate`'s interval."""
    return t_margin(float(gains.var(ddof=1)) / len(gains), len(gains) - 1)


def credible_share(effect: float, noise: float, expected: float) -> float:
    """How much of an effect to believe, where one of about ``expected`` is no surprise.

    Nearly all, if its ``noise`` is much smaller than that or than itself. Otherwise little.
    """
    signal = expected**2 + max(effect**2 - noise**2, 0)
    return signal / (signal + noise**2) if signal else 0.0


def estimate(gains: Floats) -> Estimate:
    """Student's interval for the mean of paired differences, one from each replicate."""
    mean, margin = float(gains.mean()), margin_us(gains)
    return Estimate(mean, mean - margin, mean + margin)
