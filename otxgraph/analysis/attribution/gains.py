"""Splitting a change of time over the places that changed, for any two configurations."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from otxgraph.analysis.attribution.uncertainty import Samples, Sampling, Source, Uncertainty
from otxgraph.analysis.statistics import Estimate, Floats
from otxgraph.common.groups import grouped

Change = TypeVar("Change")
_MUCH_UNEXPLAINED = 0.3
_ROUNDING_US = 1e-9  # Equal times, summed in different groups, can differ by less than this.


class Site(NamedTuple, Generic[Change]):
    """One place that changed: the caller's record of it, and its nodes' columns on each side."""

    change: Change
    before: Sequence[int] = ()
    after: Sequence[int] = ()


@dataclass(frozen=True)
class Gain(Generic[Change]):
    """The time saved by one site, by several together, or by the whole model.

    Attributes:
        before_us: The time of the sites' nodes, and ``after_us`` likewise.
        elsewhere_us: The part of the gain that was not seen in those nodes.
        node_us: The time of each of them, before and after.
        by_site: For a row, the gain of each of its sites.
    """

    sampling: Sampling
    samples: Samples
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    sites: Sequence[Site[Change]] = ()
    before_us: float = 0.0
    after_us: float = 0.0
    elsewhere_us: float = 0.0
    node_us: tuple[Sequence[float], Sequence[float]] = (), ()
    by_site: Sequence["Gain[Change]"] = ()

    @property
    def changes(self) -> list[Change]:
        return [site.change for site in self.sites]

    @property
    def columns(self) -> tuple[list[int], list[int]]:
        return _columns(self.sites)

    @property
    def involved_us(self) -> float:
        return self.before_us + self.after_us

    @property
    def gain_us(self) -> float:
        if self.sampling is Sampling.PAIRED:
            return float(self.samples[0].mean())
        gain_us = self.before_us - self.after_us + self.elsewhere_us
        return gain_us if abs(gain_us) > _ROUNDING_US else 0.0

    @cached_property
    def estimate(self) -> Estimate:
        """The gain, in an interval that holds its sampling error and its uncertainty."""
        gain_us, margin_us = self.gain_us, self.sampling.margin_us(self.samples)
        sampled = Estimate(gain_us, gain_us - margin_us, gain_us + margin_us)
        # A piece errs in either direction, whatever the samples do, so the two add as squares.
        pieces_us = self.uncertainty.largest_us(Source.PIECES)
        overlap_us = margin_us + pieces_us - math.hypot(margin_us, pieces_us) if pieces_us else 0.0
        return sampled.widened(*(end - overlap_us for end in self.uncertainty.ends_us))

    def widened(self, more: Uncertainty) -> "Gain[Change]":
        return replace(self, uncertainty=self.uncertainty + more)


def total_gain(sampling: Sampling, before: Floats, after: Floats) -> Gain[Any]:
    """The whole model's gain, from each side's latency by sample."""
    before_us, after_us = float(sampling.centre(before)), float(sampling.centre(after))
    return Gain(sampling, sampling.samples(before, after), before_us=before_us, after_us=after_us)


def combined(gains: Sequence[Gain[Change]], shares: Sequence[float] | None = None) -> Gain[Change]:
    """The sum of some gains, or of a share of each. Uncertainties add up whatever the sign."""
    if not gains:
        return Gain(Sampling.PAIRED, (np.zeros(2),))
    weights = np.ones(len(gains)) if shares is None else np.array(shares)
    series = zip(*(gain.samples for gain in gains), strict=True)
    times = [(gain.before_us, gain.after_us, gain.elsewhere_us) for gain in gains]
    parts = (g.uncertainty * abs(w) for g, w in zip(gains, weights.tolist(), strict=True))
    return Gain(
        gains[0].sampling,
        tuple(weights @ np.array(each) for each in series),
        sum(parts, Uncertainty()),
        [site for gain in gains for site in gain.sites],
        *(weights @ np.array(times)).tolist(),
    )


def no_uncertainty(gain: Gain[Change]) -> Uncertainty:
    return Uncertainty()


@dataclass(frozen=True)
class Attribution(Generic[Change]):
    """Rows and a remainder that add up to a total.

    Attributes:
        measured: The rows before the remainder is allowed for.
        systematic: As in :func:`attribute`.
    """

    total: Gain[Change]
    measured: list[Gain[Change]]
    systematic: Callable[[Gain[Change]], Uncertainty] = no_uncertainty

    @cached_property
    def remainder(self) -> Gain[Change]:
        """The part of the total that no row explains."""
        rest = combined([self.total, *self.measured], [1.0] + [-1.0] * len(self.measured))
        rest = replace(rest, sites=(), uncertainty=self.total.uncertainty)
        return rest.widened(self.systematic(rest))

    @cached_property
    def unexplained_per_us(self) -> float:
        """A remainder that is beyond noise, per microsecond of the rows' nodes. Otherwise 0."""
        if self.remainder.estimate.verdict == "within_noise":
            return 0.0
        return self.remainder.gain_us / (sum(row.involved_us for row in self.measured) or 1)

    @property
    def much_unexplained(self) -> bool:
        """Whether the remainder is so large that only the total can be relied on."""
        least_us = _MUCH_UNEXPLAINED * sum(abs(row.gain_us) for row in self.measured)
        return bool(self.unexplained_per_us) and abs(self.remainder.gain_us) > least_us

    @cached_property
    def rows(self) -> list[Gain[Change]]:
        return [self.allowing_for_remainder(row) for row in self.measured]

    def allowing_for_remainder(self, gain: Gain[Change]) -> Gain[Change]:
        """Stretch an interval over its share of the remainder. The gain itself stays.

        A remainder beyond noise shows that the nodes were timed unlike real runs, and then times
        that repeat perfectly can still be that far off.
        """
        share = Uncertainty.towards(Source.REMAINDER, self.unexplained_per_us * gain.involved_us)
        by_site = [self.allowing_for_remainder(site) for site in gain.by_site]
        return replace(gain, uncertainty=gain.uncertainty + share, by_site=by_site)


