"""A Model as the dataset that the workflows take."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from otxgraph.analysis.outputs import Tolerance
from otxgraph.capture.records import Level
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress
from otxgraph.runtime.providers import TENSORRT, Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks.dataset_run import cuda_graph_warnings
from otxgraph.tasks.samples import Ports, Task, read_samples, require_dataset, sendable
from otxgraph.tasks.scoring import score_levels

_TF32_DIFFERS = (
    "The dataset ran with TF32 on, as the model was timed, and that alone can make samples differ. "
    "`otxgraph check` compares them with it off."
)


class TaskDataset:
    """Implements :class:`otxgraph.workflows.job.Dataset`."""

    def __init__(self, task: Task) -> None:
        require_dataset(task)
        self._task = task

    def options(self, given: RunOptions) -> RunOptions:
        """``given``, with the Model's own settings in place of those left at their defaults."""
        own, default = self._task._run_options, RunOptions()
        changed = {
            field.name: value
            for field in dataclasses.fields(given)
            if (value := getattr(given, field.name)) and value != getattr(default, field.name)
        }
        if changed.get("provider", own.provider) != own.provider:
            changed.setdefault("provider_options", {})
        return dataclasses.replace(own, **changed)

    def sample(self, runner: ModelRunner, index: int) -> Mapping[str, Any]:
        ports = self._ports(runner)
        feed = sendable(next(read_samples(self._task, ports, index)).feed)
        # One inference is given one element of a sequence.
        sequences = {port.name for port in ports.inputs if port.type.startswith("seq(")}
        return {name: np.array(v[0] if name in sequences else v) for name, v in feed.items()}

    def score(
        self,
        runner: ModelRunner,
        levels: Sequence[Level],
        progress: Progress,
        purpose: Purpose,
        tolerance: Tolerance,
    ) -> DatasetScores:
        scores = score_levels(self._task, runner, levels, progress, purpose, tolerance)
        if purpose is not Purpose.COMPARING:
            runner.warnings += cuda_graph_warnings(runner.provider)
            with_tf32 = runner.environment(purpose).provider_options.get("use_tf32") == "1"
            if with_tf32 and any(row.differing for row in scores.levels):
                runner.warnings.append(_TF32_DIFFERS)
        return scores

    def _ports(self, runner: ModelRunner) -> Ports:
        """As ORT has them, with the shapes that it infers."""
        if runner.provider.name == TENSORRT:  # A session would build engines.
            return self._task._ports
        try:
            with runner.open(runner.spec("disable")) as session:
                return Ports(session.get_inputs(), session.get_outputs())
        except WorkerError as error:
            raise runner.baseline_error(error) from error


def dataset_of(model: StrPath) -> TaskDataset | None:
    """None for a model that is only a file."""
    return TaskDataset(model) if isinstance(model, Task) else None
