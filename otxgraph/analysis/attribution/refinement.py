"""Calibrating the profiler's cost on the rewritten nodes themselves.

A profile gives whole microseconds, and the profiler adds two to five to each node, more for some
ops than for others. A trivial node really takes under one, so profiles alone cannot tell what
removing hundreds of them gains. The same rewrites timed without the profiler can.
"""

import math
from dataclasses import replace

import numpy as np

from otxgraph.analysis.attribution.gains import Gain, time_involved
from otxgraph.analysis.statistics import Floats, estimate, margin_us

# How far a rewrite may move its neighbours' time, through the caches, as a share of its own.
# A difference of that size is no evidence about the profiler, and stays in the remainder.
_SIDE_EFFECTS = 0.1


def refine(unprofiled: Gain, rows: list[Gain]) -> list[Gain]:
    """Move each row towards its unprofiled timing, never further than the profiler's cost allows.

    The two are weighted by their precision, so a row of few or slow nodes stays where it is.
    """
    doubt_us = sum(row.doubt_us for row in rows)
    if not doubt_us:
        return rows
    residuals = unprofiled.per_replicate - np.sum([row.per_replicate for row in rows], axis=0)
    residual_us, waits_us = abs(float(residuals.mean())), max(unprofiled.allowance)
    # Drift that both share cancels in the residual, but the profiles' own noise adds to it.
    noise_us = min(margin_us(residuals), margin_us(unprofiled.per_replicate)) + waits_us
    side_us = _SIDE_EFFECTS * sum(map(time_involved, rows))
    weight = doubt_us**2 / (doubt_us**2 + noise_us**2 + side_us**2)
    weight = min(weight, doubt_us / (residual_us or doubt_us))
    if residual_us > 2 * doubt_us + margin_us(residuals) + waits_us + side_us:
        weight = 0.0  # Far too much to be the profiler's doing.
    shares = [weight * row.doubt_us / doubt_us for row in rows]
    return [
        _moved(row, share * residuals, share, share * (side_us + waits_us))
        for row, share in zip(rows, shares, strict=True)
    ]


def _moved(gain: Gain, shifts: Floats, settled: float, side_us: float) -> Gain:
    """``settled`` is the part of its doubt that the shift removes."""
    if not gain.doubt_us:
        return gain
    below, above = (
        math.hypot(max(end - settled * gain.doubt_us, 0.0), side_us) for end in gain.allowance
    )
    per_replicate = gain.per_replicate + shifts
    # The shift is taken off or put on the old nodes, which are the many and small ones.
    old = sum(len(rewrite.before) for rewrite in gain.rewrites)
    before_us, after_us = (gain.before_us or 0.0) + float(shifts.mean()), gain.after_us or 0.0
    if before_us < 0 or not old:
        before_us, after_us = 0.0, after_us - before_us
    parts = sum(site.doubt_us for site in gain.sites) or 1.0
    return replace(
        gain,
        estimate=estimate(per_replicate).widened(below, above),
        per_replicate=per_replicate,
        allowance=(below, above),
        before_us=before_us,
        after_us=after_us,
        node_us=(
            *_summing_to(gain.node_us[:old], before_us),
            *_summing_to(gain.node_us[old:], after_us),
        ),
        sites=tuple(
            _moved(site, shifts * site.doubt_us / parts, settled, side_us * site.doubt_us / parts)
            for site in gain.sites
        ),
    )


def _summing_to(times: tuple[float, ...], total_us: float) -> list[float]:
    whole = sum(times)
    return [total_us * (time / whole if whole else 1 / len(times)) for time in times]
