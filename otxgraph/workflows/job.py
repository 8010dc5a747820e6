"""What a command that runs a model is asked for: the model, where it runs, and its inputs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from otxgraph.analysis.outputs import DEFAULT, Tolerance
from otxgraph.capture.records import Level
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import ModelRunner, open_runner
from otxgraph.runtime.specs import RunOptions


class Dataset(Protocol):
    """Real samples for a model, and a way to judge its answers."""

    def sample(self, runner: ModelRunner, index: int) -> Mapping[str, Any]:
        """One sample, as arrays by input name."""

    def score(
        self,
        runner: ModelRunner,
        levels: Sequence[Level],
        progress: Progress,
        purpose: Purpose,
        tolerance: Tolerance,
    ) -> DatasetScores:
        """Run every sample at every level, but for ``levels`` with the graph of the one before."""


@dataclass(frozen=True)
class Job:
    model: StrPath
    options: RunOptions
    inputs: InputOptions
    dataset: Dataset | None = None

    def open(self) -> AbstractContextManager[ModelRunner]:
        return open_runner(self.model, self.options)

    def input_options(self, runner: ModelRunner, sample: int = 0) -> InputOptions:
        """The inputs that were given, or else one sample of the dataset."""
        if self.dataset is None or self.inputs.given is not None:
            return self.inputs
        return replace(self.inputs, given=self.dataset.sample(runner, sample))

    def feed(self, runner: ModelRunner, sample: int = 0) -> Feed:
        """Those inputs, and generated ones for any that they lack."""
        return feed_for(runner, self.input_options(runner, sample))

    def score(
        self,
        runner: ModelRunner,
        progress: Progress,
        levels: Sequence[Level] = (),
        purpose: Purpose = Purpose.NEW_INPUTS,
        tolerance: Tolerance = DEFAULT,
    ) -> DatasetScores | None:
        """The dataset's scores, if there is one."""
        if self.dataset is None:
            return None
        return self.dataset.score(runner, levels, progress, purpose, tolerance)


@runtime_checkable
class _ModelWithData(Protocol):
    def _job(self, options: RunOptions, inputs: InputOptions) -> Job: ...


def job_for(model: AnyModel, options: RunOptions, inputs: InputOptions) -> Job:
    """An :class:`otxgraph.Model` brings its dataset, and its settings where none were given."""
    if isinstance(model, _ModelWithData):
        return model._job(options, inputs)
    return Job(as_source(model), options, inputs)
