"""``diff``: ORT's graph at every level, and the rewrites between them."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from otxgraph.analysis.diff.ablation import climb
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.results.diff import Diff
from otxgraph.capture.records import Failure, Level, distinct
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import StrPath
from otxgraph.model.graph import Graph, collector_paused
from otxgraph.model.optimizers import OptimizerLog
from otxgraph.model.pairs import load_pair
from otxgraph.model.prepare import write_with_own_names
from otxgraph.runtime.runner import ModelRunner, Progress, describe_machine, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.diff.float16 import CONVERTED_BYTES, Sparing


def diff(
    model: StrPath,
    other: StrPath | None = None,
    *,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    progress: Progress = silent,
) -> Diff:
    """Find what ORT rewrites at each level, and with which optimizers. Nothing is run.

    Given ``other``, compare the two files as they are instead, without ORT. The remaining
    arguments are those of :func:`otxgraph.explain`.

    Raises:
        OtxgraphError: The model or an argument is unusable.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, None, python, timeout, custom_ops
    )
    progress("Reading the model", 0)
    if other is not None:
        return _diff_files(model, other)
    with open_runner(model, options) as runner:
        levels, failure = record_levels(runner, progress, Sparing(runner).optimize)
        return Diff(
            runner.model.label,
            len(runner.model.graph.nodes),
            runner.environment(),
            failure,
            runner.warnings,
            levels,
            _file_graph=runner.model.graph,
            _aliases=_names_in_profiles(runner, levels),
        )


@collector_paused()
def _diff_files(model: StrPath, other: StrPath) -> Diff:
    warnings: list[str] = []
    before, after = load_pair(model, other, warnings)
    levels = [Level("before", before), Level("after", after)]
    first, second = os.fspath(model), os.fspath(other)
    found = Diff(first, len(before.nodes), describe_machine(), None, warnings, levels, other=second)
    (step,) = found._steps
    doubtful = sum(len(r.before) + len(r.after) for r in step.rewrites if not r.certain)
    if doubtful * 2 > len(before.nodes) + len(after.nodes):
        warnings.append(
            f"Most nodes could be matched only by likeness, or not at all. Check that {second} "
            f"was made from {first}."
        )
    return found


def _names_in_profiles(runner: ModelRunner, levels: list[Level]) -> dict[str, str]:
    """The last graph's nodes by the names that ORT gives them in the user's own sessions.

    ORT numbers a name that is already taken, so naming the file's nodes shifts the numbers.
    """
    level, graph = distinct(levels)[-1]
    model = runner.model
    if all(node.original_name is None for node in model.graph.nodes):
        return {}
    if not any("_token_" in name for name in graph.by_name):
        return {}
    if level.name == "all" and model.weight_bytes > CONVERTED_BYTES:
        return {}  # It would convert every float16 weight.
    path = runner.folder / "own-names.onnx"
    write_with_own_names(model, path)
    try:
        own, _ = runner.optimize(level.name, path=str(path))
    except WorkerError:
        return {}  # ORT refuses a name used twice, so there are no such sessions.
    kept = match(graph, own).kept
    return {name: ours for name, ours in kept.items() if own.by_name[name].original_name is None}


def record_levels(
    runner: ModelRunner,
    progress: Progress,
    optimize: Callable[..., tuple[Graph, OptimizerLog]] | None = None,
) -> tuple[list[Level], Failure | None]:
    """Every level up to the first at which ORT cannot create a session.

    Args:
        optimize: Used in place of the runner's own.
    """
    optimize = optimize or runner.optimize
    names = runner.worker.description["levels"]
    progress("Optimizing at disable", 0)
    try:
        graph, log = optimize("disable")
    except WorkerError as error:
        raise runner.cannot_load(error) from error
    levels = [Level("disable", graph)]
    for done, name in enumerate(names[1:], 1):
        progress(f"Optimizing at {name}", done / len(names))
        try:
            optimized, optimized_log = optimize(name)
        except WorkerError as error:
            return levels, Failure(name, "create", error.kind, runner.describe(error))
        matching = match(graph, optimized)
        if matching.identical:
            levels.append(Level(name))
        else:
            levels.append(climb(name, matching, optimized_log, log, partial(optimize, name)))
            graph = optimized
        if not levels[-1].verified:
            runner.warnings.append(
                f"Switching optimizers on one by one did not reproduce level {name}, so the "
                "optimizers named for its rewrites may be incomplete."
            )
        log = optimized_log
    return levels, None
