"""A model under ``check``: its inputs, its baseline, and the judgement of any session of it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import onnx

from otxgraph.analysis.outputs import ComparisonRow, Tolerance, compare, precisions
from otxgraph.analysis.results.check import LevelResult, Verdict
from otxgraph.capture.records import Failure
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import write_atomically
from otxgraph.model.randomness import random_tensors
from otxgraph.model.surgery import Body
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.trials import Attempt, Trials, Values, exact_options, patience
from otxgraph.workflows.outputs import does_not_run

_DRAWS, _DRAWS_S = 24, 2.0
_UPCAST = "InsertedPrecisionFreeCast_"


class NotObservableError(Exception):
    """Why a part of the model could not be run or read."""


class Subject:
    """Runs the baseline as it is made.

    Attributes:
        own: The baseline against itself.
        unstable: Tensors that vary without optimization, and so are not compared.
        runs: Runs per session. ORT plans memory anew for the second, so a fault may need two.
        hasty: Whether a hang is expected.
        on_file: Whether sessions load the user's file, and not the working copy, whose nodes
            have unique names and whose weights are external.
    """

    def __init__(
        self, runner: ModelRunner, feed: Feed, tolerance: Tolerance, fixed_timeout: bool
    ) -> None:
        self.runner, self.feed, self.tolerance = runner, feed, tolerance
        self.trials = Trials(runner.worker, runner.probe, runner.provider)
        self.runs = 2
        self.hasty = self.on_file = False
        self._file = runner.model.file
        self.unstable: set[str] = set()
        self._fixed_timeout = fixed_timeout
        self._precision = precisions(runner.model.graph)
        first = self._baseline(2)
        self.baseline, self.seconds = first.runs[0], first.seconds
        self.own = self._against_itself(first.runs[1])

    @property
    def data_folder(self) -> Path:
        return self.runner.model.data_folder or self.runner.model.path.parent

    def limit_s(self, hasty: bool = False) -> float:
        timeout = self.runner.options.timeout
        if self._fixed_timeout and not hasty:
            return timeout
        return min(timeout, patience(self.seconds, hasty))

    def spec(self, level: str, disabled: Iterable[str] = (), **changes: Any) -> SessionSpec:
        options = exact_options(self.runner.provider)
        spec = self.runner.spec(level, disabled=tuple(disabled), provider_options=options)
        return replace(spec, **changes)

    def test(self, level: str, disabled: Iterable[str] = ()) -> LevelResult:
        """Run the whole model, and compare it with the baseline."""
        attempt = self._whole(level, tuple(disabled), self.runs, self.limit_s(self.hasty))
        return self.judge(level, self.baseline, attempt)

    def test_file(self, level: str, disabled: Iterable[str] = ()) -> LevelResult:
        """The same on the user's own file, where ORT can load that."""
        with self._on_file():
            found = self.test(level, disabled)
            if self._file and found.failure and self.test("disable").failure:
                self._file = None
        return found if self._file else self.test(level, disabled)

    def confirm(self, level: str, disabled: Iterable[str]) -> bool:
        """Whether these settings are right as a user would try them: on the file, afresh."""
        self.trials.restart()
        before, self.runs, self.hasty = (self.runs, self.hasty), 2, False
        found = self.test_file(level, disabled)
        self.runs, self.hasty = before
        return not found.faulty

    @contextmanager
    def _on_file(self) -> Iterator[None]:
        before, self.on_file = self.on_file, True
        try:
            yield
        finally:
            self.on_file = before

    def judge(self, level: str, baseline: Values, attempt: Attempt) -> LevelResult:
        if attempt.failure:
            return LevelResult(level, "fails", failure=self._worded(attempt.failure))
        found: dict[str, ComparisonRow] = {}
        for outputs in attempt.runs:
            for name, want in baseline.items():
                if name not in self.unstable and (name not in found or found[name].same):
                    found[name] = self.compare(name, want, outputs.get(name))
        verdict: Verdict = "same" if len(found) == len(baseline) else "nondeterministic"
        return LevelResult(
            level, verdict if all(c.same for c in found.values()) else "differs", found
        )

    def compare(self, name: str, want: Any, got: Any) -> ComparisonRow:
        return compare(want, got, self.tolerance, self.precision(name)).row()

    def precision(self, name: str) -> str | None:
        return self._precision.get(self.file_name(name))

    def file_name(self, tensor: str) -> str:
        """The file's name for a tensor that ORT computes in float32 or keeps on a device."""
        known = self.runner.model.graph.tensors
        bare = tensor.removesuffix(f"_{self.runner.provider.name}").removeprefix(_UPCAST)
        return bare if tensor not in known and bare in known else tensor

    def run_part(
        self,
        model: onnx.ModelProto,
        values: Mapping[str, Any],
        level: str = "disable",
        disabled: Iterable[str] = (),
        runs: int = 1,
    ) -> Attempt:
        """Run a model made from this one, on ``values`` and the model's own inputs."""
        path = write_atomically(self.runner.folder / "part.onnx", model.SerializeToString())
        spec = self.spec(level, disabled, path=str(path), data_folder=str(self.data_folder))
        known = {**self.feed.values, **values}
        feed = {value.name: known[value.name] for value in model.graph.input if value.name in known}
        return self.trials.attempt(
            spec, feed, runs, self.limit_s(self.hasty and level != "disable")
        )

    def read(self, body: Body, tensors: Iterable[str]) -> Values:
        """Values from inside a model, which runs as it stands: at ``disable``."""
        names = dict.fromkeys(tensors)
        return self.evaluate(body.cut(body.cone(names), names), {}) if names else {}

    def evaluate(self, model: onnx.ModelProto, values: Mapping[str, Any]) -> Values:
        attempt = self.run_part(model, values)
        if attempt.failure:
            raise NotObservableError(self._worded(attempt.failure).message)
        return attempt.runs[0]

    def _worded(self, failure: Failure) -> Failure:
        message = self.runner.describe(WorkerError(failure.message))
        return msgspec.structs.replace(failure, message=message)

    def _whole(
        self, level: str, disabled: tuple[str, ...], runs: int, limit_s: float | None
    ) -> Attempt:
        spec, copy = self.spec(level, disabled), self.runner.model
        if self.on_file and self._file:
            spec = replace(spec, path=str(self._file), data_folder=None)
        attempt = self.trials.attempt(spec, self.feed.values, runs, limit_s)
        if attempt.failure and "external tensors" in attempt.failure.message:
            with suppress(WorkerError):  # The runner then puts the weights back in its copy.
                self.runner.optimize(level, disabled)
            if self.runner.model is not copy:
                return self._whole(level, disabled, runs, limit_s)
        return attempt

    def _baseline(self, runs: int) -> Attempt:
        attempt = self._whole("disable", (), runs, None)
        if attempt.failure is None:
            return attempt
        error = WorkerError(attempt.failure.message, attempt.failure.kind)
        if attempt.failure.stage == "run":
            raise does_not_run(self.runner, self.feed, error)
        raise self.runner.cannot_load(error)

    def _against_itself(self, second: Values) -> LevelResult:
        """A second run and a second session. Two draws may agree, so random models get more."""
        random = random_tensors(self.runner.model.graph)
        draws = 1
        if random and all(
            self.compare(n, v, second[n]).identical for n, v in self.baseline.items()
        ):
            draws = max(2, min(_DRAWS, int(_DRAWS_S / max(self.seconds, 1e-3))))
        found: dict[str, ComparisonRow] = {}
        for outputs in (second, *self._baseline(draws).runs):
            for name in self.baseline.keys() - self.unstable:
                found[name] = now = self.compare(name, self.baseline[name], outputs[name])
                if not now.same or (name in random and not now.identical):
                    self.unstable.add(name)
        if self.unstable:
            self.unstable |= random
        ordered = {name: found[name] for name in self.baseline}
        return LevelResult("disable", "nondeterministic" if self.unstable else "same", ordered)
