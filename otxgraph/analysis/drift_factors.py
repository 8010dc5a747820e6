"""How fast the machine ran in each round of turns, so that sessions are compared within rounds."""

import numpy as np

from otxgraph.analysis.statistics import Floats, middle, uninterrupted
from otxgraph.capture.records import Replicate

NEGLIGIBLE_WAIT = 0.02
_SWEEPS, _SLOWEST = 3, 2.0


def drift_factors(replicate: Replicate) -> Floats:
    """Each round's times as a multiple of a typical round's. Without rounds, all is one.

    This is Tukey's median polish of the turns' logarithms, into a part for each session and a
    part for each round. Runs that were interrupted or waited for a core do not show the drift.
    """
    if not replicate.rounds:
        return np.ones(1)
    turns = np.array([_turns(replicate, key) for key in replicate.latency_us])
    turns = turns[np.isfinite(turns).any(axis=1)]
    paired = np.isfinite(turns).sum(axis=0) >= 2
    factors = np.zeros(replicate.rounds)
    if paired.any():
        for _ in range(_SWEEPS):
            sessions = np.array([[middle(row[np.isfinite(row)])] for row in turns - factors])
            factors[paired] = np.nanmedian((turns - sessions)[:, paired], axis=0)
        factors[paired] -= middle(factors[paired])
    return np.asarray(np.exp(factors).clip(1 / _SLOWEST, _SLOWEST))


def _turns(replicate: Replicate, key: str) -> list[float]:
    """The logarithm of each turn's median run. NaN where none of its runs shows the drift."""
    runs = np.array(replicate.latency_us[key])
    waits = np.array(replicate.waited_us.get(key) or np.zeros_like(runs))
    clean = uninterrupted(runs) & (waits <= NEGLIGIBLE_WAIT * runs) & (runs > 0)
    return [
        float(np.log(np.median(turn[kept]))) if kept.any() else np.nan
        for turn, kept in zip(*(np.split(a, replicate.rounds) for a in (runs, clean)), strict=True)
    ]
