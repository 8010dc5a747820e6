"""Summaries of runs, and intervals over replicates."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Verdict = Literal["faster", "slower", "within_noise"]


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
        return {
            "gain_us": self.gain_us,
            "low_us": self.low_us,
            "high_us": self.high_us,
            "verdict": self.verdict,
        }


def typical(runs: ArrayLike) -> Floats:
    """The mean of the middle half along the first axis.

    It ignores interruptions as a median does, yet resolves less than the profile's microsecond.
    """
    ordered = np.sort(np.asarray(runs, np.float64), axis=0)
    cut = (len(ordered) + 1) // 4
    return np.asarray(ordered[cut : len(ordered) - cut].mean(axis=0))


def estimate(gains: Floats) -> Estimate:
    """Student's interval for the mean of paired differences, one from each replicate."""
    from scipy.special import stdtrit

    count, mean = len(gains), float(gains.mean())
    margin = float(stdtrit(count - 1, 0.975) * gains.std(ddof=1)) / math.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin)
