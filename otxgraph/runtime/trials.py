"""Running a session for its values, with any failure as a result."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from otxgraph.capture.records import ALWAYS_ON, CPU, Failure
from otxgraph.common.errors import WorkerError
from otxgraph.model.optimizers import RULES, OptimizerLog
from otxgraph.runtime.client import Worker
from otxgraph.runtime.inputs.feed import from_wire, pack
from otxgraph.runtime.providers import CUDA, Provider
from otxgraph.runtime.specs import SessionSpec

Values = dict[str, Any]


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


def exact_options(provider: Provider) -> dict[str, str]:
    """A provider's options for comparing values.

    TF32's rounding depends on the kernel chosen, and would hide or mimic a wrong rewrite, so it is
    off unless asked for. A CUDA graph needs bound buffers, and changes no value.
    """
    if provider.name != CUDA:
        return provider.options
    options = {"use_tf32": "0"} | provider.options
    return {key: value for key, value in options.items() if key != "enable_cuda_graph"}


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
            worker.call("create", spec=self._probe)
            self._cold = False
        packed = {name: pack(value) for name, value in feed.items()}
        stage: Literal["create", "run"] = "create"
        results: list[Values] = []
        failure = None
        usual, start = worker.timeout, time.monotonic()
        worker.timeout = limit_s or usual
        try:
            worker.call("trial_create", spec=spec)
            stage = "run"
            for index in range(runs):
                outputs = worker.call("trial_run", feed=packed, last=index == runs - 1)
                results.append({name: from_wire(value) for name, value in outputs.items()})
        except WorkerError as error:
            failure = Failure(spec.level, stage, error.kind, str(error))
            # After a device fault, every later call of the process fails too.
            if error.kind != "error" or (spec.provider != CPU and "CUDA" in str(error)):
                self.restart()
        finally:
            worker.timeout = usual
        return Attempt(results, failure, time.monotonic() - start)

    def restart(self) -> None:
        """Make the next attempt in a fresh process."""
        self._worker.kill()
        self._cold = True

    def optimizers(self, level: str) -> list[str]:
        """Every name that can be disabled at a level, in the order in which ORT applies them."""
        self._worker.call("create", spec=replace(self._probe, level=level, graph_only=True))
        words = self._worker.log().split()
        ran = OptimizerLog.parse(" ".join(words)).ran - ALWAYS_ON
        transformers = sorted(ran, key=words.index)
        return list(dict.fromkeys(n for t in transformers for n in (t, *RULES.get(t, ()))))

    def fired(self, spec: SessionSpec, limit_s: float | None = None) -> set[str] | None:
        """The transformers that change a model. None if ORT does not get to the end of them."""
        if self.attempt(replace(spec, graph_only=True), {}, 0, limit_s).failure:
            return None
        return set(OptimizerLog.parse(self._worker.log()).fired)
