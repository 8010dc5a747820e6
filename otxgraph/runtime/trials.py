"""Sessions that may fail, crash or hang, and after which the next one still works."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from otxgraph.capture.records import CPU
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.model.optimizers import OptimizerLog
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import SessionSpec


def patience(baseline_s: float, expecting_hang: bool = False) -> int:
    """Seconds after which an optimized session counts as hung, from what the baseline took.

    The search for a hang that is already known meets it again and again, and so waits less.
    """
    factor, least = (10, 2) if expecting_hang else (50, 20)
    return round(max(least, factor * baseline_s))


class Trials:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._worker = runner, runner.worker
        self._probe = replace(runner.spec_of(runner.probe), threads=1, custom_ops=())
        self._cold = False

    def run(
        self, spec: SessionSpec, feed: Mapping[str, Any], runs: int, limit_s: float | None = None
    ) -> list[Values]:
        """The outputs of each run of a new session. ``limit_s`` replaces the worker's timeout.

        Raises:
            WorkerError: Creating or running it failed.
        """
        if self._cold:  # Starting a provider must not count against the limit.
            try:
                self._worker.create(self._probe)
            except WorkerError as error:  # No fault of this session.
                raise OtxgraphError(str(error)) from error
            self._cold = False
        try:
            with self._worker.time_limit(limit_s):
                if runs:
                    return self._runner.run(spec, feed, runs)
                self._worker.create(spec)
                return []
        except WorkerError as error:
            # After a device fault, every later call of the process fails too.
            if error.kind != "error" or (spec.provider != CPU and "CUDA" in str(error)):
                self.restart()
            raise

    def restart(self) -> None:
        """Make the next session in a fresh process."""
        self._worker.kill()
        self._cold = True

    def optimizers(self, level: str) -> list[str]:
        """Every name that can be disabled at a level, in the order in which ORT applies them."""
        return self._runner.optimizers(level)

    def fired(self, spec: SessionSpec, limit_s: float | None = None) -> set[str] | None:
        """The transformers that change a model. None if ORT does not get to the end of them."""
        try:
            self.run(replace(spec, graph_only=True), {}, 0, limit_s)
        except WorkerError:
            return None
        return set(OptimizerLog.parse(self._worker.log()).fired)
