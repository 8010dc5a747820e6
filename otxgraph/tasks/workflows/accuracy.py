# TRANSITIONAL
# mypy: ignore-errors
from typing import Any

from otxgraph.analysis.outputs import DEFAULT
from otxgraph.common.progress import silent
from otxgraph.runtime.providers import Purpose
from otxgraph.tasks.dataset import dataset_of


def score_levels(
    model: Any, runner: Any, levels: Any = (), progress: Any = silent, tolerance: Any = None
) -> Any:
    found, purpose = dataset_of(model), Purpose.COMPARING if tolerance else Purpose.NEW_INPUTS
    return found and found.score(runner, levels, progress, purpose, tolerance or DEFAULT)
