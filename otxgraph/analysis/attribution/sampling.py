"""How the samples of two sides relate, which decides the sampling error of their difference."""

import math
from enum import Enum, auto

import numpy as np

from otxgraph.analysis.statistics import Floats, margin_us, typical

MIN_RUNS = 3
Samples = tuple[Floats, ...]


class Sampling(Enum):
    PAIRED = auto()  # Replicates, in each of which both sides were interleaved.
    UNPAIRED = auto()  # Replicates of each side, taken at different times.
    RUNS = auto()  # The runs of one session of each side, or a single mean of each.

    def samples(self, before: Floats, after: Floats) -> Samples:
        """The independent series behind a gain: the paired differences, or else both sides."""
        return (before - after,) if self is Sampling.PAIRED else (before, after)

    def centre(self, table: Floats) -> Floats:
        """One figure for the samples along the first axis."""
        return typical(table) if self is Sampling.RUNS else np.asarray(table.mean(axis=0))

    def margin_us(self, samples: Samples) -> float:
        """Half of the gain's 95% interval. Infinite where there are too few runs for one."""
        if self is Sampling.PAIRED:
            return margin_us(samples[0])
        if self is Sampling.UNPAIRED:
            return _welch_margin(samples)
        if min(map(len, samples)) < MIN_RUNS:
            return math.inf
        return math.hypot(*map(_trimmed_margin, samples))


def _welch_margin(samples: Samples) -> float:
    parts = [(float(side.var(ddof=1)) / len(side), len(side) - 1) for side in samples]
    variance = sum(part for part, _ in parts)
    if not variance:
        return 0.0
    return _t_margin(variance, variance**2 / sum(part**2 / freedom for part, freedom in parts))


def _trimmed_margin(runs: Floats) -> float:
    """For :func:`typical`, by Tukey and McLaughlin's trimmed t."""
    ordered, cut = np.sort(runs), len(runs) // 4
    kept = len(runs) - 2 * cut
    winsorized = ordered.clip(ordered[cut], ordered[-cut - 1])
    return _t_margin(winsorized.var() * len(runs) / (kept * (kept - 1)), kept - 1)


def _t_margin(variance: float, freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
