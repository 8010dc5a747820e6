"""Timing and profiling every level, replicate after replicate, into a capture."""

from contextlib import nullcontext
from functools import partial

import msgspec

from otxgraph.analysis.attribution.account import is_converged
from otxgraph.analysis.attribution.work import node_work
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.diff.rewrites import find_steps
from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import (
    CONTROL,
    Capture,
    Profile,
    Replicate,
    ablation_key,
    distinct,
    what_if_key,
)
from otxgraph.common.errors import OtxgraphError
from otxgraph.model import ops
from otxgraph.model.graph import Graph
from otxgraph.model.prepare import read_optimized
from otxgraph.profiles.correlate import Activity, correlate
from otxgraph.profiles.events import Recording
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.profiles.placement import place_events
from otxgraph.runtime import probe
from otxgraph.runtime.benchmark import TAKING_TURNS, Sampler, fit_together, gpu_of
from otxgraph.runtime.ceilings import measure_ceilings
from otxgraph.runtime.gpu.nvml import Gpu
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner, Progress
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timing import Timed, Variant, unprofiled
from otxgraph.workflows.timing.pilot import run_pilot
from otxgraph.workflows.timing.profiles import add_shapes, execution_of, pause_us, summarize

# Rungs are timed where a microsecond or so for each changed node comes to 2% of the latency.
_DOUBT_US, _DOUBT_OF_LATENCY = 1.25, 0.02
_PROFILE_EVENTS = 15_000
_MAX_PROFILED_RUNS, _MAX_PROBE_RUNS = 180, 45


def measure(
    runner: ModelRunner, capture: Capture, feed: Feed, budget: float, progress: Progress
) -> None:
    """Add replicates to ``capture`` until they are tight or about ``budget`` seconds are spent."""
    with gpu_of(runner) as card:
        if card:
            capture.environment.gpu, capture.environment.driver = card.name, card.driver
        Measurement(runner, capture, feed, card).run(budget, progress)


