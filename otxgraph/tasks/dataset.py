"""A Model's dataset as the workflows take it: one sample, and its scores at every level."""

import copy
import dataclasses
import math
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from statistics import median
from typing import Any

import msgspec
import numpy as np

from otxgraph.analysis.outputs import Tolerance, compare, precisions
from otxgraph.capture.records import Level
from otxgraph.capture.scores import DatasetScores, LevelScore
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.progress import Progress, within
from otxgraph.runtime.client import Worker
from otxgraph.runtime.providers import TENSORRT, Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks import samples
from otxgraph.tasks.dataset_run import DatasetRun, cuda_graph_warnings, run_dataset
from otxgraph.tasks.samples import Ports, Task

_TF32_DIFFERS = (
    "The dataset ran with TF32 on, as the model was timed, and that alone can make samples differ. "
    "`otxgraph check` compares them with it off."
)
_SHOWN_SCORES = 3


class TaskDataset:
    """Implements :class:`otxgraph.workflows.job.Dataset`."""

    def __init__(self, task: Task) -> None:
        samples.require_dataset(task)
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
        feed = samples.sendable(next(samples.read_samples(self._task, ports, index)).feed)
        return copy.deepcopy(feed)  # The task may fill the same arrays again.

    def score(
        self,
        runner: ModelRunner,
        levels: Sequence[Level],
        progress: Progress,
        purpose: Purpose,
        tolerance: Tolerance,
    ) -> DatasetScores:
        """Run a Model's dataset at every level.

        Each level has a process of its own, so that its memory can be told apart and its crash is a
        finding. Where they fit in memory together they take turns on each sample, so that drift
        reaches all alike and each sample is prepared once.

        Args:
            levels: Where they are known, a level with the graph of the one before is not run again.
            tolerance: Within which raw outputs do not count as differing.

        Raises:
            OtxgraphError: The dataset does not run at ``disable``.
        """
        task = self._task
        repeats = {level.name for level in levels if level.graph is None}
        runner.warn_if_gpu_is_shared()
        specs = [runner.spec(name, purpose) for name in runner.levels if name not in repeats]
        runs = [
            DatasetRun(Worker(runner.options, runner.folder), spec, runner.describe, runner.gpu)
            for spec in specs
        ]
        baseline = runs[0]
        interleaved = runner.fits(len(runs) * runner.model.weight_bytes, len(runs))
        groups = [runs] if interleaved else [[run] for run in runs]
        for done, group in enumerate(groups):
            part = within(progress, done / len(groups), (done + 1) / len(groups))
            _run_group(task, runner, group, baseline, interleaved, tolerance, part)
        progress("Scoring", 1)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            rows = {run.level: _row(task, run, baseline) for run in runs}
        notes = [*samples.unreadable_warnings(task), *(str(each.message) for each in caught)]
        runner.warnings.extend(dict.fromkeys(notes))
        for previous, name in pairwise(runner.levels):
            if name in repeats:
                twin = rows[previous].same_as or previous
                rows[name] = msgspec.structs.replace(rows[previous], level=name, same_as=twin)
        if purpose is not Purpose.COMPARING:
            runner.warnings += cuda_graph_warnings(runner.provider)
            with_tf32 = runner.environment(purpose).provider_options.get("use_tf32") == "1"
            if with_tf32 and any(row.differing for row in rows.values()):
                runner.warnings.append(_TF32_DIFFERS)
        wrong = (sample for run in runs for sample in run.wrong)
        worst = max(wrong, key=lambda each: (each.failed, each.error, -each.position), default=None)
        return DatasetScores(
            task=type(task).__name__,
            samples=len(baseline.outputs),
            levels=[rows[name] for name in runner.levels],
            unreadable=samples.unreadable_files(task),
            columns=_columns(task, rows[baseline.level].scores),
            agreement_name=_headline(rows[baseline.level].comparison, "agreement_ratio"),
            interleaved=interleaved,
            worst_sample=worst.position if worst else None,
            worst_name=worst.file if worst else None,
        )

    def _ports(self, runner: ModelRunner) -> Ports:
        """As ORT has them, with the shapes that it infers."""
        if runner.provider.name == TENSORRT:  # A session would build engines.
            return self._task._ports
        try:
            with runner.open(runner.spec("disable")) as session:
                return Ports.of(session)
        except WorkerError as error:
            raise runner.baseline_error(error) from error


def _run_group(
    task: Task,
    runner: ModelRunner,
    group: list[DatasetRun],
    baseline: DatasetRun,
    interleaved: bool,
    tolerance: Tolerance,
    progress: Progress,
) -> None:
    """One pass over the dataset for some levels, each of which is held against the baseline."""
    # A later pass compares with the baseline's raw results, which must then be kept whole.
    condense = task._condenser() if interleaved else None
    with ExitStack() as stack:
        for run in group:
            progress(f"Loading at {run.level}", 0)
            stack.enter_context(run)
            if baseline.session is None and baseline.error:
                raise runner.baseline_error(baseline.error) from baseline.error
        assert baseline.session
        computed_in = precisions(runner.model.graph)
        types = [computed_in.get(port.name) for port in baseline.session.get_outputs()]
        total = samples.expected_samples(task)
        for sample, ran in run_dataset(task, baseline.session, group):
            index = sample.position
            if index >= len(baseline.outputs):
                break
            expected = baseline.outputs[index]
            for run in ran:
                if run is not baseline:
                    pairs = zip(expected, run.outputs[index], types, strict=True)
                    run.judge(sample, [compare(a, b, tolerance, kind) for a, b, kind in pairs])
                if condense:
                    run.outputs[index] = condense(sample.data, run.outputs[index])
            progress("Running the dataset", min((index + 1) / total, 1) if total else 0)
    if any(not run.failure and len(run.outputs) != len(baseline.outputs) for run in group):
        raise OtxgraphError(
            f"{type(task).__name__}'s dataset gave other samples when it was read again. "
            "Make it give the same ones, in the same order, every time."
        )


def _row(task: Task, run: DatasetRun, baseline: DatasetRun) -> LevelScore:
    if run.failure:
        return LevelScore(run.level, failure=run.failure)
    try:
        scores = _numbers(task, task.score_output, run.outputs)
        comparison = _numbers(task, task.compare_outputs, baseline.outputs, run.outputs)
    except Exception as error:
        if run is baseline:
            raise
        # The same code took the baseline's outputs, so these are what is wrong.
        failure = f"gives outputs that cannot be scored ({type(error).__name__}: {error})"
        return LevelScore(run.level, differing=len(run.wrong), failure=failure)
    return LevelScore(
        run.level,
        accuracy=scores.get(_headline(scores, "accuracy") or ""),
        agreement=comparison.get(_headline(comparison, "agreement_ratio") or ""),
        scores=scores,
        comparison=comparison,
        differing=len(run.wrong),
        latency_us=median(run.times_us),
        host_bytes=run.host_bytes,
        device_bytes=run.device_bytes,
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
