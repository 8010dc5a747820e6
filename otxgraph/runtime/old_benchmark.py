"""TRANSITIONAL. Taking replicates until the intervals are tight or the budget is spent."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.common.progress import Progress
from otxgraph.runtime import machine
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.nvml import Gpu, gpu_address, open_gpu
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.timing import Timed, Variant, run_replicate

DEFAULT_BUDGET_S = 30.0
TAKING_TURNS = (
    "The sessions did not fit in memory together, so they were timed one after another, in "
    "alternating blocks; expect wider intervals."
)

_MIN_REPLICATES, _PLANNED_REPLICATES, _MAX_REPLICATES = 4, 8, 200
_LONGEST_REPLICATE_S = 10.0  # Past this, a larger budget buys more processes, not longer ones.
# A few replicates can agree by luck, and stopping just then would make intervals too narrow.
_FIRST_LOOK, _TIGHT_LOOKS = 6, 3


def check_budget(budget: float) -> None:
    if not 0 <= budget < 1e6:
        raise OtxgraphError(f"--budget {budget}: must be a number of seconds, 0 or more.")


def within(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a part of a job."""
    return lambda stage, done: progress(stage, start + (end - start) * done)


@contextmanager
def timing_failures(runner: ModelRunner) -> Iterator[None]:
    """For timing sessions that have each run once."""
    try:
        yield
    except WorkerError as error:
        raise OtxgraphError(
            f"{runner.model.label}: ran once at every level, but failed while being timed: "
            f"{runner.describe(error)}. Try smaller inputs, or give real ones with --inputs."
        ) from error


def gpu_of(runner: ModelRunner) -> AbstractContextManager[Gpu | None]:
    """The NVIDIA card that the runner runs on, if any."""
    provider = runner.provider
    return open_gpu(gpu_address(runner.worker, provider.name, provider.options))


def sharing(card: Gpu | None) -> list[str]:
    """A warning if the card has other users than one worker."""
    others = card.sample().other_processes if card else None
    if not others:
        return []
    return [f"Other processes ({others}) use the GPU. They may slow it, and count in its memory."]


def fit_together(weight_bytes: int, sessions: int, card: Gpu | None) -> bool:
    """A session may hold its weights twice: as they are, and packed."""
    free = [machine.available_bytes(), *filter(None, [card.free_bytes() if card else None])]
    return 2 * weight_bytes * sessions < 0.8 * min(free)


class Sampler:
    """Times the same variants in one fresh process after another.

    Attributes:
        together: Whether all sessions are held at once and interleaved.
        tight: Whether it stopped because the intervals were tight.
    """

    def __init__(
        self,
        worker: Worker,
        variants: Sequence[Variant],
        feeds: Mapping[str, Mapping[str, Any]],
        seed: int,
        together: bool,
        watch: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._worker, self._variants, self._feeds, self._watch = worker, variants, feeds, watch
        self._order = random.Random(seed)
        self.together = together
        self.tight = False

    def replicates(
        self, budget: float, is_converged: Callable[[], bool], progress: Progress
    ) -> Iterator[dict[str, Timed]]:
        """Yield each replicate. ``is_converged`` judges by width, never by verdict."""
        start, count, looks = time.monotonic(), 0, 0
        seconds = min(budget / _PLANNED_REPLICATES, _LONGEST_REPLICATE_S)

        def report() -> None:
            spent = (time.monotonic() - start) / max(budget, 1e-9)
            progress(f"Timing, process {count + 1}", min(spent, (count + 1) / _MIN_REPLICATES, 1))

        while count < _MIN_REPLICATES or (
            count < _MAX_REPLICATES and (time.monotonic() - start) * (1 + 1 / count) < budget
        ):
            report()
            yield self._replicate(seconds, report)
            count += 1
            looks = looks + 1 if count >= _FIRST_LOOK and is_converged() else 0
            if looks == _TIGHT_LOOKS:
                self.tight = True
                return

    def _replicate(self, seconds: float, on_round: Callable[[], None]) -> dict[str, Timed]:
        workers = {self._worker, *(v.worker for v in self._variants if v.worker)}
        for worker in workers:
            worker.kill()
        if len(workers) > 1:  # They load ORT side by side, and all have before anything is timed.
            for worker in workers:
                worker.launch()
        try:
            with self._watch():
                return run_replicate(
                    self._worker,
                    self._variants,
                    self._feeds,
                    seconds,
                    self.together,
                    self._order,
                    on_round,
                )
        except (WorkerError, KilledError) as error:
            # Each variant has run alone, so the likely cause is memory for activations.
            if not self.together or (isinstance(error, WorkerError) and error.kind == "hang"):
                raise
        self.together = False
        return self._replicate(seconds, on_round)
