"""Timing configurations against each other and against a control."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Replicate
from otxgraph.common.progress import Progress, silent
from otxgraph.runtime.benchmark import BY_BUDGET, benchmark
from otxgraph.runtime.replicate import unprofiled
from otxgraph.runtime.timers import Configuration, Counts, Timed


def measure_latencies(
    configurations: Sequence[Configuration[Any]],
    budget: float,
    *,
    seed: int = 0,
    progress: Progress = silent,
    counts: Counts = BY_BUDGET,
    reduce: Callable[[Mapping[str, Timed]], Replicate] = unprofiled,
    watch: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Latencies:
    """Benchmark the configurations, and a second copy of the first, until their gains converge.

    The arguments are those of :func:`benchmark`, whose warnings the result carries.
    """
    baseline = configurations[0]
    timings = benchmark(
        [*configurations, replace(baseline, key=CONTROL)],
        budget,
        convergence(baseline.key),
        seed=seed,
        progress=progress,
        counts=counts,
        reduce=reduce,
        watch=watch,
    )
    return Latencies(timings.replicates, baseline.key, timings.warnings)


def convergence(baseline: str) -> Callable[[Sequence[Replicate]], bool]:
    """A benchmark's test of whether every gain over ``baseline`` is known well enough."""
    replicates: list[Replicate] = []
    latencies = Latencies(replicates, baseline)  # Kept, so that each replicate is reduced once.

    def converged(so_far: Sequence[Replicate]) -> bool:
        replicates[:] = so_far
        return latencies.all_converged()

    return converged
