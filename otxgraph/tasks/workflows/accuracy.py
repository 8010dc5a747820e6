"""A Model's dataset at every level: accuracy, agreement, latency and memory."""

import math
import numbers
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from statistics import median
from typing import Any

import msgspec
import numpy as np

from otxgraph.analysis.outputs import DEFAULT, Tolerance, compare, precisions
from otxgraph.capture.records import Level
from otxgraph.capture.scores import DatasetScores, LevelScore
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.runtime import machine
from otxgraph.runtime.benchmark import gpu_of, sharing
from otxgraph.runtime.gpu.nvml import Gpu
from otxgraph.runtime.runner import ModelRunner, Progress, silent
from otxgraph.tasks.workflows import task as tasks
from otxgraph.tasks.workflows.task import Task
from otxgraph.tasks.workflows.workers import Lane

_SHOWN_SCORES = 3
# A session holds its weights up to twice, and a process has ORT and perhaps a CUDA context.
_WEIGHT_COPIES = 2.5
_PROCESS_BYTES = 1 << 30


def score_levels(
    model: StrPath,
    runner: ModelRunner,
    levels: Sequence[Level] = (),
    progress: Progress = silent,
    tolerance: Tolerance = DEFAULT,
) -> DatasetScores | None:
    """Run a Model's dataset at every level. Returns None for a model that is only a file.

    Each level has a process of its own, so that its memory can be told apart and its crash is a
    finding. Where they fit in memory together they take turns on each sample, so that drift
    reaches all alike and each sample is prepared once.

    Args:
        levels: Where they are known, a level with the graph of the one before is not run again.
        tolerance: Within which raw outputs do not count as differing.

    Raises:
        OtxgraphError: The dataset does not run at ``disable``.
    """
    if not isinstance(model, Task):
        return None
    tasks.require_dataset(model)
    names: list[str] = runner.worker.description["levels"]
    repeats = {level.name for level in levels if level.graph is None}
    with gpu_of(runner) as card:
        runner.warnings += sharing(card)
        lanes = [Lane(name, runner, card) for name in names if name not in repeats]
        together = _fit_together(runner, card, len(lanes))
        groups = [lanes] if together else [[lane] for lane in lanes]
        for done, group in enumerate(groups):

            def report(stage: str, part: float, done: int = done) -> None:
                progress(stage, (done + part) / len(groups))

            _stream(model, runner, group, lanes[0], together, tolerance, report)
    progress("Scoring", 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        rows = {lane.level: _row(model, lane, lanes[0]) for lane in lanes}
    notes = [tasks.unreadable_warning(model), *(str(each.message) for each in caught)]
    runner.warnings.extend(dict.fromkeys(filter(None, notes)))
    for previous, name in pairwise(names):
        if name in repeats:
            twin = rows[previous].same_as or previous
            rows[name] = msgspec.structs.replace(rows[previous], level=name, same_as=twin)
    worst = max((lane.worst for lane in lanes if lane.worst), key=lambda w: w.rank, default=None)
    baseline = rows[names[0]]
    return DatasetScores(
        task=type(model).__name__,
        samples=len(lanes[0].outputs),
        levels=[rows[name] for name in names],
        unreadable=tasks.unreadable_files(model),
        columns=_columns(model, baseline.scores),
        agreement_name=_headline(baseline.comparison, "agreement_ratio"),
        interleaved=together,
        worst_sample=worst.position if worst else None,
        worst_name=worst.file if worst else None,
    )


def _fit_together(runner: ModelRunner, card: Gpu | None, sessions: int) -> bool:
    needed = sessions * (_WEIGHT_COPIES * runner.model.weight_bytes + _PROCESS_BYTES / 4)
    free = card.free_bytes() if card else None
    on_card = free is None or needed + sessions * _PROCESS_BYTES < free
    return on_card and needed < machine.available_bytes()


def _stream(
    task: Task,
    runner: ModelRunner,
    group: list[Lane],
    baseline: Lane,
    together: bool,
    tolerance: Tolerance,
    progress: Progress,
) -> None:
    """One pass over the dataset for the levels in ``group``."""
    label, order = runner.model.label, random.Random(0)
    # A later pass compares with the baseline's raw results, which must then be kept whole.
    condense = task._condenser() if together else None
    with ExitStack() as stack:
        for lane in group:
            progress(f"Loading at {lane.level}", 0)
            stack.enter_context(lane)
            if baseline.session is None:
                assert baseline.error
                raise runner.cannot_load(baseline.error) from baseline.error
        assert baseline.session
        computed_in = precisions(runner.model.graph)
        types = [computed_in.get(port.name) for port in baseline.session.get_outputs()]
        total = tasks.expected_samples(task)
        for index, (data, feed) in enumerate(tasks.feeds(task, baseline.session)):
            running = [lane for lane in group if not lane.failure]
            if not running:
                return
            sent = tasks.sendable(feed)
            for lane in order.sample(running, len(running)):
                lane.run(index, data, sent)
            if baseline.failure:
                raise OtxgraphError(
                    f"{label}: {baseline.failure}. That is with optimization off, so check that "
                    f"{type(task).__name__} fits this model."
                ) from baseline.error
            if index >= len(baseline.outputs):
                break
            running = [lane for lane in running if not lane.failure]
            for lane in running:
                if lane is not baseline:
                    pairs = zip(baseline.outputs[index], lane.outputs[index], types, strict=True)
                    lane.judge(index, data, (compare(a, b, tolerance, t) for a, b, t in pairs))
            if condense:
                for lane in running:
                    lane.outputs[index] = condense(data, lane.outputs[index])
            progress("Running the dataset", min((index + 1) / total, 1) if total else 0)
    for lane in group:
        if not lane.failure and len(lane.outputs) != len(baseline.outputs):
            raise OtxgraphError(
                f"{type(task).__name__}'s dataset gave other samples when it was read again. "
                "Make it give the same ones, in the same order, every time."
            )


def _row(task: Task, lane: Lane, baseline: Lane) -> LevelScore:
    if lane.failure:
        return LevelScore(lane.level, failure=lane.failure)
    try:
        scores = _numbers(task, task.score_output, lane.outputs)
        comparison = _numbers(task, task.compare_outputs, baseline.outputs, lane.outputs)
    except Exception as error:
        if lane is baseline:
            raise
        # The same code took the baseline's outputs, so these are what is wrong.
        failure = f"gives outputs that cannot be scored ({type(error).__name__}: {error})"
        return LevelScore(lane.level, differing=lane.differing, failure=failure)
    return LevelScore(
        lane.level,
        accuracy=scores.get(_headline(scores, "accuracy") or ""),
        agreement=comparison.get(_headline(comparison, "agreement_ratio") or ""),
        scores=scores,
        comparison=comparison,
        differing=lane.differing,
        latency_us=median(lane.times_us),
        host_bytes=lane.host_bytes,
        device_bytes=lane.device_bytes,
    )


def _numbers(
    task: Task, method: Callable[..., Mapping[str, Any]], *outputs: list[Any]
) -> dict[str, int | float | None]:
    """The entries of a method's result that are single numbers. It may be left undefined."""
    try:
        result = method(*map(list, outputs))
    except NotImplementedError:
        return {}
    if not isinstance(result, Mapping):
        raise OtxgraphError(
            f"{type(task).__name__}.{method.__name__} returned a {type(result).__name__}. "
            "Return a dict of numbers by name."
        )
    found: dict[str, int | float | None] = {}
    for key, value in result.items():
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, numbers.Integral):
            found[str(key)] = int(value)
        elif value is None or isinstance(value, numbers.Real):
            found[str(key)] = float(value) if value is not None and math.isfinite(value) else None
    return found


def _headline(found: Mapping[str, Any], usual: str) -> str | None:
    return usual if usual in found else next(iter(found), None)


def _columns(task: Task, scores: Mapping[str, int | float | None]) -> list[str]:
    """The headline, then the other scores that are not counts."""
    first = task._accuracy_name if task._accuracy_name in scores else _headline(scores, "accuracy")
    rest = [k for k, v in scores.items() if isinstance(v, float) and k not in (first, "accuracy")]
    return [first, *rest][:_SHOWN_SCORES] if first else []
