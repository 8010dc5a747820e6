"""Running a session for its values, with any failure as a result."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from otxgraph.capture.records import ALWAYS_ON, CPU, Failure
from otxgraph.common.errors import WorkerError
from otxgraph.model.optimizers import RULES, OptimizerLog
from otxgraph.runtime.client import Worker
from otxgraph.runtime.providers import Provider
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.worker_session import WorkerSession


@dataclass(frozen=True)
class Attempt:
    """The outputs of each run that finished, and what stopped the others."""

    runs: list[Values]
    failure: Failure | None
    seconds: float


def patience(baseline_s: float, expecting_hang: bool = False) -> int:
    """Seconds after which an optimized session counts as hung, from what the baseline took.

    The search for a hang that is already known meets it again and again, and so waits less.
    """
    factor, least = (10, 2) if expecting_hang else (50, 20)
    return round(max(least, factor * baseline_s))


class Trials:
    """A worker in which sessions may fail, crash or hang."""

    def __init__(self, worker: Worker, probe: Path, provider: Provider) -> None:
        self._worker = worker
        self._probe = SessionSpec(
            str(probe), provider=provider.name, provider_options=provider.options, threads=1
        )
        self._cold = False

    def attempt(
        self,
        spec: SessionSpec,
        feed: Mapping[str, Any],
        runs: int = 1,
        limit_s: float | None = None,
    ) -> Attempt:
        """Create a session and run it. ``limit_s`` replaces the worker's timeout."""
        worker = self._worker
        if self._cold:  # Starting a provider must not count against the limit.
            worker.create(self._probe)
            self._cold = False
        results: list[Values] = []
        failure, start = None, time.monotonic()
        try:
            with worker.time_limit(limit_s):
                if runs:
                    with WorkerSession(worker, spec) as session:
                        for _ in range(runs):
                            results.append(session.run(feed))
                else:
                    worker.create(spec)
        except WorkerError as error:
            failure = Failure(spec.level, error.stage, error.kind, str(error))
            # After a device fault, every later call of the process fails too.
            if error.kind != "error" or (spec.provider != CPU and "CUDA" in str(error)):
                self.restart()
        return Attempt(results, failure, time.monotonic() - start)

    def restart(self) -> None:
        """Make the next attempt in a fresh process."""
        self._worker.kill()
        self._cold = True

    def optimizers(self, level: str) -> list[str]:
        """Every name that can be disabled at a level, in the order in which ORT applies them."""
        self._worker.create(replace(self._probe, level=level, graph_only=True))
        words = self._worker.log().split()
        ran = OptimizerLog.parse(" ".join(words)).ran - ALWAYS_ON
        transformers = sorted(ran, key=words.index)
        return list(dict.fromkeys(n for t in transformers for n in (t, *RULES.get(t, ()))))

    def fired(self, spec: SessionSpec, limit_s: float | None = None) -> set[str] | None:
        """The transformers that change a model. None if ORT does not get to the end of them."""
        if self.attempt(replace(spec, graph_only=True), {}, 0, limit_s).failure:
            return None
        return set(OptimizerLog.parse(self._worker.log()).fired)