class Measurement:
    """The sessions to time for a capture, and what becomes of their runs.

    Args:
        last_only: Time nothing but the last level, of which the control is then a copy.
    """

    def __init__(
        self,
        runner: ModelRunner,
        capture: Capture,
        feed: Feed,
        card: Gpu | None,
        last_only: bool = False,
    ) -> None:
        self._runner, self._capture, self._card = runner, capture, card
        self.feeds = {"model": feed.values, "probe": probe.probe_feed()}
        self._levels = distinct(capture.levels)[-1 if last_only else 0 :]
        self._graphs = {level.name: graph for level, graph in self._levels}
        self._pilot = run_pilot(runner, feed)
        if self._pilot:
            capture.kernel_source = self._pilot.kernel_source
            capture.kernel_gap_us = self._pilot.kernel_gap_us
        capture.ablated |= self._pilot is None
        self._steps = find_steps(capture.levels)
        self.variants = self._plan()

    def run(self, budget: float, progress: Progress) -> None:
        runner, capture, card = self._runner, self._capture, self._card
        sampler = Sampler(
            runner.worker,
            self.variants,
            self.feeds,
            capture.seed,
            fit_together(runner.model.weight_bytes, len(self.variants), card),
            partial(card.sampling, capture.gpu_samples) if card else nullcontext,
        )
        for timed in sampler.replicates(
            budget, partial(is_converged, capture, self._steps), progress
        ):
            capture.replicates.append(self.reduce(timed))
        capture.tight = sampler.tight
        if not sampler.together:
            runner.warnings.append(TAKING_TURNS)
        if self._pilot:
            capture.ceilings = measure_ceilings(
                runner.worker, runner.spec("disable"), runner.folder, self._precisions()
            )

    def _precisions(self) -> list[str]:
        """The narrower types that the model's products are done in."""
        graph = [*self._graphs.values()][-1]
        used = {node_work(graph, n).dtype for n in graph.nodes if n.op in ops.ANCHORS | ops.HEAVY}
        return sorted(dtype for dtype in ("float16", "int8") if dtype in used)

    def _needs_rungs(self, level: str) -> bool:
        """Whether the level rewrites so many nodes that the profiler's cost could hide the gain."""
        if level == self._levels[0][0].name:
            return False
        if self._capture.ablated or self._pilot is None:
            return True
        changed = (n for step in self._steps if step.target == level for n in step.matching.removed)
        calls = sum(self._pilot.calls.get(node.name, 1) for node in changed)
        return calls * _DOUBT_US > _DOUBT_OF_LATENCY * self._pilot.run_us

    def _plan(self) -> list[Variant]:
        runner, capture = self._runner, self._capture
        variants = [Variant(CONTROL, runner.spec(self._levels[0][0].name), "model")]
        for level, _ in self._levels:
            variants.append(Variant(level.name, runner.spec(level.name), "model"))
            for index, rung in enumerate(level.rungs[:-1] if self._needs_rungs(level.name) else ()):
                spec = runner.spec(level.name, disabled=tuple(rung.disabled))
                variants.append(Variant(ablation_key(level, index), spec, "model"))
        for index, tried in enumerate(capture.what_ifs):
            if tried.changed:
                spec = runner.spec(capture.levels[-1].name, disabled=tuple(tried.disabled))
                variants.append(Variant(what_if_key(index), spec, "model"))
        if self._pilot is None:
            return variants

        def stem(name: str) -> str:
            return str(runner.folder / f"profiled-{name}")

        runs = min(_PROFILE_EVENTS / max(self._pilot.events_per_run, 1), _MAX_PROFILED_RUNS)
        for name in self._graphs:
            spec = runner.spec(
                name,
                threads=self._pilot.threads,
                profile_prefix=stem(name),
                save_to=f"{stem(name)}.onnx",
            )
            traced = capture.kernel_source == "cupti"
            variants.append(Variant(f"profiled {name}", spec, "model", runs, traced))
        plain = SessionSpec(str(runner.probe), threads=self._pilot.threads)
        watched = SessionSpec(plain.path, threads=plain.threads, profile_prefix=stem("probe"))
        return [
            *variants,
            Variant("probe", plain, "probe"),
            Variant("profiled probe", watched, "probe", min(runs, _MAX_PROBE_RUNS)),
        ]

    def reduce(self, timed: dict[str, Timed]) -> Replicate:
        plain = (v for v in self.variants if v.feed == "model" and not v.spec.profile_prefix)
        replicate = unprofiled({variant.key: timed[variant.key] for variant in plain})
        if self._pilot is None:
            return replicate
        for name, graph in self._graphs.items():
            replicate.profiles[name] = self._profile(name, graph, timed[f"profiled {name}"])
        replicate.launch_us = {n: timed[n].launch_us for n in self._graphs if timed[n].launch_us}
        watched = timed["profiled probe"]
        recording = self._recording(watched)
        slots = [event.slot for event in recording.nodes]
        reported = sum(summarize(recording, slots, probe.NODES, watched.kept, ()).host_us)
        replicate.pause_us = pause_us(recording, watched.kept)
        replicate.dispatch_us = round(float(typical(timed["probe"].samples_us)) / probe.NODES, 3)
        replicate.overhead_us = round(max(reported / probe.NODES - replicate.dispatch_us, 0.0), 3)
        return replicate

    def _recording(self, timed: Timed) -> Recording:
        assert timed.profile
        recording = read_ort_profile(timed.profile)
        timed.profile.unlink()
        if len(recording.runs) != timed.runs:
            raise OtxgraphError(
                f"{self._capture.model}: ORT's profile holds {len(recording.runs)} of "
                f"{timed.runs} runs. Use smaller inputs, or free space in TMPDIR."
            )
        if timed.activity:
            activity = msgspec.convert(timed.activity, Activity)
            recording.device = correlate(recording, activity, timed.profile_start_ns)
            recording.dropped = activity.dropped
        return recording

    def _profile(self, name: str, graph: Graph, timed: Timed) -> Profile:
        capture, runner = self._capture, self._runner
        recording = self._recording(timed)
        # Generated node names differ between sessions, so go by this session's own graph.
        own = read_optimized(runner.folder / f"profiled-{name}.onnx", runner.model.graph)
        known = {new: graph.position[old] for new, old in match(graph, own).kept.items()}
        positions = [
            known.get(node.name) if node else None for node in place_events(recording.nodes, own)
        ]
        device_runs = (timed.traced or timed.kept) if capture.kernel_source else []
        if name not in capture.executions:
            run = (device_runs or timed.kept)[-1]
            provider = runner.provider.name
            capture.executions[name] = execution_of(recording, positions, graph, run, provider)
            add_shapes(graph, recording, positions)
        profile = summarize(recording, positions, len(graph.nodes), timed.kept, device_runs)
        profile.waited = round(sum(timed.waited_us) / sum(timed.samples_us), 3)
        profile.pause_us = pause_us(recording, timed.kept)
        return profile
