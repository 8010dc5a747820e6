"""``bench``: latency, throughput, load time and memory at each level."""

import random
from dataclasses import replace

from otxgraph.analysis.bench import (
    BenchedLevel,
    BenchResult,
    Load,
    OptimizerCost,
    bench_row,
    optimizer_costs,
)
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow, figures
from otxgraph.capture.records import Failure
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import make_directory
from otxgraph.common.progress import Progress, within
from otxgraph.model.graph import Graph
from otxgraph.model.optimizers import OptimizerLog
from otxgraph.model.prepare import prepare_inline
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.probe import probe_feed
from otxgraph.runtime.providers import TENSORRT
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session_log import optimizer_times
from otxgraph.runtime.specs import SessionSpec
from otxgraph.workflows.job import Job
from otxgraph.workflows.timing.latencies import measure_latencies

_LOADS = 3


def run_bench(job: Job, budget: float, progress: Progress) -> BenchResult:
    check_budget(budget)
    progress("Reading the model", 0)
    with job.open() as runner:
        feed = job.feed(runner)
        levels, failure = _levels(runner, feed)
        configurations = [
            runner.configuration(name, runner.spec(name), feed)
            for name in dict.fromkeys(level.timed_as for level in levels)
        ]
        with runner.timing_failures():
            runner.warn_if_gpu_is_shared()
            # Our usual copy keeps its weights apart, which loads faster and in less memory.
            as_given = prepare_inline(runner.model, make_directory(runner.folder / "as-given"))
            path = str(as_given.session_path)
            _weigh_loading(runner, path, levels, feed, within(progress, 0.05, 0.25))
            progress("Timing the optimizers", 0.25)
            optimizers = _time_optimizers(runner, runner.spec(levels[-1].name, path=path))
            latencies = measure_latencies(
                configurations, budget, seed=job.inputs.seed, progress=within(progress, 0.3, 0.9)
            )
        runner.stop()
        dataset = job.score(runner, within(progress, 0.9, 1))
        return BenchResult(
            model=runner.model.label,
            environment=EnvironmentRow.of(runner.environment()),
            inputs=list(map(InputRow.of, feed.inputs)),
            assumed=feed.assumed,
            levels=[bench_row(level, latencies) for level in levels],
            optimizers=optimizers,
            control=EstimateRow(*figures(latencies.control)),
            replicates=len(latencies.replicates),
            dataset=dataset,
            failure=failure,
            warnings=[*dict.fromkeys(runner.warnings), *latencies.warnings(levels[-1].timed_as)],
        )


def _levels(runner: ModelRunner, feed: Feed) -> tuple[list[BenchedLevel], Failure | None]:
    """Each level up to the first that cannot be created or run."""
    timed_as = ""
    previous: Graph | None = None

    def attempt(name: str) -> BenchedLevel:
        nonlocal timed_as, previous
        try:
            graph: Graph | None = runner.optimize(name)[0]
        except WorkerError:
            graph = None  # A provider that compiles nodes cannot save them, yet may run.
        if not (graph and previous and match(previous, graph).identical):
            runner.try_running(runner.spec(name), feed)
            timed_as, previous = name, graph
        return BenchedLevel(name, len(graph.nodes) if graph else None, timed_as, [])

    levels, failure = runner.working_levels(attempt, feed)
    return list(levels.values()), failure


def _weigh_loading(
    runner: ModelRunner, path: str, levels: list[BenchedLevel], feed: Feed, progress: Progress
) -> None:
    """Load each level in fresh processes, in random order."""
    turns = [level for n in range(_LOADS) for level in random.Random(n).sample(levels, len(levels))]
    for done, level in enumerate(turns):
        progress(f"Loading at {level.name}", done / len(turns))
        level.loads.append(_load(runner, runner.spec(level.name, path=path), feed))


def _time_optimizers(runner: ModelRunner, spec: SessionSpec) -> list[OptimizerCost]:
    """From ORT's log of loading the last level in fresh processes."""
    if spec.level == "disable" or runner.provider.name == TENSORRT:  # It would build its engines.
        return []
    logs = []
    for _ in range(_LOADS):
        runner.restart()
        logs.append(runner.verbose_log(spec))
    times = list(map(optimizer_times, logs))
    if not times[0] and not runner.model.ort_file:
        runner.warnings.append("This ONNX Runtime does not log how long each optimizer takes.")
    return optimizer_costs(times, OptimizerLog.parse(logs[0]).fired)


def _load(runner: ModelRunner, spec: SessionSpec, feed: Feed) -> Load:
    gpu = runner.gpu
    runner.restart()
    # Starting ORT and its provider costs the same for every model, and is left out.
    probe = replace(spec, path=str(runner.probe), data_folder=None, level="disable")
    runner.open(probe, probe_feed())
    free = gpu.free_bytes() if gpu else None
    session = runner.open(spec, feed.values)
    first_us = session.time(2).total_us[0]
    left = gpu.free_bytes() if gpu else None
    device_bytes = None if free is None or left is None else max(free - left, 0)
    return Load(session.load_us, first_us, session.host_bytes(), device_bytes)
