"""One level's worker, fed a dataset sample by sample."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from otxgraph.analysis.outputs import Comparison
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.nvml import Gpu
from otxgraph.runtime.runner import ModelRunner
from otxgraph.tasks.workflows.task import RemoteSession, sample_file, sample_name


class Worst(NamedTuple):
    """A sample that went wrong. ``rank`` is whether it failed, and how far off it was."""

    rank: tuple[bool, float]
    position: int
    file: str | None


class Lane:
    """Inside a ``with`` block its session is open. Whatever ORT raises becomes ``failure``."""

    def __init__(self, level: str, runner: ModelRunner, card: Gpu | None) -> None:
        self.level = level
        self.session: RemoteSession | None = None
        self.outputs: list[Any] = []
        self.times_us: list[float] = []
        self.differing = 0
        self.worst: Worst | None = None
        self.host_bytes: int | None = None
        self.device_bytes: int | None = None
        self.error: WorkerError | None = None
        self.failure: str | None = None
        self._runner = runner
        self._worker = Worker(runner.options, runner.folder)
        self._card = card
        self._held_bytes = 0

    def __enter__(self) -> Self:
        try:
            with self._watched("does not load"):
                self.session = RemoteSession(self._worker, self._runner.spec(self.level))
        except BaseException:
            self._worker.kill()
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._worker:
            if kind is None and not self.failure:
                with self._watched("does not close"):
                    self.host_bytes = self._worker.call("stream_close")

    def run(self, index: int, data: Any, feed: dict[str, Any]) -> None:
        with self._watched(f"fails on {sample_name(index, data)}"):
            # The very first run also plans memory and chooses algorithms.
            for _ in range(1 if index else 2):
                result, time_us = self._worker.call("stream_run", feed=feed)
            self.outputs.append(result)
            self.times_us.append(time_us)
        if self.failure:
            self.worst = Worst((True, -index), index, sample_file(data))

    def judge(self, index: int, data: Any, comparisons: Iterable[Comparison]) -> None:
        """Count the sample if any of its raw outputs is not the baseline's."""
        wrong = [found for found in comparisons if not found.same]
        if wrong:
            self.differing += 1
            rank = False, max(math.inf if f.max_abs is None else f.max_abs for f in wrong)
            if self.worst is None or rank > self.worst.rank:
                self.worst = Worst(rank, index, sample_file(data))

    @contextmanager
    def _watched(self, problem: str) -> Iterator[None]:
        """Lanes work one at a time, so what the card gains meanwhile is this lane's.

        NVML's figures by process cannot be used: in a container they have the host's ids.
        """
        before = self._card.sample().memory_bytes if self._card else None
        try:
            yield
        except WorkerError as error:
            self.error, self.failure = error, f"{problem}: {self._runner.describe(error)}"
        after = self._card.sample().memory_bytes if self._card else None
        if before is not None and after is not None:
            self._held_bytes += after - before
            self.device_bytes = max(self.device_bytes or 0, self._held_bytes)
