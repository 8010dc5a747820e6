"""How far a gain may be off: its sampling error, and what more samples would not show."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

import numpy as np

from otxgraph.analysis.statistics import Floats, margin_us, t_margin, typical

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
    return t_margin(variance, variance**2 / sum(part**2 / freedom for part, freedom in parts))


def _trimmed_margin(runs: Floats) -> float:
    """For :func:`typical`, by Tukey and McLaughlin's trimmed t."""
    ordered, cut = np.sort(runs), len(runs) // 4
    kept = len(runs) - 2 * cut
    winsorized = ordered.clip(ordered[cut], ordered[-cut - 1])
    return t_margin(winsorized.var() * len(runs) / (kept * (kept - 1)), kept - 1)


class Source(StrEnum):
    """Why a gain may be off."""

    PROFILER_COST = auto()  # What the profiler adds to each node is not known exactly.
    UNMAPPED_TIME = auto()  # Profiled time that matched no node.
    CORE_WAITS = auto()  # Time that may have been spent waiting for a core.
    DRIFT = auto()  # The two sides ran at different speeds of the machine.
    CALIBRATION = auto()  # The error of the unprofiled timing that corrected a profile.
    PIECES = auto()  # A piece does not run exactly as its nodes do in the whole model.
    SHARED_PIECE = auto()  # It was timed together with others, and a profile gave its share.
    REMAINDER = auto()  # The rows do not add up to the total.


@dataclass(frozen=True)
class Uncertainty:
    """For each source, the microseconds by which the true gain may be lower, and higher."""

    parts: Mapping[Source, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, below_us: float, above_us: float) -> "Uncertainty":
        return cls({source: (float(below_us), float(above_us))} if below_us or above_us else {})

    @classmethod
    def towards(cls, source: Source, shift_us: float) -> "Uncertainty":
        """The true gain may be off by up to ``shift_us``, in the direction of its sign only."""
        return cls.of(source, max(-shift_us, 0.0), max(shift_us, 0.0))

    @property
    def ends_us(self) -> tuple[float, float]:
        """All the parts together, below and above."""
        parts = self.parts.values()
        return sum(below for below, _ in parts), sum(above for _, above in parts)

    def largest_us(self, source: Source) -> float:
        """The further end of one part."""
        return max(self.parts.get(source, (0.0, 0.0)))

    def __add__(self, other: "Uncertainty") -> "Uncertainty":
        parts = dict(self.parts)
        for source, (below, above) in other.parts.items():
            had = parts.get(source, (0.0, 0.0))
            parts[source] = had[0] + below, had[1] + above
        return Uncertainty(parts)

    def __mul__(self, share: float) -> "Uncertainty":
        return Uncertainty(
            {s: (share * low, share * high) for s, (low, high) in self.parts.items()}
        )

    def less(self, amount_us: float, first: Source) -> "Uncertainty":
        """Take an amount off each end: off one part as far as that goes, then off the others."""
        parts, left = {}, (amount_us, amount_us)
        for source in sorted(self.parts, key=lambda source: source is not first):
            below, above = self.parts[source]
            parts[source] = max(below - left[0], 0.0), max(above - left[1], 0.0)
            left = max(left[0] - below, 0.0), max(left[1] - above, 0.0)
        return Uncertainty(parts)
