# TRANSITIONAL
from typing import Any

from otxgraph.tasks.dataset import dataset_of


def task_options(model: Any, options: Any) -> Any:
    return found.options(options) if (found := dataset_of(model)) else options


def task_inputs(model: Any, runner: Any, given: Any, scores: Any = None) -> Any:
    if given is None and (found := dataset_of(model)):
        return found.sample(runner, (scores and scores.worst_sample) or 0)
    return given
