"""The interleaved benchmark: replicates until they converge or the budget is spent."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from otxgraph.capture.records import Replicate
from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.common.progress import Progress, silent
from otxgraph.runtime.replicate import Configuration, Counts, Timed, run_replicate, unprofiled

DEFAULT_BUDGET_S = 30.0
NOT_INTERLEAVED = (
    "The sessions did not fit in memory together, so they were timed one after another, in "
    "alternating blocks; expect wider intervals."
)
BY_BUDGET = Counts()
_MIN_REPLICATES, _PLANNED_REPLICATES, _MAX_REPLICATES = 4, 8, 200
_LONGEST_REPLICATE_S = 10.0  # Past this, a larger budget buys more processes, not longer ones.
# A few replicates can agree by luck, and stopping just then would make intervals too narrow.
_FIRST_LOOK, _CONVERGED_LOOKS = 6, 3


@dataclass
class Timings:
    """What a benchmark measured.

    Attributes:
        interleaved: Whether all sessions were held at once and took turns.
        converged: Whether it stopped because the intervals were narrow enough.
    """

    interleaved: bool
    replicates: list[Replicate] = field(default_factory=list)
    converged: bool = False

    @property
    def warnings(self) -> list[str]:
        return [] if self.interleaved else [NOT_INTERLEAVED]


def check_budget(budget: float) -> None:
    if not 0 <= budget < 1e6:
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
) -> Timings:
    """Time the same configurations in one fresh process after another, and in at least four.

    Args:
        budget: The most seconds to spend, if four replicates take no longer.
        stop: Whether the replicates so far have converged. It must judge by the width of the
            intervals, and never by their verdict.
        counts: Fixed numbers of runs, with which there are just four replicates.
        reduce: Makes a replicate's record. It reads the profiles, which the next one overwrites.
        watch: Entered while each replicate runs.

    Raises:
        ConfigurationError: One of them failed. Run each once beforehand.
    """
    weight_bytes = sum(each.weight_bytes for each in configurations)
    timings = Timings(all(each.host.fits(weight_bytes) for each in configurations))
    replicates, order, start, looks = timings.replicates, random.Random(seed), time.monotonic(), 0
    budget = 0 if counts.runs else budget
    seconds = min(budget / _PLANNED_REPLICATES, _LONGEST_REPLICATE_S)

    def report() -> None:
        spent, number = (time.monotonic() - start) / max(budget, 1e-9), len(replicates) + 1
        progress(f"Timing, process {number}", min(spent, number / _MIN_REPLICATES, 1))

    while (count := len(replicates)) < _MIN_REPLICATES or (
        count < _MAX_REPLICATES and (time.monotonic() - start) * (1 + 1 / count) < budget
    ):
        report()
        try:
            with watch():
                timed = run_replicate(
                    configurations, seconds, counts, timings.interleaved, order, report
                )
        except (WorkerError, KilledError) as error:
            # Each configuration has run alone, so the likely cause is memory for activations.
            if not timings.interleaved or (isinstance(error, WorkerError) and error.kind == "hang"):
                raise
            timings.interleaved = False
            continue
        replicates.append(reduce(timed))
        looks = looks + 1 if len(replicates) >= _FIRST_LOOK and stop(replicates) else 0
        if looks == _CONVERGED_LOOKS:
            timings.converged = True
            break
    return timings
