"""Timing and profiling every level, replicate after replicate, into a capture."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from otxgraph.analysis.attribution.account import is_converged
from otxgraph.analysis.attribution.work import node_work
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.records import (
    CONTROL,
    Capture,
    Level,
    Profile,
    Replicate,
    ablation_key,
    distinct,
    what_if_key,
)
from otxgraph.common.errors import WorkerError
from otxgraph.common.progress import Progress
from otxgraph.model import ops
from otxgraph.model.graph import Graph
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S, benchmark
from otxgraph.runtime.ceilings import measure_ceilings
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.probe import probe_feed
from otxgraph.runtime.replicate import unprofiled
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timers import Configuration, Timed
from otxgraph.workflows.timing import profiler
from otxgraph.workflows.timing.in_place import InPlaceTiming, can_time_in_place, profile_once
from otxgraph.workflows.timing.profiler import Pilot, run_pilot

# Ablation steps are timed where a microsecond or so for each changed node is 2% of the latency.
_UNCERTAINTY_US, _UNCERTAINTY_OF_LATENCY = 1.25, 0.02
_MAX_PROFILED_RUNS, _MAX_PROBE_RUNS = 180, 45


def measure(
    runner: ModelRunner,
    capture: Capture,
    feed: Feed,
    budget: float | None,
    progress: Progress,
    steps: list[Step],
) -> None:
    """Add replicates to ``capture`` until they converge or about ``budget`` seconds are spent."""
    if not _measure_in_place(runner, capture, feed, budget, progress, steps):
        measurement = Measurement(runner, capture, feed, steps)
        timings = benchmark(
            measurement.configurations,
            DEFAULT_BUDGET_S if budget is None else budget,
            lambda _: is_converged(capture, steps),
            seed=capture.seed,
            progress=progress,
            reduce=measurement.add_replicate,
            watch=measurement.watch_gpu,
        )
        capture.tight, capture.timing_s = timings.converged, round(timings.seconds, 1)
        runner.warnings += timings.warnings
    if capture.executions:
        capture.ceilings = measure_ceilings(runner, narrow_types(capture))


def _measure_in_place(
    runner: ModelRunner,
    capture: Capture,
    feed: Feed,
    budget: float | None,
    progress: Progress,
    steps: list[Step],
) -> bool:
    """False, with nothing added to the capture, where that cannot be done."""
    if not can_time_in_place(runner):
        return False
    comparisons = max(len(steps), 1) + sum(tried.changed for tried in capture.what_ifs)
    timing, graphs = InPlaceTiming(runner, capture, comparisons), distinct(capture.levels)
    last, last_graph = graphs[-1]
    try:
        progress("Profiling", 0)
        levels = {
            level.name: profile_once(runner, level.name, runner.spec(level.name), feed, graph)
            for level, graph in graphs
        }
        progress("Cutting the graphs into pieces", 0)
        for step in steps or [Step(last.name, last, match(last_graph, last_graph))]:
            timing.compare(step.target, levels[step.source], levels[step.target], step)
        for index, tried in enumerate(capture.what_ifs):
            if tried.changed:
                graph, _ = runner.optimize(capture.levels[-1].name, tuple(tried.disabled))
                spec = runner.spec(capture.levels[-1].name, disabled=tuple(tried.disabled))
                without = profile_once(runner, f"without-{index}", spec, feed, graph)
                step = Step(last.name, Level(""), match(last_graph, graph))
                timing.compare(what_if_key(index), levels[last.name], without, step)
    except profiler.TooManyEventsError:
        return False
    except WorkerError as error:
        runner.warnings.append(timing.fallback_warning(error))
        return False
    capture.executions = {name: each.execution for name, each in levels.items()}
    specs = _whole_specs(runner, capture, graphs, lambda _: capture.ablated)
    specs[last.name] = specs.pop(last.name)
    with timing.or_else_nothing():
        timing.run(
            [runner.configuration(key, spec, feed) for key, spec in specs.items()],
            {name: each.profile for name, each in levels.items()},
            budget,
            lambda: is_converged(capture, steps),
            progress,
        )
    return bool(capture.replicates)


def _whole_specs(
    runner: ModelRunner,
    capture: Capture,
    levels: Sequence[tuple[Level, Graph]],
    ablates: Callable[[str], bool],
) -> dict[str, SessionSpec]:
    """The unprofiled sessions: the control, each level, some ablation steps and the what-ifs."""
    specs = {CONTROL: runner.spec(levels[0][0].name)}
    for level, _ in levels:
        specs[level.name] = runner.spec(level.name)
        for index, step in enumerate(level.rungs[:-1] if ablates(level.name) else ()):
            specs[ablation_key(level, index)] = runner.spec(level.name, disabled=(*step.disabled,))
    for index, tried in enumerate(capture.what_ifs):
        if tried.changed:
            disabled = tuple(tried.disabled)
            specs[what_if_key(index)] = runner.spec(capture.levels[-1].name, disabled=disabled)
    return specs


def narrow_types(capture: Capture) -> list[str]:
    """The types narrower than float32 that the model's products are done in."""
    graph = distinct(capture.levels)[-1][1]
    used = {node_work(graph, n).dtype for n in graph.nodes if n.op in ops.ANCHORS | ops.HEAVY}
    return sorted(dtype for dtype in ("float16", "int8") if dtype in used)


