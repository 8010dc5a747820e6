"""TRANSITIONAL. Timing sessions against each other, without the profiler."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Replicate
from otxgraph.runtime.client import Worker
from otxgraph.runtime.old_benchmark import Sampler
from otxgraph.runtime.runner import Progress, silent
from otxgraph.runtime.timing import Variant, unprofiled


def race(
    worker: Worker,
    variants: Sequence[Variant],
    feeds: Mapping[str, Mapping[str, Any]],
    *,
    budget: float,
    seed: int = 0,
    progress: Progress = silent,
    together: bool = True,
) -> Latencies:
    """Time the variants and a second copy of the first, in at least four fresh processes.

    Args:
        together: Whether the sessions fit in memory at once; see ``sampling.fit_together``.

    Raises:
        WorkerError: A variant failed. Run each one once beforehand.
    """
    replicates: list[Replicate] = []
    result = Latencies(replicates, variants[0].key)
    entrants = [*variants, replace(variants[0], key=CONTROL)]
    sampler = Sampler(worker, entrants, feeds, seed, together)
    for timed in sampler.replicates(budget, result.all_converged, progress):
        replicates.append(unprofiled(timed))
    return result
