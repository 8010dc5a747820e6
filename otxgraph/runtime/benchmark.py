"""The interleaved benchmark: replicates until they converge or the budget is spent."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from otxgraph.capture.records import Replicate
from otxgraph.common import limits
from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.common.progress import Progress, silent
from otxgraph.runtime.replicate import (
    Holding,
    Loaded,
    load_replicates,
    run_apart,
    run_loaded,
    unprofiled,
)
from otxgraph.runtime.timers import Configuration, Counts, Timed

DEFAULT_BUDGET_S = 30.0
NOT_INTERLEAVED = (
    "The sessions did not fit in memory together, so they were timed one after another, in "
    "alternating blocks; expect wider intervals."
)
BY_BUDGET = Counts()
_MIN_REPLICATES = 4
_LONGEST_REPLICATE_S = 10.0  # Past this, a larger budget buys more processes, not longer ones.


@dataclass(frozen=True)
class Schedule:
    """How a benchmark spends its budget.

    Attributes:
        fewest: The replicates that it takes however long they last, if not four.
        planned: Among how many it divides the budget.
        first_look: The first replicate after which it asks whether they have converged.
        looks: How often in a row they must have. A few replicates can agree by luck, and
            stopping just then would make intervals too narrow.
        longest_s: The most time for the runs of one replicate.
        most_bytes: Past these weights in all, only two sessions are held at once.
    """

    fewest: int | None = None
    planned: int = 8
    first_look: int = 6
    looks: int = 3
    longest_s: float = math.inf
    most_bytes: float = math.inf


USUAL = Schedule()


@dataclass
class Timings:
    """What a benchmark measured.

    Attributes:
        interleaved: Whether sessions took turns with each other.
        converged: Whether it stopped because the intervals were narrow enough.
        seconds: How long it took.
    """

    interleaved: bool
    replicates: list[Replicate] = field(default_factory=list)
    converged: bool = False
    seconds: float = 0.0

    @property
    def warnings(self) -> list[str]:
        return [] if self.interleaved else [NOT_INTERLEAVED]


def check_budget(budget: float | None) -> None:
    if budget is not None and not 0 <= budget < 1e6:
        raise OtxgraphError(f"--budget {budget}: must be a number of seconds, 0 or more.")


def benchmark(
    configurations: Sequence[Configuration[Any]],
    budget: float,
    stop: Callable[[Sequence[Replicate]], bool],
    *,
    seed: int = 0,
    progress: Progress = silent,
    counts: Counts = BY_BUDGET,
    reduce: Callable[[Mapping[str, Timed]], Replicate] = unprofiled,
    watch: Callable[[], AbstractContextManager[object]] = nullcontext,
    schedule: Schedule = USUAL,
    copies: Sequence[Configuration[Any]] = (),
) -> Timings:
    """Time the same configurations in one fresh process after another.

    Args:
        budget: The most seconds to spend, if the fewest replicates take no longer.
        stop: Whether the replicates so far have converged. It must judge by the width of the
            intervals, and never by their verdict.
        counts: Fixed numbers of runs, with which there are just the fewest replicates.
        reduce: Makes a replicate's record. It reads the profiles, which the next one overwrites.
        watch: Entered while each replicate runs.
        copies: The configurations again, on one other host. If both fit in memory, two replicates
            then load side by side, and are timed one after the other.

    Raises:
        ConfigurationError: One of them failed. Run each once beforehand.
    """
    holding = _holding(configurations, schedule.most_bytes)
    timings = Timings(holding is not Holding.ONE)
    replicates, order, start, looks = timings.replicates, random.Random(seed), time.monotonic(), 0
    fewest = schedule.fewest or _MIN_REPLICATES
    budget = 0 if counts.runs else budget
    seconds = min(budget / schedule.planned, _LONGEST_REPLICATE_S)
    loaded: list[Loaded] = []
    if copies and _holding([*configurations, *copies], schedule.most_bytes) is not Holding.ALL:
        copies = ()

    def report() -> None:
        spent, number = (time.monotonic() - start) / max(budget, 1e-9), len(replicates) + 1
        progress(f"Timing, process {number}", min(spent, number / fewest, 1))

    def has_time_for(more: int) -> bool:
        count = len(replicates)
        if count + more <= fewest:
            return True
        spent = time.monotonic() - start
        return (
            count > 0 and count + more <= limits.REPLICATES and spent * (1 + more / count) < budget
        )

    def run_next() -> dict[str, Timed]:
        if holding is not Holding.ALL:
            return run_apart(
                configurations, seconds, counts, holding, order, report, schedule.longest_s
            )
        if not loaded:
            both = copies and has_time_for(2)
            loaded.extend(
                load_replicates([configurations, copies][: 2 if both else 1], counts, order)
            )
        return run_loaded(loaded.pop(), seconds, order, report, schedule.longest_s)

    while loaded or has_time_for(1):
        report()
        try:
            with watch():
                timed = run_next()
        except (WorkerError, KilledError) as error:
            # Each configuration has run alone, so the likely cause is memory for activations.
            if not timings.interleaved or (isinstance(error, WorkerError) and error.kind == "hang"):
                raise
            loaded.clear()
            if copies:
                copies[0].host.restart()  # Which frees its memory.
                copies = ()
            else:
                timings.interleaved, holding = False, Holding.ONE
            continue
        replicates.append(reduce(timed))
        looks = looks + 1 if len(replicates) >= schedule.first_look and stop(replicates) else 0
        if looks == schedule.looks:
            timings.converged = True
            break
    timings.seconds = time.monotonic() - start
    return timings


def _holding(configurations: Sequence[Configuration[Any]], most_bytes: float) -> Holding:
    sizes = [each.weight_bytes for each in configurations]

    def fit(weight_bytes: int) -> bool:
        return all(each.host.fits(weight_bytes) for each in configurations)

    if fit(sum(sizes)) and (sum(sizes) <= most_bytes or len(sizes) < 3):
        return Holding.ALL
    paired = math.isfinite(most_bytes) and fit(sizes[-1] + max(sizes[:-1], default=0))
    return Holding.TWO if paired else Holding.ONE
