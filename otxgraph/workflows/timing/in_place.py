"""Timing the places where configurations differ, in place, and the whole of each beside that."""

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from msgspec import structs

from otxgraph.analysis.attribution.profiled import kind_of, site_of
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.analysis.piece_runs import typical_pieces
from otxgraph.capture.records import CPU, Capture, Execution, PiecePair, Profile, Replicate
from otxgraph.capture.session import SessionSettings
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import make_directory
from otxgraph.common.progress import Progress
from otxgraph.model.graph import Graph
from otxgraph.model.optimized import SPILL_FILE
from otxgraph.runtime.benchmark import Schedule, benchmark
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.pieces.cut import ChangedSite, Pair, cut
from otxgraph.runtime.pieces.executed import ExecutedGraph
from otxgraph.runtime.pieces.session import Pieces
from otxgraph.runtime.pieces.stages import stages_of
from otxgraph.runtime.replicate import unprofiled
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import SLOW_US
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timers import Configuration, ConfigurationError, Timed, fewest_rounds
from otxgraph.runtime.worker_session import can_share_threads, has_global_pool
from otxgraph.workflows.timing import profiler

_ABOUT_GRAPH = re.compile(r"optimization\.|session\..*(quant|qdq|_fusion|inlining|optimizations)")
_PIECES = "pieces"
_MOST_PIECES = 8000  # Of one graph. Each is a session, and takes a millisecond to load.
_EMPTY_PIECES = 10
_SCHEDULE = Schedule(planned=6, first_look=4, looks=1, longest_s=0.5, most_bytes=2**30)
# Without a budget: some seconds for starting processes and for loading the weights again and again,
# the time of some runs, and a limit.
_BASE_S, _BYTES_PER_S, _DEFAULT_RUNS, _LONGEST_S = 4.0, 30e6, 200, 20.0
_SLOW_REPLICATES = 3
_MOST_SLOW_RUNS = 24  # Of a model that takes a second, where the budget does not ask for more.


@dataclass(frozen=True)
class Profiled:
    """A configuration that has run under the profiler, with the graph that it ran.

    Attributes:
        graph: The caller's, which ``profile`` and ``execution`` follow.
        latency_us: Roughly.
    """

    runner: ModelRunner
    spec: SessionSpec
    feed: Feed
    graph: Graph
    executed: ExecutedGraph
    profile: Profile
    execution: Execution
    latency_us: float


def can_time_in_place(runner: ModelRunner) -> bool:
    """On a device and under the parallel executor, the work of different nodes overlaps.

    Hundreds of pieces also cannot each have a pool of threads.
    """
    spec = runner.spec_of(runner.probe)
    if spec.provider != CPU or spec.settings.execution_mode != "ORT_SEQUENTIAL":
        return False
    return spec.threads == 1 or (can_share_threads([spec]) and has_global_pool(runner.worker))


def kernel_settings(spec: SessionSpec) -> SessionSettings:
    """A session's settings without those that only decide which graph it runs."""
    config = {
        key: value for key, value in spec.deployed.config.items() if not _ABOUT_GRAPH.match(key)
    }
    return structs.replace(spec.deployed, level="all", without=[], config=config, fixed_dims={})


def profile_once(
    runner: ModelRunner, name: str, spec: SessionSpec, feed: Feed, graph: Graph
) -> Profiled:
    """Run a configuration a few times, for its order, its shapes and its nodes' rough times.

    Raises:
        WorkerError: It fails, or has too many node executions to profile.
    """
    path = runner.graph_path(f"profiled-{name}")
    watched = replace(spec, profile_prefix=str(path.with_name("profile")), save_to=str(path))
    timed = profiler.run_briefly(runner, watched, feed.values, graph)
    kept = make_directory(runner.folder / f"executed-{name}") / path.name
    for file in (path, path.with_name(SPILL_FILE)):  # Reading the graph deletes them.
        if file.exists():
            os.link(file, kept.with_name(file.name))
    found = profiler.read_profile(runner, name, timed, path, graph, on_device=False)
    profiler.require_few_events(found.profile)
    piece_spec = replace(spec, level="disable", disabled=(), deployed=kernel_settings(spec))
    graphs = found.own, runner.model.graph
    executed = ExecutedGraph(kept, *graphs, found.own_order, piece_spec, found.positions)
    latency_us = max(min(*timed.samples_us, sum(found.profile.host_us)), 1.0)
    return Profiled(runner, spec, feed, graph, executed, found.profile, found.execution, latency_us)


