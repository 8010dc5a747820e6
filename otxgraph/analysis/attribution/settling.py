"""Whether gains that were timed in place are known well enough, and what it would take."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.uncertainty import Source
from otxgraph.analysis.statistics import margin_us, t_margin
from otxgraph.common import limits

# A row is settled once its sampling error is within either share. With what is allowed for the
# pieces, its interval is then within 15% of its gain, unless that is mostly nodes' fixed costs.
_OF_GAIN, _OF_LATENCY = 0.11, 0.002
_WIDE = 3.0  # Times that, with every uncertainty.


class Limit(NamedTuple):
    """A row whose interval is still wide, and the largest cause: None for sampling error."""

    gain: Gain[Any]
    source: Source | None


def widest(gains: Iterable[Gain[Any]], latency_us: float) -> Limit | None:
    """Of the rows that may matter, the one that is furthest from being known well enough."""

    def excess(gain: Gain[Any]) -> float:
        found = gain.estimate
        return (found.high_us - found.low_us) / 2 / wanted_us(gain, latency_us)

    gain = max(gains, key=excess, default=None)
    if gain is None or excess(gain) <= _WIDE:
        return None
    parts: dict[Source | None, float] = {
        s: sum(ends) / 2 for s, ends in gain.uncertainty.parts.items()
    }
    parts[None] = margin_us(gain.samples[0])
    return Limit(gain, max(parts, key=parts.__getitem__))


def wanted_us(gain: Gain[Any], latency_us: float) -> float:
    """The half-width at which it is settled."""
    return max(_OF_GAIN * abs(gain.gain_us), _OF_LATENCY * latency_us)


def is_settled(gains: Iterable[Gain[Any]], latency_us: float) -> bool:
    """Only width decides, so that sampling cannot stop at a lucky verdict."""
    return all(margin_us(gain.samples[0]) <= wanted_us(gain, latency_us) for gain in gains)


def replicates_to_settle(gain: Gain[Any], latency_us: float) -> int | None:
    """How many it would take at the spread seen so far. None if more than are ever taken."""
    variance, enough_us = float(gain.samples[0].var(ddof=1)), wanted_us(gain, latency_us)
    fewest = max(len(gain.samples[0]), math.floor(1.96**2 * variance / enough_us**2))
    counts = range(fewest, limits.REPLICATES + 1)
    return next((n for n in counts if t_margin(variance / n, n - 1) <= enough_us), None)
