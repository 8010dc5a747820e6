"""The times of a capture's pieces, and what each changed pair of them saves."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from otxgraph.analysis.piece_runs import IN_NEIGHBOURS
from otxgraph.analysis.statistics import Floats, credible_share, margin_us
from otxgraph.capture.records import Capture, PiecePair

# Of at least eight signs, over seven in eight agree.
_FEWEST_SIGNS, _AGREEING = 8, 0.75


class PieceTimes:
    """Every comparison of a capture, with each replicate moved to the machine's mean speed."""

    def __init__(self, capture: Capture) -> None:
        self._pairs = capture.pieces
        measured = {
            key: np.array([each.piece_us[key] for each in capture.replicates], float).swapaxes(0, 1)
            for key in capture.pieces
        }
        totals = np.sum([times.sum(axis=(0, 2)) for times in measured.values()], axis=0)
        slower = (totals / totals.mean() - 1)[:, None]
        # These are the residuals of a ratio estimator. Dividing each replicate by its speed would
        # move the mean of a gain that does not follow the speed.
        self._times_us = {
            key: times - slower * times.mean(axis=1, keepdims=True)
            for key, times in measured.items()
        }

    def side_us(self, key: str, side: int) -> Floats:
        """Replicates by pairs: before for side 0, and after for side 1."""
        return np.asarray(self._times_us[key][-1 if side else 0])

    def call_us(self, key: str, side: int) -> Floats:
        """By replicate, what calling a session costs, as the pairs without nodes show."""
        times_us = self.side_us(key, side)
        empty = [not (pair.before or pair.after) for pair in self._pairs[key]]
        return np.asarray(
            times_us[:, empty].mean(axis=1) if any(empty) else np.zeros(len(times_us))
        )

    def saved_us(self, key: str, kinds: Collection[Sequence[int]]) -> Floats:
        """Replicates by pairs: what each changed one saves, with the change in those after it.

        A rewrite decides in which cache, and on which core, the next nodes find their inputs.
        That change counts as far as it stands out from their noise.

        Args:
            kinds: The changed pairs that are alike, whose followers are judged together.
        """
        pairs, saved_us = self._pairs[key], np.zeros_like(self.side_us(key, 0))
        for stage, (before, after) in enumerate(pairwise(self._times_us[key])):
            change_us = before - after
            following_us = _following_us(change_us, pairs, stage)
            for kind in kinds:
                own = [number for number in kind if pairs[number].stage == stage]
                share = _credible(change_us[:, own].sum(axis=1), following_us[:, own])
                saved_us[:, own] = change_us[:, own] + share * following_us[:, own]
        return saved_us


def _following_us(change_us: Floats, pairs: Sequence[PiecePair], stage: int) -> Floats:
    """For each pair that changes in a stage, the change in all others up to the next such."""
    following_us, latest = np.zeros_like(change_us), None
    for number, pair in enumerate(pairs):
        if pair.changes_in(stage):
            latest = number
        elif latest is not None and (pair.before or pair.after):
            following_us[:, latest] += change_us[:, number]
    return following_us


def _credible(own_us: Floats, by_site_us: Floats) -> float:
    """How much to believe of the change after some sites, which is given as replicates by sites."""
    # Its size may differ severalfold between replicates, with the cores that they were given.
    if by_site_us.size >= _FEWEST_SIGNS and abs(np.sign(by_site_us).mean()) > _AGREEING:
        return 1.0
    following_us = by_site_us.sum(axis=1)
    # Time that only moves between a rewrite and the next node is no noise in their sum.
    added = max(margin_us(own_us + following_us) ** 2 - margin_us(own_us) ** 2, 0) ** 0.5
    noise_us = min(added, margin_us(following_us))
    return credible_share(following_us.mean(), noise_us, IN_NEIGHBOURS * own_us.mean())
