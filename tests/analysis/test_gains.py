"""``attribute`` on plain tables, against SciPy's own tests."""

import math

import numpy as np
import pytest
from scipy import stats

from otxgraph.analysis.attribution.gains import Site, attribute, total_gain
from otxgraph.analysis.attribution.uncertainty import Sampling, Source, Uncertainty

SITES = [Site("fused", [0, 1], [0]), Site("removed", [2]), Site("fused", [3], [1])]
BEFORE, AFTER = np.array([30.0, 20, 10, 40]), np.array([25.0, 15])


def split(sampling, before, after, hidden_us=0.0, **options):
    total = total_gain(sampling, before.sum(axis=1) + hidden_us, after.sum(axis=1))
    return attribute(before, after, SITES, total, row_of=str, **options)


def steady(times):
    return np.tile(times, (4, 1))


@pytest.mark.parametrize("sampling", Sampling)
def test_sites_rows_and_remainder_add_up(sampling):
    found = split(sampling, steady(BEFORE), steady(AFTER), hidden_us=7)
    fused, removed = found.rows
    assert (fused.changes, fused.before_us, fused.after_us) == (["fused"] * 2, 90, 40)
    assert [site.gain_us for site in fused.by_site] == [25, 25]
    assert (fused.gain_us, removed.gain_us, found.remainder.gain_us) == (50, 10, 7)
    assert found.total.gain_us == 67


@pytest.mark.parametrize("sampling", [Sampling.PAIRED, Sampling.UNPAIRED])
def test_intervals_are_students_and_welchs(sampling):
    dice = np.random.default_rng(0)
    before = dice.normal(BEFORE, 3, (8, 4))
    after = dice.normal(AFTER, 1, (8 if sampling is Sampling.PAIRED else 5, 2))
    sides = before[:, [0, 1, 3]].sum(axis=1), after.sum(axis=1)
    if sampling is Sampling.PAIRED:
        expected = stats.ttest_rel(*sides).confidence_interval()
    else:
        expected = stats.ttest_ind(*sides, equal_var=False).confidence_interval()
    found = split(sampling, before, after).measured[0].estimate
    assert (found.low_us, found.high_us) == pytest.approx(tuple(expected))


def test_a_single_mean_has_a_gain_and_no_verdict():
    found = split(Sampling.RUNS, BEFORE[None], AFTER[None]).rows[0].estimate
    assert (found.gain_us, found.high_us, found.verdict) == (50, math.inf, "within_noise")


@pytest.mark.parametrize(("hidden_us", "much"), [(14, False), (-28, True)])
def test_rows_reach_over_their_share_of_a_certain_remainder(hidden_us, much):
    found = split(Sampling.PAIRED, steady(BEFORE), steady(AFTER), hidden_us)
    removed = found.rows[1].estimate  # It has 10 of the 140 µs in all the sites' nodes.
    assert (removed.low_us, removed.high_us) == pytest.approx(sorted([10, 10 + hidden_us / 14]))
    assert (removed.gain_us, found.much_unexplained) == (10, much)


def test_a_source_adds_its_uncertainty_and_what_is_saved_elsewhere():
    found = split(
        Sampling.PAIRED,
        steady(BEFORE),
        steady(AFTER),
        hidden_us=6,
        systematic=lambda gain: Uncertainty.towards(Source.DRIFT, -gain.before_us / 10),
        elsewhere=lambda sites: np.full(4, 2.0 * len(sites)),
    )
    fused = found.rows[0]
    assert (fused.gain_us, fused.elsewhere_us, found.remainder.gain_us) == (54, 4, 0)
    assert (fused.estimate.low_us, fused.estimate.high_us) == (45, 54)
    assert fused.uncertainty.parts == {Source.DRIFT: (9, 0)}


def test_what_is_settled_comes_off_its_own_part_first():
    both = Uncertainty.of(Source.DRIFT, 4, 4) + Uncertainty.of(Source.PROFILER_COST, 1, 5)
    left = both.less(3, Source.PROFILER_COST)
    assert left.parts == {Source.PROFILER_COST: (0, 2), Source.DRIFT: (2, 4)}


def test_rounding_is_no_gain():
    before, after = steady([0.1, 0.2, 0, 0]), steady([0.3, 0])
    found = split(Sampling.UNPAIRED, before, after).measured[0].estimate
    assert (found.gain_us, found.verdict) == (0, "within_noise")
