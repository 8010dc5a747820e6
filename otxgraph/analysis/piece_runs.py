"""Reducing one replicate's runs in pieces to what a capture keeps."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otxgraph.analysis.statistics import (
    Floats,
    credible_share,
    margin_us,
    middle,
    typical,
)
from otxgraph.capture.records import PiecePair

# About this much of what a rewrite gains or loses shows in the nodes around it.
IN_NEIGHBOURS = 0.1
_TELLING_SHARE, _OUTLIER = 0.1, 1.5
_BATCHES = 8  # Neighbouring runs drift together, so the means of batches are the samples.


def typical_pieces(
    runs: Sequence[Sequence[Floats]], pairs: Sequence[PiecePair]
) -> list[list[float]]:
    """Each pair's typical time before and after each stage, from runs that were made in turn."""
    found: list[Floats] = []
    for stage, both in enumerate(pairwise(runs)):
        unchanged = np.array([not pair.changes_in(stage) for pair in pairs])
        before, after = _typical_of_both(np.array(both).clip(min=1e-3), unchanged)
        found = found or [before]
        found.append(found[-1] - (before - after))
    return [times_us.clip(min=0).round(3).tolist() for times_us in found]


def _typical_of_both(runs: Floats, unchanged: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    old, new = runs / _drift_factors(runs, unchanged)[..., None]
    saved, mean = np.median(old - new, axis=0), (typical(old) + typical(new)) / 2
    saved = saved.clip(-2 * mean, 2 * mean)
    return mean + saved / 2, mean - saved / 2


def _drift_factors(runs: Floats, unchanged: NDArray[np.bool_]) -> Floats:
    """Sides by runs: how slow the machine was, as the unchanged pieces show."""
    usual_us = np.median(runs, axis=(0, 1))
    if usual_us[unchanged].sum() < _TELLING_SHARE * usual_us.sum():
        return np.ones(runs.shape[:2])
    ratios = runs[..., unchanged] / usual_us[unchanged]
    # An interruption hits one piece, and says nothing of the speed in the others.
    centre = np.median(ratios, axis=-1, keepdims=True)
    factors = ratios.clip(centre / _OUTLIER, centre * _OUTLIER) @ usual_us[unchanged]
    # The sides alternate, so a steady lead is no drift. It is what the rewrites do to other nodes.
    leads = np.log(factors[0] / factors[1])
    batches = np.array([middle(part) for part in np.array_split(leads, min(len(leads), _BATCHES))])
    saved_us = np.subtract(*np.median(runs[..., ~unchanged], axis=1)).sum()
    expected = IN_NEIGHBOURS * saved_us / usual_us[unchanged].sum()
    noise = margin_us(batches) if len(batches) > 1 else math.inf
    lead = batches.mean() * credible_share(batches.mean(), noise, expected)
    factors /= np.exp([[lead / 2], [-lead / 2]])
    return np.asarray(factors / typical(factors.ravel()))
