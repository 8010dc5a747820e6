"""``bench``: latency, throughput, load time and memory at each level."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.results.bench import Bench, BenchedLevel, Load
from otxgraph.capture.records import Failure
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import StrPath, make_directory
from otxgraph.model.graph import Graph
from otxgraph.model.prepare import prepare
from otxgraph.runtime import benchmark as sampling
from otxgraph.runtime.benchmark import within
from otxgraph.runtime.gpu.nvml import Gpu
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.probe import probe_feed
from otxgraph.runtime.runner import ModelRunner, Progress, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions, SessionSpec
from otxgraph.runtime.timing import Variant
from otxgraph.tasks.workflows.accuracy import score_levels
from otxgraph.tasks.workflows.task import task_inputs, task_options
from otxgraph.workflows.outputs import does_not_run, feed_for
from otxgraph.workflows.timing.unprofiled import race

_LOADS = 3


def bench(
    model: StrPath,
    *,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    budget: float = sampling.DEFAULT_BUDGET_S,
    progress: Progress = silent,
) -> Bench:
    """Time a model at every level, without the profiler, and weigh loading it.

    The arguments are those of :func:`otxgraph.explain`. Loading is not part of ``budget``.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the baseline does not run.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    sampling.check_budget(budget)
    progress("Reading the model", 0)
    with open_runner(model, task_options(model, options)) as runner:
        given = task_inputs(model, runner, inputs)
        feed = feed_for(runner, InputOptions(dims or {}, shapes or {}, given, seed))
        levels, failure = _working_levels(runner, feed)
        environment = runner.environment()
        variants = [
            Variant(name, runner.spec(name), "model")
            for name in dict.fromkeys(level.timed_as for level in levels)
        ]
        with sampling.gpu_of(runner) as card, sampling.timing_failures(runner):
            if card:
                environment.gpu, environment.driver = card.name, card.driver
            runner.warnings += sampling.sharing(card)
            _weigh_loading(runner, model, levels, feed, card, within(progress, 0.05, 0.3))
            together = sampling.fit_together(runner.model.weight_bytes, len(variants) + 1, card)
            timed = race(
                runner.worker,
                variants,
                {"model": feed.values},
                budget=budget,
                seed=seed,
                progress=within(progress, 0.3, 0.9),
                together=together,
            )
        runner.worker.kill()
        dataset = score_levels(model, runner, progress=within(progress, 0.9, 1))
        warnings = [*dict.fromkeys(runner.warnings), *timed.warnings(levels[-1].timed_as)]
        warnings += [] if together else [sampling.TAKING_TURNS]
        return Bench(
            runner.model.label,
            environment,
            failure,
            warnings,
            levels,
            timed,
            feed.inputs,
            feed.assumed,
            dataset,
        )


def _working_levels(runner: ModelRunner, feed: Feed) -> tuple[list[BenchedLevel], Failure | None]:
    """Each level up to the first that cannot be created or run."""
    worker, levels = runner.worker, list[BenchedLevel]()
    previous: Graph | None = None
    for name in worker.description["levels"]:
        try:
            graph: Graph | None = runner.optimize(name)[0]
        except WorkerError:
            graph = None  # A provider that compiles nodes cannot save them, yet may run.
        if graph and previous and match(previous, graph).identical:
            levels.append(BenchedLevel(name, len(graph.nodes), levels[-1].timed_as, []))
            continue
        created = False
        try:
            worker.call("set_feed", name="model", feed=feed.values)
            worker.call("open", key="trial", spec=runner.spec(name), feed="model")
            created = True
            worker.call("time", key="trial", runs=1)
            worker.call("close", key="trial")
        except WorkerError as error:
            if not levels:
                raise (
                    does_not_run(runner, feed, error) if created else runner.cannot_load(error)
                ) from error
            message = runner.describe(error)
            return levels, Failure(name, "run" if created else "create", error.kind, message)
        levels.append(BenchedLevel(name, len(graph.nodes) if graph else None, name, []))
        previous = graph
    return levels, None


def _weigh_loading(
    runner: ModelRunner,
    model: StrPath,
    levels: list[BenchedLevel],
    feed: Feed,
    card: Gpu | None,
    progress: Progress,
) -> None:
    """Load each level in fresh processes, in random order.

    Our usual copy keeps its weights apart, which loads faster and in less memory than the file.
    """
    as_given = prepare(model, make_directory(runner.folder / "as-given"), move_weights=False)
    turns = [level for n in range(_LOADS) for level in random.Random(n).sample(levels, len(levels))]
    for done, level in enumerate(turns):
        progress(f"Loading at {level.name}", done / len(turns))
        spec = runner.spec(level.name, path=str(as_given.path))
        level.loads.append(_load(runner, spec, feed, card))


def _load(runner: ModelRunner, spec: SessionSpec, feed: Feed, card: Gpu | None) -> Load:
    worker = runner.worker
    worker.kill()
    # Starting ORT and its provider costs the same for every model, and is left out.
    probe = replace(spec, path=str(runner.probe), data_folder=None, level="disable")
    worker.call("set_feed", name="probe", feed=probe_feed())
    worker.call("open", key="probe", spec=probe, feed="probe")
    worker.call("set_feed", name="model", feed=feed.values)
    (now, peak), free = worker.call("memory"), card.free_bytes() if card else None
    load_us = worker.call("open", key="loaded", spec=spec, feed="model")
    (first_us, _), _ = worker.call("time", key="loaded", runs=2)
    left, highest = card.free_bytes() if card else None, worker.call("memory")[1]
    return Load(
        load_us,
        first_us,
        None if highest is None else highest - (now or peak),
        None if free is None or left is None else max(free - left, 0),
    )
