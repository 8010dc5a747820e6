"""Timing sessions against each other, without the profiler."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from otxgraph.analysis.race import Race
from otxgraph.capture import CONTROL, Replicate
from otxgraph.runtime.client import Worker
from otxgraph.runtime.timing import Variant, unprofiled
from otxgraph.workflows.timing.sampling import Sampler
from otxgraph.workflows.workspace import Progress, silent


def race(
    worker: Worker,
    variants: Sequence[Variant],
    feeds: Mapping[str, Mapping[str, Any]],
    *,
    budget: float,
    seed: int = 0,
    progress: Progress = silent,
    together: bool = True,
) -> Race:
    """Time the variants and a second copy of the first, in at least four fresh processes.

    Args:
        together: Whether the sessions fit in memory at once; see ``sampling.fit_together``.

    Raises:
        WorkerError: A variant failed. Run each one once beforehand.
    """
    replicates: list[Replicate] = []
    result = Race(replicates, variants[0].key)
    entrants = [*variants, replace(variants[0], key=CONTROL)]
    sampler = Sampler(worker, entrants, feeds, seed, together)
    for timed in sampler.replicates(budget, result.all_tight, progress):
        replicates.append(unprofiled(timed))
    return result