class Measurement:
    """The sessions to time for a capture, and what becomes of their runs.

    Args:
        steps: The rewrites between the levels. Without them, nothing is timed but the last level,
            of which the control is then a copy.
    """

    def __init__(
        self, runner: ModelRunner, capture: Capture, feed: Feed, steps: Sequence[Step] | None
    ) -> None:
        self._runner, self._capture, self._feed = runner, capture, feed
        self._steps = steps or ()
        self._levels = distinct(capture.levels)[-1 if steps is None else 0 :]
        self._pilot = run_pilot(runner, feed)
        capture.ablated |= self._pilot is None
        self._unprofiled = _whole_specs(runner, capture, self._levels, self._ablates)
        self.configurations = [
            runner.configuration(key, spec, feed) for key, spec in self._unprofiled.items()
        ]
        if self._pilot:
            capture.kernel_source = self._pilot.kernel_source
            capture.kernel_gap_us = self._pilot.kernel_gap_us
            self.configurations += self._profiled(self._pilot)

    def watch_gpu(self) -> AbstractContextManager[None]:
        gpu = self._runner.gpu
        return gpu.sampling(self._capture.gpu_samples) if gpu else nullcontext()

    def add_replicate(self, timed: Mapping[str, Timed]) -> Replicate:
        """Add to the capture what it keeps of one process's runs."""
        replicate = unprofiled({key: timed[key] for key in self._unprofiled})
        if self._pilot:
            for level, _ in self._levels:
                replicate.profiles[level.name] = self._profile(level.name, timed)
                if launch_us := timed[level.name].launch_us:
                    replicate.launch_us[level.name] = launch_us
            profiler.add_profiler_cost(replicate, timed)
        self._capture.replicates.append(replicate)
        return replicate

    def _ablates(self, level: str) -> bool:
        """Whether the level rewrites so many nodes that the profiler's cost could hide the gain."""
        if level == self._levels[0][0].name:
            return False
        if self._capture.ablated or self._pilot is None:
            return True
        changed = (n for step in self._steps if step.target == level for n in step.matching.removed)
        calls = sum(self._pilot.calls.get(node.name, 1) for node in changed)
        return calls * _UNCERTAINTY_US > _UNCERTAINTY_OF_LATENCY * self._pilot.run_us

    def _profiled(self, pilot: Pilot) -> list[Configuration[SessionSpec]]:
        runner, configurations = self._runner, []
        runs = profiler.profiled_runs(pilot.events_per_run, _MAX_PROFILED_RUNS)
        for level, _ in self._levels:
            graph_path = runner.graph_path(f"profiled-{level.name}")
            spec = runner.spec(
                level.name,
                threads=pilot.threads,
                profile_prefix=str(graph_path.with_name("profile")),
                save_to=str(graph_path),
                traced=pilot.kernel_source == "cupti",
            )
            key = f"profiled {level.name}"
            configurations.append(runner.configuration(key, spec, self._feed, runs))
        plain, feed = SessionSpec(str(runner.probe), threads=pilot.threads), probe_feed()
        watched = replace(plain, profile_prefix=str(runner.folder / "profiled-probe"))
        probe_runs = min(runs, _MAX_PROBE_RUNS)
        return [
            *configurations,
            Configuration(profiler.PROBE, runner, plain, feed),
            Configuration(profiler.PROFILED_PROBE, runner, watched, feed, profiled_runs=probe_runs),
        ]

    def _profile(self, name: str, timed: Mapping[str, Timed]) -> Profile:
        capture, key = self._capture, f"profiled {name}"
        graph = next(graph for level, graph in self._levels if level.name == name)
        saved, on_device = self._runner.graph_path(f"profiled-{name}"), bool(capture.kernel_source)
        found = profiler.read_profile(self._runner, key, timed[key], saved, graph, on_device)
        capture.executions.setdefault(name, found.execution)
        return found.profile
