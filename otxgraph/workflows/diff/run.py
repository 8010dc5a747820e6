"""``diff``: ORT's graph at every level, and the rewrites between them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from otxgraph.analysis.diff.ablation import Ablation
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.matching import match
from otxgraph.capture.records import Environment, Failure, Level, distinct
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.model.graph import Graph, collector_paused
from otxgraph.model.networks import ModelOrNetwork, labelled_pair
from otxgraph.model.optimizers import OptimizerLog
from otxgraph.model.prepare import write_with_own_names
from otxgraph.runtime.machine import describe_machine
from otxgraph.runtime.runner import ModelRunner, open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.diff.float16 import CONVERTED_BYTES, Sparing


@dataclass(frozen=True)
class DiffRun:
    """The graphs that ``diff`` recorded. ``aliases`` are from :func:`_names_in_profiles`."""

    model: str
    file_nodes: int
    environment: Environment
    failure: Failure | None
    warnings: list[str]
    history: History
    other: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)

    @property
    def is_certain(self) -> bool:
        """False if some nodes could be matched only by likeness, or not at all."""
        return all(rewrite.certain for step in self.history.steps for rewrite in step.rewrites)

    @property
    def is_settled_by_names(self) -> bool:
        """Whether two files are alike, or their names show what became of what."""
        (step,) = self.history.steps
        return self.is_certain and (step.matching.paired is None or not step.rewrites)


def diff_levels(model: StrPath, options: RunOptions, progress: Progress = silent) -> DiffRun:
    """Have ORT optimize a model at every level."""
    with open_runner(model, options) as runner:
        levels, failure = record_levels(runner, progress, Sparing(runner).optimize)
        aliases = _names_in_profiles(runner, levels)
        about = runner.model.label, len(runner.model.graph.nodes), runner.environment(), failure
        return DiffRun(*about, runner.warnings, History(levels, runner.model.graph), None, aliases)


@collector_paused()
def diff_files(model: ModelOrNetwork, other: ModelOrNetwork) -> DiffRun:
    """Read two files as the levels ``before`` and ``after``."""
    warnings: list[str] = []
    first, before, second, after = labelled_pair(model, other, warnings)
    history = History([Level("before", before), Level("after", after)], two_files=True)
    uncertain = sum(len(r.before + r.after) for r in history.steps[0].rewrites if not r.certain)
    if uncertain * 2 > len(before.nodes) + len(after.nodes):
        warnings.append(
            f"Most nodes could be matched only by likeness, or not at all. Check that {second} "
            f"was made from {first}."
        )
    return DiffRun(first, len(before.nodes), describe_machine(), None, warnings, history, second)


def _names_in_profiles(runner: ModelRunner, levels: list[Level]) -> dict[str, str]:
    """The last graph's nodes by the names that ORT gives them in the user's own sessions.

    ORT numbers a name that is already taken, so naming the file's nodes shifts the numbers.
    """
    level, graph = distinct(levels)[-1]
    model = runner.model
    if model.ort_file or all(node.original_name is None for node in model.graph.nodes):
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
    previous: tuple[Graph, OptimizerLog] | None = None

    def record(name: str) -> Level:
        nonlocal previous
        progress(f"Optimizing at {name}", runner.levels.index(name) / len(runner.levels))
        graph, log = optimize(name)
        if previous is None:
            level = Level(name, graph)
        elif (matching := match(previous[0], graph)).identical:
            level, graph = Level(name), previous[0]
        else:
            level = Ablation(name, matching, log, previous[1], partial(optimize, name)).run()
        previous = graph, log
        if not level.verified:
            runner.warnings.append(
                f"Switching optimizers on one by one did not reproduce level {name}, so the "
                "optimizers named for its rewrites may be incomplete."
            )
        return level

    with ThreadPoolExecutor() as meanwhile:
        meanwhile.submit(_import_networkx)
        levels, failure = runner.working_levels(record)
    return list(levels.values()), failure


def _import_networkx() -> None:
    """Import it while ORT works, as that would otherwise take a tenth of a small model's diff."""
    import networkx  # noqa: F401
