"""What the nodes that a step leaves alone show: drift, and gains that lie outside its rewrites.

Besides the machine's own drift, the profiler slows even large nodes in a graph with many small
ones: by a fifth, beside 240 nodes that a fusion removes. Every rewrite there would gain by it.

A fused kernel leaves its result in another buffer or another core's cache than the nodes that it
replaces did, and it is its consumer that gains or pays. A MatMul whose weight has been folded to a
constant packs it once, on loading.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.statistics import Floats, estimate

# Every kind of rewrite is tested, and a consumer may be far slower than the rewrite. So a change
# must be twice its margin of error, and more than two sessions of one graph differ by.
_MARGINS, _OF_THEIR_TIME = 2.0, 0.15
# In a node that takes less than this many times the range of the profiler's cost, that hides drift.
_COST_RANGES = 4
# Unchanged nodes that take this share of the other nodes' time are believed by half.
_HALF_BELIEVED = 0.25
_SLOWEST = 2.0


class UnchangedNodes:
    """One step's unchanged nodes, with their costs on either side as replicates by nodes.

    Args:
        cost_range_us: How far the profiler's cost may be off on each node before.
    """

    def __init__(self, step: Step, before: Floats, after: Floats, cost_range_us: Floats) -> None:
        old, new = step.matching.before, step.matching.after
        kept = {old.position[was]: new.position[now] for now, was in step.matching.kept.items()}
        self._read_by = {
            id(rewrite): {
                old.position[consumer.name]
                for node in rewrite.before
                for tensor in node.writes
                for consumer in old.consumers.get(tensor, ())
            }
            & kept.keys()
            for rewrite in step.rewrites
        }
        self._claims = Counter(node for nodes in self._read_by.values() for node in nodes)
        self._before, self._after, self._cost_range_us = before, after, cost_range_us
        self._kept_after = np.zeros_like(before)  # In the columns of ``before``.
        self._kept_after[:, list(kept)] = after[:, list(kept.values())]
        # Those that read no rewrite show how the machine's speed differed between the sessions.
        self._old = [position for position in kept if position not in self._claims]
        self._new = [kept[position] for position in self._old]
        was, now = before[:, self._old].sum(axis=1), after[:, self._new].sum(axis=1)
        self._slowdown = np.divide(now, was, out=np.ones_like(was), where=was > 0)

    def drift(self, saved_us: Floats) -> Floats:
        """For each replicate, the drift factor that brings ``before`` to the speed of ``after``.

        A smaller graph can really make distant nodes faster, through the caches. So as much of
        their change as the unprofiled runs confirm, by saving ``saved_us``, is left as it is. Each
        replicate is judged by itself, so that their spread holds this step's noise too.
        """
        before, after, old, new = self._before, self._after, self._old, self._new
        telling = before[:, old].mean(axis=0) > _COST_RANGES * self._cost_range_us[old]
        was, now = before[:, old] @ telling, after[:, new] @ telling
        if not was.all():
            return np.ones(len(before))
        others_before = np.delete(before, old, axis=1).sum(axis=1)
        others_after = np.delete(after, new, axis=1).sum(axis=1)
        unexplained_us = saved_us - (others_before - others_after)
        confirmed_us = np.clip(unexplained_us, np.minimum(was - now, 0), np.maximum(was - now, 0))
        ratio = np.clip((now + confirmed_us) / was, 1 / _SLOWEST, _SLOWEST)
        belief = was.mean() / (was.mean() + _HALF_BELIEVED * others_before.mean())
        return np.asarray(1 + belief * (ratio - 1))

    def _sum(self, values: Floats, rewrites: Sequence[Rewrite]) -> Floats:
        """A node that reads several rewrites is shared among them equally."""
        nodes = [node for rewrite in rewrites for node in self._read_by[id(rewrite)]]
        return np.asarray(values[..., nodes] @ np.array([1 / self._claims[n] for n in nodes]))

    def consumers_save(self, rewrites: Sequence[Rewrite], drift: Floats) -> Floats:
        """What their consumers save in each replicate, given the drift factors of ``before``."""
        return drift * self._sum(self._before, rewrites) - self._sum(self._kept_after, rewrites)

    def consumers_changed(self, rewrites: Sequence[Rewrite]) -> bool:
        """Whether that is beyond noise, with the machine's drift taken out and without."""
        before, after = self._sum(self._before, rewrites), self._sum(self._kept_after, rewrites)
        cost_range_us = float(self._sum(self._cost_range_us, rewrites))
        least_us = max(_OF_THEIR_TIME * before.mean(), cost_range_us)
        found = [estimate(before * drift - after) for drift in (1.0, self._slowdown)]
        return found[0].verdict == found[1].verdict and all(
            abs(each.gain_us) > max(least_us, _MARGINS * (each.high_us - each.gain_us))
            for each in found
        )