class InPlaceTiming:
    """Comparisons of any two configurations that one worker can run, timed into a capture."""

    def __init__(self, runner: ModelRunner, capture: Capture, comparisons: int) -> None:
        self._runner, self._capture, self._is_only_cut = runner, capture, comparisons == 1
        self._pieces = Pieces(runner.worker, runner.folder)
        self._pairs: dict[str, list[PiecePair]] = {}
        self._latency_us = 0.0
        self._latest: Configuration[SessionSpec] | None = None

    def compare(self, key: str, before: Profiled, after: Profiled, step: Step) -> None:
        """Cut both graphs at the rewrites of a step from the one's graph to the other's.

        Raises:
            WorkerError: They cannot be run in pieces.
        """
        matching = step.matching
        old, new = matching.before, matching.after
        sites = [ChangedSite(kind_of(r), *site_of(r, old, new)[1:]) for r in step.rewrites]
        kept = {new.position[now]: old.position[was] for now, was in matching.kept.items()}
        graphs = before.executed, after.executed
        for graph in graphs:
            read = {name for names in graph.scope.reads for name in names}
            fed = (name for name in graph.scope.inputs if name not in graph.scope.stored)
            if unfit := [name for name in fed if name in read and not graph.is_bindable(name)]:
                raise WorkerError(f"its input {unfit[0]} is not a tensor of a type that numpy has")
        pairs = cut(graphs, sites, kept, self._is_only_cut)
        if len(pairs) > _MOST_PIECES:
            raise WorkerError(f"it would take over {_MOST_PIECES:,} pieces")
        for index in reversed(range(1, len(pairs) + 1, max(len(pairs) // _EMPTY_PIECES, 3))):
            pairs.insert(index, Pair())
        stages: Sequence[int] = [0] * len(pairs)
        if before.spec.threads != 1:
            self._runner.share_threads([before.spec])
            stages = stages_of(graphs, pairs, _order(step))
        feeds = before.feed.values, after.feed.values
        stages = self._pieces.add(key, graphs, feeds, pairs, stages)
        self._pairs[key] = _as_saved(graphs, pairs, stages)
        self._latest = self._runner.configuration(key, after.spec, after.feed)
        self._latency_us = max(self._latency_us, before.latency_us, after.latency_us)

    def fallback_warning(self, error: WorkerError) -> str:
        return (
            f"The model could not be timed in place ({self._runner.describe(error)}), so gains "
            "come from profiles, which resolve less."
        )

    def run(
        self,
        whole: Sequence[Configuration[SessionSpec]],
        profiles: Mapping[str, Profile],
        budget: float | None,
        stop: Callable[[], bool],
        progress: Progress,
    ) -> None:
        """Add replicates to the capture until ``stop`` says so, or the budget is spent.

        Args:
            whole: The sessions to time whole, if any. Where not all are held, the last always is.
            budget: None for one that suits the model.
        """
        capture, runner, pieces = self._capture, self._runner, self._pieces
        calibration = profiler.profiler_cost(runner) if profiles else Replicate({})
        capture.pieces = self._pairs
        last = whole[-1] if whole else self._latest
        assert last
        in_pieces = replace(last, key=_PIECES, weight_bytes=pieces.weight_bytes, pieces=pieces)
        configurations = [replace(c, latency_us=self._latency_us) for c in (in_pieces, *whole)]

        def add_replicate(timed: Mapping[str, Timed]) -> Replicate:
            replicate = unprofiled({each.key: timed[each.key] for each in whole})
            for key, sides in timed[_PIECES].piece_us.items():
                replicate.piece_us[key] = typical_pieces(sides, self._pairs[key])
            if not capture.replicates:
                replicate.profiles = dict(profiles)
                replicate.overhead_us = calibration.overhead_us
                replicate.pause_us = calibration.pause_us
                replicate.dispatch_us = calibration.dispatch_us
            capture.replicates.append(replicate)
            return replicate

        if budget is None:
            runs_s = _DEFAULT_RUNS * self._latency_us / 1e6
            budget = int(min(_BASE_S + last.weight_bytes / _BYTES_PER_S + runs_s, _LONGEST_S))
        fewest, notice = self._fit(len(whole) + len(pieces.graphs), budget)
        runner.warnings += [notice] if notice else []
        with runner.second() as second:
            copies = [
                replace(each, host=second, pieces=each.pieces and each.pieces.on(second.worker))
                for each in configurations
            ]
            timings = benchmark(
                configurations,
                budget,
                lambda _: stop(),
                seed=capture.seed,
                progress=lambda stage, done: progress(
                    f"{stage}. {notice}" if notice else stage, done
                ),
                reduce=add_replicate,
                schedule=replace(_SCHEDULE, fewest=fewest, planned=fewest or _SCHEDULE.planned),
                # A slow model spends its time in runs, and may need much memory for them.
                copies=copies if self._latency_us < SLOW_US else (),
            )
        capture.tight, capture.timing_s = timings.converged, round(timings.seconds, 1)
        runner.warnings += timings.warnings

    @contextmanager
    def or_else_nothing(self) -> Iterator[None]:
        """Around :meth:`run`. If the pieces fail, leave the capture untimed, with a warning."""
        try:
            yield
        except ConfigurationError as error:
            if error.key != _PIECES or error.kind != "error":
                raise
            capture = self._capture
            capture.replicates.clear()
            capture.pieces, capture.executions = {}, {}
            self._runner.warnings.append(self.fallback_warning(error))

    def _fit(self, graphs: int, budget: float) -> tuple[int | None, str | None]:
        """The fewest replicates for a model this slow, and a notice if they outlast the budget."""
        latency_s, rounds = self._latency_us / 1e6, fewest_rounds(self._latency_us)
        if self._latency_us < SLOW_US:
            return None, None
        runs = graphs * (rounds + (rounds > 1))
        affordable = max(int(budget / (runs * latency_s)), _MOST_SLOW_RUNS // runs, 2)
        fewest = min(affordable, _SLOW_REPLICATES)
        if (needed_s := fewest * runs * latency_s) <= budget:
            return fewest, None
        return fewest, (
            f"One run takes {latency_s:.2g} s, so the least timing takes about {needed_s:.0f} s, "
            f"which is over the budget of {budget:g} s."
        )


def _order(step: Step) -> dict[Hashable, int]:
    """For each kind of rewrite, the ablation step that completes it. All 0 between two models."""
    turns = {name: turn for turn, rung in enumerate(step.level.rungs) for name in rung.optimizers}
    return {
        kind_of(rewrite): max((turns.get(name, 0) for name in rewrite.optimizers), default=0)
        for rewrite in step.rewrites
    }


def _as_saved(
    graphs: Sequence[ExecutedGraph], pairs: Sequence[Pair], stages: Sequence[int]
) -> list[PiecePair]:
    found = [
        PiecePair([], [], bool(p.kinds), stage) for p, stage in zip(pairs, stages, strict=True)
    ]
    for side, graph in enumerate(graphs):
        saved = {i: own for pair, own in zip(pairs, found, strict=True) for i in pair.sides[side]}
        for position, index in graph.index_of.items():
            (saved[index].after if side else saved[index].before).append(position)
    return found
