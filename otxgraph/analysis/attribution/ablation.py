"""Gains from timing each ablation step against the one before, and profiles corrected by them.

A profile gives whole microseconds, and the profiler adds two to five to each node, more for some
ops than for others. A trivial node really takes under one, so profiles alone cannot tell what
removing hundreds of them gains. The same rewrites timed without the profiler can.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from otxgraph.analysis.attribution.gains import Gain, Site
from otxgraph.analysis.attribution.uncertainty import Sampling, Source, Uncertainty
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import Floats, margin_us
from otxgraph.capture.records import Capture, ablation_key
from otxgraph.common.groups import connected

# How far a rewrite may move its neighbours' time, through the caches, as a share of its own.
# A difference of that size is no evidence about the profiler, and stays in the remainder.
_SIDE_EFFECTS = 0.1


def ablation_gains(capture: Capture, step: Step, latencies: Latencies) -> list[Gain[Rewrite]]:
    """One gain per group of rewrites that the ablation can tell apart. Their sites have no nodes.

    Kinds of rewrite that share an optimizer are switched on together, so they share a row.
    So does a whole level whose ablation steps were not timed.
    """
    level = next(level for level in capture.levels if level.name == step.target)
    keys = [ablation_key(level, index) for index in range(len(level.rungs))]
    separable = level.verified and all(rewrite.optimizers for rewrite in step.rewrites)
    separable &= capture.replicates[0].latency_us.keys() >= set(keys)
    chain = [step.source, *(keys if separable and keys else [step.target])]
    savings = [latencies.latencies(a) - latencies.latencies(b) for a, b in pairwise(chain)]

    def steps_of(rewrite: Rewrite) -> list[int]:
        acted = set(rewrite.optimizers)
        found = [i for i, each in enumerate(level.rungs) if acted.intersection(each.optimizers)]
        return found if found and len(savings) > 1 else list(range(len(savings)))

    made_in = [steps_of(rewrite) for rewrite in step.rewrites]
    gains = []
    for own in connected(dict.fromkeys(i for steps in made_in for i in steps), made_in):
        sites = [Site(r) for r, at in zip(step.rewrites, made_in, strict=True) if at[0] in own]
        saved = np.sum([savings[i] for i in own], axis=0)
        starts, ends = {chain[i] for i in own}, {chain[i + 1] for i in own}
        waits = (sum(map(latencies.inflation_us, each)) for each in (starts - ends, ends - starts))
        uncertainty = Uncertainty.of(Source.CORE_WAITS, *waits)
        gains.append(Gain(Sampling.PAIRED, (saved,), uncertainty, sites))
    return gains


def refine(unprofiled: Gain[Rewrite], rows: list[Gain[Rewrite]]) -> list[Gain[Rewrite]]:
    """Move each row towards its unprofiled timing, never further than the profiler's cost allows.

    The two are weighted by their precision, so a row of few or slow nodes stays where it is.
    """
    cost_us = sum(map(_cost_us, rows))
    if not cost_us:
        return rows
    (timed,) = unprofiled.samples
    residuals = timed - np.sum([row.samples[0] for row in rows], axis=0)
    residual_us, waits_us = abs(float(residuals.mean())), max(unprofiled.uncertainty.ends_us)
    # Drift that both share cancels in the residual, but the profiles' own noise adds to it.
    noise_us = min(margin_us(residuals), margin_us(timed)) + waits_us
    side_us = _SIDE_EFFECTS * sum(row.involved_us for row in rows)
    weight = cost_us**2 / (cost_us**2 + noise_us**2 + side_us**2)
    weight = min(weight, cost_us / (residual_us or cost_us))
    if residual_us > 2 * cost_us + margin_us(residuals) + waits_us + side_us:
        weight = 0.0  # Far too much to be the profiler's doing.
    shares = [weight * _cost_us(row) / cost_us for row in rows]
    return [
        _moved(row, share * residuals, share, share * (side_us + waits_us))
        for row, share in zip(rows, shares, strict=True)
    ]


def _cost_us(gain: Gain[Rewrite]) -> float:
    """How far the profiler's cost may have moved a gain."""
    return gain.uncertainty.largest_us(Source.PROFILER_COST)


def _moved(gain: Gain[Rewrite], shifts: Floats, settled: float, error_us: float) -> Gain[Rewrite]:
    """The shifts remove the share ``settled`` of the profiler's error, and add ``error_us``."""
    if not _cost_us(gain):
        return gain
    left = gain.uncertainty.less(settled * _cost_us(gain), Source.PROFILER_COST)
    # That error is independent of what is left, so the two add in quadrature.
    added = (math.hypot(end, error_us) - end for end in left.ends_us)
    # The shift is taken off or put on the old nodes, which are the many and small ones.
    old, new = gain.node_us
    before_us, after_us = gain.before_us + float(shifts.mean()), gain.after_us
    if before_us < 0 or not old:
        before_us, after_us = 0.0, after_us - before_us
    parts = sum(map(_cost_us, gain.by_site)) or 1.0
    by_site = [
        _moved(site, shifts * _cost_us(site) / parts, settled, error_us * _cost_us(site) / parts)
        for site in gain.by_site
    ]
    return replace(
        gain,
        samples=(gain.samples[0] + shifts,),
        uncertainty=left + Uncertainty.of(Source.CALIBRATION, *added),
        before_us=before_us,
        after_us=after_us,
        node_us=(_summing_to(old, before_us), _summing_to(new, after_us)),
        by_site=by_site,
    )


def _summing_to(times: Sequence[float], total_us: float) -> list[float]:
    whole = sum(times)
    return [total_us * (time / whole if whole else 1 / len(times)) for time in times]
