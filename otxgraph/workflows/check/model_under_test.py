"""A model under ``check``: its inputs, its baseline, and the sessions that are held against it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import onnx

from otxgraph.analysis.check.parts import Comparer, NotObservableError, Part, PartRunner
from otxgraph.analysis.check.rows import Cure, LevelResult
from otxgraph.analysis.determinism import random_nodes, run_baseline
from otxgraph.analysis.outputs import Tolerance
from otxgraph.capture.records import Failure
from otxgraph.common.errors import WorkerError
from otxgraph.model.declared import StaleShape, without_declared
from otxgraph.model.protos import external_entries, external_tensors, set_external
from otxgraph.model.seeds import seeded
from otxgraph.model.weights import embed_weights
from otxgraph.report.reproducer import Settings
from otxgraph.runtime.causes import find_stale_shapes
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.inputs.wire import from_wire
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.trials import Trials, patience


class ModelUnderTest(PartRunner):
    """Runs a model and its parts against the baseline, which it records on construction.

    Attributes:
        runs: Runs per session. ORT plans memory anew for the second, so a fault may need two.
        on_file: Whether sessions load the user's file, and not the working copy, whose nodes
            have unique names and whose weights are external.
        seeded: Whether the working copy has seeds that the user's file lacks.
    """

    def __init__(
        self,
        runner: ModelRunner,
        feed: Feed,
        tolerance: Tolerance,
        fixed_timeout: bool,
        seeded: bool = False,
    ) -> None:
        self.runner, self.feed = runner, feed
        self.inputs = {name: from_wire(value) for name, value in feed.values.items()}
        self.weight_bytes = runner.model.weight_bytes
        self.trials = Trials(runner)
        self.runs = 2
        self.expects_hang = self.on_file = False
        self.seeded = seeded
        self._seed()
        self._file = None if self.seeded else runner.model.file
        self._fixed_timeout = fixed_timeout
        self._saved_weights: set[str] = set()
        graph = runner.model.graph
        try:
            self.baseline = run_baseline(graph, self._run_baseline, tolerance, second_session=True)
        except WorkerError as error:
            raise runner.baseline_error(error, feed) from error
        self.seconds = self.baseline.seconds
        self.judge_by(tolerance)

    def _seed(self) -> None:
        """Give the working copy's random ops seeds. It is the job's own, so it is overwritten."""
        copy = self.runner.model
        if not copy.ort_file and (random_nodes(copy.graph) or copy.graph.has_functions):
            before = self.working_copy()
            if (after := seeded(before)) != before:
                copy.path.write_bytes(after.SerializeToString())
            self.seeded |= after != before

    def _run_baseline(self, runs: int) -> list[Values]:
        run = partial(self._run_whole, Cure("disable", []), self.feed)
        if self.seeded or random_nodes(self.runner.model.graph):
            return [run(1, None)[0] for _ in range(runs)]  # Only first runs draw alike.
        return run(runs, None)

    def on(self, feed: Feed) -> "ModelUnderTest":
        """The same model with other inputs."""
        return ModelUnderTest(self.runner, feed, self.tolerance, self._fixed_timeout, self.seeded)

    def judge_by(self, tolerance: Tolerance) -> None:
        graph, provider = self.runner.model.graph, self.runner.provider.name
        self.tolerance = tolerance
        self.comparer = Comparer(graph, provider, tolerance, self.baseline.unstable, self.seeded)

    def working_copy(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self.runner.model.path.read_bytes())

    def limit_s(self, expects_hang: bool = False) -> float:
        timeout = self.runner.options.timeout
        if self._fixed_timeout and not expects_hang:
            return timeout
        return min(timeout, patience(self.seconds, expects_hang))

    def spec(self, level: str, disabled: Iterable[str] = ()) -> SessionSpec:
        return self.cure_spec(Cure(level, list(disabled)))

    def cure_spec(self, cure: Cure, purpose: Purpose = Purpose.COMPARING) -> SessionSpec:
        deployed = msgspec.structs.replace(self.runner.deployed, **cure.options)
        return self.runner.spec(
            cure.level,
            purpose,
            disabled=tuple(cure.disabled),
            config=cure.config,
            deployed=deployed,
        )

    def settings(self, cure: Cure) -> Settings:
        return msgspec.convert(self.cure_spec(cure), Settings, from_attributes=True)

    def test(self, level: str, disabled: Iterable[str] = ()) -> LevelResult:
        """Run the whole model, and compare it with the baseline."""
        return self.test_cure(Cure(level, list(disabled)))

    def test_cure(self, cure: Cure) -> LevelResult:
        run = partial(self._run_whole, cure, self.feed)
        return self._judge(cure.level, self.baseline.outputs, run)

    def test_on(self, feed: Feed) -> LevelResult:
        """The deployed level against the baseline, both on other inputs.

        Raises:
            WorkerError: The baseline does not run on them.
        """
        level, baseline = self.runner.levels[-1], self.baseline_on(feed)
        return self._judge(level, baseline, partial(self._run_whole, Cure(level, []), feed))

    def baseline_on(self, feed: Feed) -> Values:
        """The unoptimized outputs for other inputs. Raises WorkerError if it does not run."""
        return self._run_whole(Cure("disable", []), feed, 1, self.limit_s())[0]

    def test_file(self, cure: Cure) -> LevelResult:
        """:meth:`test_cure` on the user's own file, if ORT can load that and it needs no seeds."""
        before, self.on_file = self.on_file, True
        found = self.test_cure(cure)
        if self._file and found.failure and self.test("disable").failure:
            self._file = None
            found = self.test_cure(cure)
        self.on_file = before
        return found

    def confirm(self, cure: Cure) -> bool:
        """Whether these settings are right as a user would try them: on the file, afresh."""
        self.trials.restart()
        before = self.runs, self.expects_hang
        self.runs, self.expects_hang = 2, False
        found = self.test_file(cure)
        self.runs, self.expects_hang = before
        return not found.faulty

    def nodes_run(self, feed: Feed) -> set[str]:
        """The nodes that the baseline runs on some inputs; none if it fails."""
        try:
            with self.runner.time_limit(self.limit_s()):
                return {n.name for n in self.runner.profile(self.spec("disable"), feed, 1).nodes}
        except WorkerError:
            return set()

    def stale_shapes(self, level: str) -> list[StaleShape]:
        """The wrong shapes that the file declares, if the level is right without them."""
        whole = self.working_copy()
        with self.runner.time_limit(self.limit_s()):
            stale = find_stale_shapes(self.runner, self.spec("disable"), whole, self.feed)
        if not stale:
            return []
        repaired = without_declared(whole, {each.tensor for each in stale})
        run = partial(self._run_part, repaired, {}, self.spec(level))
        return [] if self._judge(level, self.baseline.outputs, run).faulty else stale

    def save(self, level: str, name: str) -> onnx.ModelProto:
        """ORT's graph at a level. It can be run until another is saved under the same name."""
        try:
            saved = self.runner.save(self.spec(level), self.runner.graph_path(name))
        except WorkerError as error:
            raise NotObservableError(f"ORT cannot save its graph at {level}: {error}") from error
        model = onnx.ModelProto.FromString(saved.path.read_bytes())
        saved.path.unlink()
        if saved.data_folder == saved.path.parent:
            # Each graph has its own data file. The location tells which a part was cut from.
            for tensor in external_tensors(model):
                entries = external_entries(tensor)
                entries["location"] = f"{name}/{entries['location']}"
                set_external(tensor, entries)
                self._saved_weights.add(entries["location"])
        return model

    def evaluate(self, part: onnx.ModelProto, values: Values) -> Values:
        try:
            return self._run_part(part, values, self.spec("disable"), 1, self.limit_s())[0]
        except WorkerError as error:
            raise NotObservableError(self.runner.describe(error)) from error

    def test_part(self, part: Part, disabled: Iterable[str]) -> LevelResult:
        spec = self.spec(part.fault.level, disabled)
        run = partial(self._run_part, part.model, part.inputs, spec)
        return self._judge(spec.level, part.baseline, run)

    def embed_weights(self, part: onnx.ModelProto) -> None:
        embed_weights(part, self._data_folder(part))

    def _data_folder(self, part: onnx.ModelProto) -> Path:
        locations = (external_entries(tensor)["location"] for tensor in external_tensors(part))
        if not self._saved_weights.isdisjoint(locations):
            return self.runner.folder
        return self.runner.model.data_folder or self.runner.model.path.parent

    def _run_part(
        self, part: onnx.ModelProto, values: Values, spec: SessionSpec, runs: int, limit_s: float
    ) -> list[Values]:
        path = self.runner.folder / "part.onnx"
        path.write_bytes(part.SerializeToString())
        spec = replace(spec, path=str(path), data_folder=str(self._data_folder(part)))
        known = self.feed.values | values
        feed = {value.name: known[value.name] for value in part.graph.input if value.name in known}
        return self.trials.run(spec, feed, runs, limit_s)

    def _run_whole(self, cure: Cure, feed: Feed, runs: int, limit_s: float | None) -> list[Values]:
        spec, copy = self.cure_spec(cure), self.runner.model
        if self.on_file and self._file:
            spec = replace(spec, path=str(self._file), data_folder=None)
        try:
            return self.trials.run(spec, feed.values, runs, limit_s)
        except WorkerError as error:
            if "external tensors" in str(error):
                with suppress(WorkerError):  # The runner then puts the weights back in its copy.
                    self.runner.optimize(cure.level, spec.disabled)
            if self.runner.model is copy:
                raise
        self._seed()
        return self._run_whole(cure, feed, runs, limit_s)

    def _judge(
        self, level: str, baseline: Values, run: Callable[[int, float], list[Values]]
    ) -> LevelResult:
        try:
            outputs = run(self.runs, self.limit_s(self.expects_hang))
        except WorkerError as error:
            failure = Failure(level, error.stage, error.kind, self.runner.describe(error))
            return LevelResult(level, "fails", failure=failure)
        return self.comparer.judge(level, baseline, outputs)
