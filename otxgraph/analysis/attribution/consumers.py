"""The part of a rewrite's gain that shows in the unchanged nodes that read its output.

A fused kernel leaves its result in another buffer or another core's cache than the nodes that it
replaces did, and it is the next node that gains or pays. A MatMul whose weight has been folded to a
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


class Consumers:
    """One step's unchanged nodes, with their costs on either side as replicates by nodes.

    Args:
        cost_range_us: How far the profiler's cost may be off on each node before.

    Attributes:
        unaffected: The positions, before and after, of those that read no rewrite.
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
        self._before, self._cost_range_us = before, cost_range_us
        self._after = np.zeros_like(before)
        self._after[:, list(kept)] = after[:, list(kept.values())]
        # The other unchanged nodes show how the machine's speed differed between the sessions.
        self.unaffected = {was: now for was, now in kept.items() if was not in self._claims}
        others = list(self.unaffected)
        was, now = before[:, others].sum(axis=1), self._after[:, others].sum(axis=1)
        self._drift = np.divide(now, was, out=np.ones_like(was), where=was > 0)

    def _sum(self, values: Floats, rewrites: Sequence[Rewrite]) -> Floats:
        """A node that reads several rewrites is shared among them equally."""
        nodes = [node for rewrite in rewrites for node in self._read_by[id(rewrite)]]
        return np.asarray(values[..., nodes] @ np.array([1 / self._claims[n] for n in nodes]))

    def saved(self, rewrites: Sequence[Rewrite], drift: Floats) -> Floats:
        """What their consumers save in each replicate, given the drift factors of ``before``."""
        return drift * self._sum(self._before, rewrites) - self._sum(self._after, rewrites)

    def changed(self, rewrites: Sequence[Rewrite]) -> bool:
        """Whether that is beyond noise, with the machine's drift taken out and without."""
        before, after = self._sum(self._before, rewrites), self._sum(self._after, rewrites)
        least_us = max(
            _OF_THEIR_TIME * before.mean(), float(self._sum(self._cost_range_us, rewrites))
        )
        found = [estimate(before * drift - after) for drift in (1.0, self._drift)]
        return found[0].verdict == found[1].verdict and all(
            abs(each.gain_us) > max(least_us, _MARGINS * (each.high_us - each.gain_us))
            for each in found
        )
