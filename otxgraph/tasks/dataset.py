"""A Model as the dataset that the workflows take."""

from collections.abc import Mapping, Sequence
from typing import Any

from otxgraph.analysis.outputs import Tolerance
from otxgraph.capture.records import Level
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks.workflows.accuracy import score_levels
from otxgraph.tasks.workflows.task import Task, require_dataset, task_inputs, task_options


class TaskDataset:  # TRANSITIONAL bodies
    def __init__(self, task: Task) -> None:
        require_dataset(task)
        self._task = task

    def options(self, given: RunOptions) -> RunOptions:
        return task_options(self._task, given)

    def sample(self, runner: ModelRunner, index: int) -> Mapping[str, Any]:
        found = task_inputs(self._task, runner, None, DatasetScores("", 0, [], worst_sample=index))
        assert isinstance(found, Mapping)
        return found

    def score(
        self,
        runner: ModelRunner,
        levels: Sequence[Level],
        progress: Progress,
        purpose: Purpose,
        tolerance: Tolerance,
    ) -> DatasetScores:
        found = score_levels(self._task, runner, levels, progress, tolerance)
        assert found
        return found


def dataset_of(model: StrPath) -> TaskDataset | None:
    """None for a model that is only a file."""
    return TaskDataset(model) if isinstance(model, Task) else None
