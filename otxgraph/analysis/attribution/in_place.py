"""Node times and gains from pieces that were timed in place.

The last level's pieces give its nodes their times. Going back level by level, an unchanged node
keeps its time, and a rewrite's old nodes take what its new ones do plus what it was measured to
gain. So a node has one time wherever it is shown. Within a piece, a profile gives the shares.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from otxgraph.analysis.attribution.costs import NodeTimes, node_times
from otxgraph.analysis.attribution.gains import Attribution, Gain, Site, attribute
from otxgraph.analysis.attribution.piece_times import PieceTimes
from otxgraph.analysis.attribution.profiled import kind_of, site_of
from otxgraph.analysis.attribution.rows import Method, TimesRow
from otxgraph.analysis.attribution.uncertainty import Sampling, Source, Uncertainty
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.rows import figures
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.records import Capture, PiecePair, distinct
from otxgraph.common.groups import grouped

# How far a piece's gain may be from the same nodes' in the whole model: docs/figures.md.
_PIECE_OF_GAIN, _PIECE_US = 0.10, 0.2
# Once the weights overflow the caches, a node's fixed cost is up to a third too high in a piece.
# That cost is about a seventh of a call's, which is measured.
_OF_FIXED_COST, _FIXED_COST_OF_CALL = 1 / 3, 1 / 7
# How far one profile may misjudge a node's share of its piece, as a share of that node's time.
_PROFILED_SHARE = 0.25
_LEAST_OF_PROFILED = 0.2  # The cost of a call is known only roughly, and no node is free.


class _Share(NamedTuple):
    """A site's part in one pair of pieces, with its nodes' time on both sides together."""

    pair: int
    time_us: float


class InPlace:
    """The times of a capture that has pieces.

    Attributes:
        node_times: By measured level.
        shares: By the ``id`` of each rewrite that ran.
    """

    def __init__(self, capture: Capture, steps: Sequence[Step]) -> None:
        self._capture = capture
        graphs = {level.name: graph for level, graph in distinct(capture.levels)}
        self._profiled = {name: node_times(capture, name, g) for name, g in graphs.items()}
        self._pieces = PieceTimes(capture)
        self._call_us = {key: self._pieces.call_us(key, 0).mean() for key in capture.pieces}
        self.shares: dict[int, _Share] = {}
        last = [*graphs][-1]
        tables = {last: self._spread(last, 1, last)}
        for step in reversed(steps):
            tables[step.source] = self._before(step, tables[step.target])
        self.node_times: dict[str, NodeTimes] = {
            level: replace(self._profiled[level], host=tables[level]) for level in graphs
        }

    def changes(self, key: str) -> Gain[Any]:
        """What all changed pieces of a comparison gain together."""
        changed = np.array([pair.changed for pair in self._capture.pieces[key]])
        after = self._pieces.side_us(key, 1)[:, changed].sum(axis=-1)
        saved_us = self._pieces.saved_us(key, [np.flatnonzero(changed).tolist()]).sum(axis=1)
        before_us = after.mean() + saved_us.mean()
        gain: Gain[Any] = Gain(
            Sampling.PAIRED, (saved_us,), before_us=before_us, after_us=after.mean()
        )
        removed = sum(len(pair.before) - len(pair.after) for pair in self._capture.pieces[key])
        return gain.widened(self.of_pieces(key, gain.gain_us, int(changed.sum()), removed))

    def of_pieces(self, key: str, gain_us: float, pieces: int, removed: int) -> Uncertainty:
        """How far a gain may be off, if it is from so many pairs and they lose so many nodes."""
        fixed_us = abs(removed) * _FIXED_COST_OF_CALL * self._call_us[key]
        of_nodes_us = _OF_FIXED_COST * min(fixed_us, abs(gain_us))
        error_us = math.hypot(_PIECE_OF_GAIN * abs(gain_us) + _PIECE_US * pieces, of_nodes_us)
        return Uncertainty.of(Source.PIECES, error_us, error_us)

    def _spread(self, key: str, side: int, level: str) -> Floats:
        """Replicates by nodes: the pieces of one side without their calls, shared out."""
        pairs, pieces_us = self._capture.pieces[key], self._pieces.side_us(key, side)
        call_us = self._pieces.call_us(key, side)
        (profiled_us,) = self._profiled[level].host[:1]
        table = np.zeros((len(pieces_us), len(profiled_us)))
        for pair, times_us in zip(pairs, pieces_us.T, strict=True):
            if nodes := _nodes(pair, side):
                own_us = times_us - call_us
                least_us = min(_LEAST_OF_PROFILED * profiled_us[nodes].sum(), times_us.mean())
                own_us += max(least_us - own_us.mean(), 0)
                table[:, nodes] = np.outer(own_us, _shares(profiled_us[nodes]))
        return table

    def _before(self, step: Step, after: Floats) -> Floats:
        """The node times of a step's source, given its target's."""
        old, new = step.matching.before, step.matching.after
        key, pairs = step.target, self._capture.pieces[step.target]
        seen = self._spread(key, 0, step.source), self._spread(key, 1, step.target)
        before = np.zeros_like(seen[0])
        for now, was in step.matching.kept.items():
            before[:, old.position[was]] = after[:, new.position[now]]
        sites = [site_of(rewrite, old, new) for rewrite in step.rewrites]
        held = _by_pair(sites, pairs)
        kinds = grouped(held, lambda number: frozenset(kind_of(s.change) for s in held[number]))
        saved_us = self._pieces.saved_us(key, kinds.values())
        for number, together in held.items():
            own_us = np.array([_sums(site, *seen) for site in together])
            gains_us, involved_us = own_us[:, 0] - own_us[:, 1], own_us.sum(axis=1).mean(axis=1)
            gains_us += np.outer(_shares(involved_us), saved_us[:, number] - gains_us.sum(axis=0))
            for site, gain_us, time_us in zip(together, gains_us, involved_us, strict=True):
                self.shares[id(site.change)] = _Share(number, float(time_us))
                was_us = after[:, site.after].sum(axis=1) + gain_us
                was_us -= min(was_us.mean(), 0)
                shares = _shares(seen[0][:, site.before].mean(axis=0))
                before[:, site.before] = np.outer(was_us, shares)
        return before


class InPlaceStep:
    """One step of a capture that has pieces, whose gain end to end is ``total``."""

    def __init__(self, times: InPlace, step: Step, total: Gain[Rewrite]) -> None:
        self.step, self._total = step, total
        self._tables = [times.node_times[level].host for level in (step.source, step.target)]
        self._times = times
        self._pairs = self._shares_by_pair(step.rewrites)

    def _shares_by_pair(self, rewrites: Iterable[Rewrite]) -> dict[int, list[_Share]]:
        known = self._times.shares
        shares = (known[id(each)] for each in rewrites if id(each) in known)
        return grouped(shares, lambda share: share.pair)

    def attribute(self) -> Attribution[Rewrite]:
        """One row per kind of rewrite."""
        graphs = self.step.matching.before, self.step.matching.after
        sites = [site_of(rewrite, *graphs) for rewrite in self.step.rewrites]
        before, after = self._tables
        return attribute(
            before, after, sites, self._total, row_of=kind_of, systematic=self._uncertainty
        )

    def _shared_us(self, gain: Gain[Rewrite]) -> list[float]:
        """For each pair that it shares with other sites, the lesser of its time and theirs."""
        found = []
        for number, own in self._shares_by_pair(gain.changes).items():
            if len(own) < len(self._pairs[number]):
                own_us = sum(share.time_us for share in own)
                all_us = sum(share.time_us for share in self._pairs[number])
                found.append(min(own_us, all_us - own_us))
        return found

    def _uncertainty(self, gain: Gain[Rewrite]) -> Uncertainty:
        if not gain.sites:
            return Uncertainty()
        shared_us = _PROFILED_SHARE * sum(self._shared_us(gain))
        old, new = gain.columns
        counts = len(self._shares_by_pair(gain.changes)), len(old) - len(new)
        pieces = self._times.of_pieces(self.step.target, gain.gain_us, *counts)
        return pieces + Uncertainty.of(Source.SHARED_PIECE, shared_us, shared_us)

    def method(self, gain: Gain[Rewrite]) -> Method:
        shared, pairs = len(self._shared_us(gain)), len(self._shares_by_pair(gain.changes))
        if not shared:
            return "in_place"
        return "profile" if shared == pairs else "in_place_and_profile"

    def times(self, gain: Gain[Rewrite]) -> TimesRow:
        return TimesRow(*figures(gain.estimate), gain.before_us, gain.after_us)


def _nodes(pair: PiecePair, side: int) -> list[int]:
    return pair.after if side else pair.before


def _sums(site: Site[Rewrite], before: Floats, after: Floats) -> tuple[Floats, Floats]:
    return before[:, site.before].sum(axis=1), after[:, site.after].sum(axis=1)


def _shares(times_us: Floats) -> Floats:
    weights = times_us.clip(min=0) + 1e-9
    return np.asarray(weights / weights.sum()) if len(weights) else weights


def _by_pair(
    sites: Iterable[Site[Rewrite]], pairs: Sequence[PiecePair]
) -> dict[int, list[Site[Rewrite]]]:
    """The sites that ran, by the pair that holds them."""
    holder = {
        (side, node): number
        for number, pair in enumerate(pairs)
        for side in (0, 1)
        for node in _nodes(pair, side)
    }
    found: dict[int, list[Site[Rewrite]]] = {}
    for site in sites:
        nodes = [*((0, node) for node in site.before), *((1, node) for node in site.after)]
        if (number := next((holder[node] for node in nodes if node in holder), None)) is not None:
            found.setdefault(number, []).append(site)
    return found
