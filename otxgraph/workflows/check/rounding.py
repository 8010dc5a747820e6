"""Telling a small difference that is only amplified rounding from a fault.

A vocoder amplifies rounding a thousandfold, and what is left when two tensors cancel is nothing
else. Neither is within a tolerance that follows the output's own scale.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from otxgraph.analysis.check.rows import CheckResult, LevelResult
from otxgraph.analysis.outputs import DEFAULT
from otxgraph.common.errors import WorkerError
from otxgraph.workflows.check.model_under_test import ModelUnderTest

# Of the default rtol. In float32 that is the last five bits, as after many fused kernels.
_NUDGE = 1 / 250
_AS_MUCH = 0.5  # Two draws of the same noise differ by such a factor.


def lenient_levels(model: ModelUnderTest, result: CheckResult) -> list[LevelResult] | None:
    """The levels under the tolerance for rounding, if all pass that."""
    strict = model.tolerance
    if not strict.has_defaults or any(level.failure for level in result.levels):
        return None
    model.judge_by(replace(strict, lenient=True))
    levels: dict[str, LevelResult] = {}
    for faulty in (level for level in result.levels if level.faulty):
        levels[faulty.level] = model.test(faulty.level)
        if levels[faulty.level].faulty:
            break
    model.judge_by(strict)
    found = [levels.get(level.level, level) for level in result.levels]
    return None if any(level.faulty for level in found) else found


def baseline_moves_as_much(model: ModelUnderTest, result: CheckResult) -> bool:
    """Whether each wrong output changes as much at ``disable`` when the inputs' last bits do."""
    random = np.random.default_rng(0)
    values = {name: _nudged(value, random) for name, value in model.feed.values.items()}
    if all(values[name] is value for name, value in model.feed.values.items()):
        return False
    try:
        moved = model.baseline_on(replace(model.feed, values=values))
    except WorkerError:
        return False
    for level in result.levels:
        for name in (name for name, found in level.outputs.items() if not found.same):
            noise = model.comparer.compare(name, model.baseline.outputs[name], moved[name])
            if (noise.max_abs or 0) < _AS_MUCH * (level.outputs[name].max_abs or 0):
                return False
    return True


def _nudged(value: Any, random: np.random.Generator) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    # A whole number may be a count or an index, which the model would truncate.
    signs = np.where(value == np.round(value), 0, random.choice([-1, 1], value.shape))
    step = max(_NUDGE * DEFAULT.limits(value)[0], float(np.finfo(value.dtype).eps))
    with np.errstate(all="ignore"):
        return np.asarray(value * (1 + signs * step), value.dtype)