def attribute(
    before: Floats,
    after: Floats,
    sites: Iterable[Site[Change]],
    total: Gain[Change],
    *,
    row_of: Callable[[Change], Hashable] = id,
    systematic: Callable[[Gain[Change]], Uncertainty] = no_uncertainty,
    elsewhere: Callable[[Sequence[Site[Change]]], Floats] | None = None,
) -> Attribution[Change]:
    """Split a total over the sites, and over rows of them in the order of their first sites.

    Args:
        before: Times as samples by nodes, and ``after`` likewise. They are sampled as ``total`` is.
        total: From :func:`total_gain`. Its uncertainty is the remainder's too.
        row_of: Equal for the changes that share a row. By default each has its own.
        systematic: The uncertainty of a site's, a row's or the remainder's measured gain.
        elsewhere: By sample, what some sites save in other nodes than their own.
    """
    sampling = total.sampling

    def measure(chosen: Sequence[Site[Change]]) -> Gain[Change]:
        old, new = (table[:, c] for table, c in zip((before, after), _columns(chosen), strict=True))
        further = elsewhere(chosen) if elsewhere else np.zeros(len(before))
        first, *others = sampling.samples(old.sum(axis=1), new.sum(axis=1))
        node_us = sampling.centre(old).tolist(), sampling.centre(new).tolist()
        gain = Gain(
            sampling,
            (first + further, *others),
            sites=chosen,
            before_us=sum(node_us[0], 0.0),
            after_us=sum(node_us[1], 0.0),
            elsewhere_us=float(sampling.centre(further)),
            node_us=node_us,
        )
        return gain.widened(systematic(gain))

    rows = grouped(sites, lambda site: row_of(site.change))
    measured = [
        replace(measure(row), by_site=[measure([site]) for site in row]) for row in rows.values()
    ]
    return Attribution(total, measured, systematic)


def largest_first(gains: Iterable[Gain[Change]]) -> list[Gain[Change]]:
    return sorted(gains, key=lambda gain: -abs(gain.gain_us))


def _columns(sites: Sequence[Site[Change]]) -> tuple[list[int], list[int]]:
    return [i for site in sites for i in site.before], [i for site in sites for i in site.after]
