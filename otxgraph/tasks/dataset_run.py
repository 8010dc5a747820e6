"""The one loop over a dataset: each sample through some sessions, in a worker or in process."""

import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from otxgraph.analysis.outputs import Comparison
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.nvml import Gpu
from otxgraph.runtime.local import LocalWorker
from otxgraph.runtime.providers import Provider, Purpose
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.worker_session import WorkerSession
from otxgraph.tasks.samples import Sample, Task, read_samples, sendable


class WrongSample(NamedTuple):
    """A sample on which a session failed, or else gave outputs ``error`` from the baseline's."""

    position: int
    file: str | None
    failed: bool = False
    error: float = 0.0


class DatasetRun:
    """One session's pass over a dataset. Whatever ORT raises becomes ``failure``.

    The session is open inside a ``with`` block, at whose end the worker is stopped.

    Args:
        describe: Gives the message of one of ORT's errors.
        gpu: The one to read ``device_bytes`` from.

    Attributes:
        session: None if it does not load.
        outputs: ORT's result for each sample so far.
    """

    def __init__(
        self,
        worker: Worker,
        spec: SessionSpec,
        describe: Callable[[WorkerError], str] = str,
        gpu: Gpu | None = None,
    ) -> None:
        self.level = spec.level
        self.session: WorkerSession | None = None
        self.outputs: list[Any] = []
        self.times_us: list[float] = []
        self.wrong: list[WrongSample] = []
        self.host_bytes: int | None = None
        self.device_bytes: int | None = None
        self.error: WorkerError | None = None
        self.failure: str | None = None
        self._worker, self._spec, self._describe, self._gpu = worker, spec, describe, gpu
        self._held_bytes = 0

    def __enter__(self) -> Self:
        try:
            with self._watched("does not load"):
                self.session = WorkerSession(self._worker, self._spec)
        except BaseException:
            self._worker.kill()
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._worker:
            if error_type is None and self.session and not self.failure:
                with self._watched("does not close"), self.session:
                    self.host_bytes = self.session.host_bytes()

    def run(self, sample: Sample) -> None:
        assert self.session
        in_process = isinstance(self._worker, LocalWorker)
        feed = sample.feed if in_process else sendable(sample.feed)
        with self._watched(f"fails on {sample.name}"):
            if not self.session.runs:  # The first run also plans memory and chooses algorithms.
                self.session.run_sample(feed)
            result, time_us = self.session.run_sample(feed)
            if in_process:  # ORT's arrays are views of its arena, which they would keep alive.
                result = [v.copy() if isinstance(v, np.ndarray) else v for v in result]
            self.outputs.append(result)
            self.times_us.append(time_us)
        if self.failure:
            self.wrong.append(WrongSample(sample.position, sample.file, failed=True))

    def judge(self, sample: Sample, outputs: Sequence[Comparison]) -> None:
        """Keep the sample as wrong if any of its raw outputs is not the baseline's."""
        if errors := [math.inf if c.max_abs is None else c.max_abs for c in outputs if not c.same]:
            self.wrong.append(WrongSample(sample.position, sample.file, error=max(errors)))

    @contextmanager
    def _watched(self, problem: str) -> Iterator[None]:
        """Record a failure of the block, and the GPU memory that it takes."""
        # Sessions work one at a time, so what the GPU gains meanwhile is this one's. NVML's
        # figures by process cannot be used: in a container they have the host's ids.
        before = self._gpu.sample().memory_bytes if self._gpu else None
        try:
            yield
        except WorkerError as error:
            self.error, self.failure = error, f"{problem}: {self._describe(error).rstrip('.')}"
        after = self._gpu.sample().memory_bytes if self._gpu else None
        if before is not None and after is not None:
            self._held_bytes += after - before
            self.device_bytes = max(self.device_bytes or 0, self._held_bytes)


def run_dataset(
    task: Task, session: Any, runs: Sequence[DatasetRun]
) -> Iterator[tuple[Sample, list[DatasetRun]]]:
    """Prepare each sample once, and give it in random order to the runs that have not failed.

    Args:
        session: What the task's ``prepare_input_feed`` is given.

    Yields:
        The sample, and the runs that gave a result for it.

    Raises:
        OtxgraphError: A sample fails with optimization off.
    """
    order = random.Random(0)
    for sample in read_samples(task, session):
        working = [run for run in runs if not run.failure]
        if not working:
            return
        for run in order.sample(working, len(working)):
            run.run(sample)
            if run.failure and run.level == "disable":
                raise OtxgraphError(
                    f"{os.fspath(task)}: {run.failure}. That is with optimization off, so check "
                    f"that {type(task).__name__} fits this model."
                ) from run.error
        yield sample, [run for run in working if not run.failure]


def cuda_graph_warnings(provider: Provider) -> list[str]:
    """A warning if the user asked for a CUDA graph, which a dataset does not get."""
    dropped = provider.options.keys() - provider.options_for(Purpose.NEW_INPUTS).keys()
    if all(provider.options[name].lower() in ("0", "false") for name in dropped):
        return []
    return ["The dataset ran without the CUDA graph, which would replay its first sample."]
