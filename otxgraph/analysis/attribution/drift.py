"""The drift between two levels' profiles, as shown by the nodes that the rewrites leave alone.

Besides the machine's own drift, the profiler slows even large nodes in a graph with many small
ones: by a fifth, beside 240 nodes that a fusion removes. Every rewrite there would gain by it.
"""

from collections.abc import Mapping

import numpy as np

from otxgraph.analysis.statistics import Floats

# In a node that takes less than this many times the range of the profiler's cost, that hides drift.
_COST_RANGES = 4
# Unchanged nodes that take this share of the other nodes' time are believed by half.
_HALF_BELIEVED = 0.25
_SLOWEST = 2.0


def profile_drift(
    before: Floats,
    after: Floats,
    cost_range_us: Floats,
    unaffected: Mapping[int, int],
    saved_us: Floats,
) -> Floats:
    """For each replicate, the drift factor that brings ``before`` to the speed of ``after``.

    A smaller graph can really make distant nodes faster, through the caches. So as much of their
    change as the unprofiled runs confirm is left as it is. Each replicate is judged by itself, so
    that their spread holds this step's noise too.

    Args:
        before: Costs as replicates by nodes, and ``after`` likewise.
        cost_range_us: How far the profiler's cost may be off on each node before.
        unaffected: The positions, before and after, of unchanged nodes that read no rewrite.
        saved_us: What the level saves without the profiler, in each replicate.
    """
    old, new = list(unaffected), list(unaffected.values())
    telling = before[:, old].mean(axis=0) > _COST_RANGES * cost_range_us[old]
    was, now = before[:, old] @ telling, after[:, new] @ telling
    if not was.all():
        return np.ones(len(before))
    others_before, others_after = (
        np.delete(costs, places, axis=1).sum(axis=1)
        for costs, places in ((before, old), (after, new))
    )
    unexplained_us = saved_us - (others_before - others_after)
    confirmed_us = np.clip(unexplained_us, np.minimum(was - now, 0), np.maximum(was - now, 0))
    ratio = np.clip((now + confirmed_us) / was, 1 / _SLOWEST, _SLOWEST)
    belief = was.mean() / (was.mean() + _HALF_BELIEVED * others_before.mean())
    return np.asarray(1 + belief * (ratio - 1))
