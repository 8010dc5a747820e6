"""Timing and profiling every level, replicate after replicate, into a capture."""

import random
import time
from contextlib import ExitStack

import msgspec

from otxgraph.analysis.matching import match
from otxgraph.analysis.statistics import typical
from otxgraph.capture import CONTROL, Capture, Profile, Replicate, distinct, rung_variant
from otxgraph.errors import OtxgraphError, WorkerError
from otxgraph.graph import Graph
from otxgraph.models.prepare import read_optimized
from otxgraph.runtime import machine, probe
from otxgraph.runtime.inputs import Feed
from otxgraph.runtime.nvml import Card, open_card
from otxgraph.runtime.providers import CUDA
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timing import Timed, Variant, run_replicate
from otxgraph.runtime.traces.correlate import Activity, correlate
from otxgraph.runtime.traces.events import Recording
from otxgraph.runtime.traces.ort_profile import read_ort_profile
from otxgraph.runtime.traces.placement import place_events
from otxgraph.workflows.pilot import run_pilot
from otxgraph.workflows.profiles import add_shapes, execution_of, summarize
from otxgraph.workflows.workspace import Progress, Workspace

_MIN_REPLICATES, _PLANNED_REPLICATES, _MAX_REPLICATES = 4, 8, 12
_PROFILE_EVENTS = 15_000
_MAX_PROFILED_RUNS = 60


def measure(
    workspace: Workspace, capture: Capture, feed: Feed, budget: float, progress: Progress
) -> None:
    """Add replicates to ``capture`` until about ``budget`` seconds are spent."""
    on_nvidia = workspace.provider.name == CUDA
    device = int(workspace.provider.options.get("device_id", 0))
    bus_id = workspace.worker.call("bus_id", device=device) if on_nvidia else None
    with open_card(bus_id) as card:
        if card:
            capture.environment.gpu, capture.environment.driver = card.name, card.driver
        _Measurement(workspace, capture, feed, card).run(budget, progress)


class _Measurement:
    def __init__(
        self, workspace: Workspace, capture: Capture, feed: Feed, card: Card | None
    ) -> None:
        self._workspace, self._capture, self._card = workspace, capture, card
        self._feeds = {"model": feed.values, "probe": probe.probe_feed()}
        self._order = random.Random(capture.seed)
        self._graphs = {level.name: graph for level, graph in distinct(capture.levels)}
        self._pilot = run_pilot(workspace, feed)
        if self._pilot:
            capture.kernel_source = self._pilot.kernel_source
            capture.kernel_gap_us = self._pilot.kernel_gap_us
        capture.ablated |= self._pilot is None
        self._variants = self._plan()
        free = [machine.available_bytes(), *filter(None, [card.free_bytes() if card else None])]
        # A session may hold its weights twice: as they are, and packed.
        self._together = 2 * workspace.model.weight_bytes * len(self._variants) < 0.8 * min(free)

    def run(self, budget: float, progress: Progress) -> None:
        replicates, start = self._capture.replicates, time.monotonic()

        def report() -> None:
            count = len(replicates)
            spent = min(
                (time.monotonic() - start) / max(budget, 1e-9), (count + 1) / _MIN_REPLICATES
            )
            progress(f"Timing, process {count + 1}", min(max(spent, count / _MAX_REPLICATES), 1))

        while len(replicates) < _MIN_REPLICATES or (
            len(replicates) < _MAX_REPLICATES
            and (time.monotonic() - start) * (1 + 1 / len(replicates)) < budget
        ):
            report()
            self._workspace.worker.kill()
            try:
                with ExitStack() as stack:
                    if self._card:
                        stack.enter_context(self._card.sampling(self._capture.gpu_samples))
                    timed = run_replicate(
                        self._workspace.worker,
                        self._variants,
                        self._feeds,
                        budget / _PLANNED_REPLICATES,
                        self._together,
                        self._order,
                        report,
                    )
            except WorkerError as error:
                # Each level has run alone, so the likely cause is memory for activations.
                if not self._together or error.kind == "hang":
                    raise
                self._together = False
            else:
                replicates.append(self._reduce(timed))
        if not self._together:
            self._workspace.warnings.append(
                "The sessions did not fit in memory together, so they were timed one after "
                "another; expect wider intervals."
            )

    def _plan(self) -> list[Variant]:
        workspace, capture = self._workspace, self._capture
        variants = [Variant(CONTROL, workspace.spec("disable"), "model")]
        for level, _ in distinct(capture.levels):
            variants.append(Variant(level.name, workspace.spec(level.name), "model"))
            for index, rung in enumerate(level.rungs[:-1] if capture.ablated else ()):
                spec = workspace.spec(level.name, disabled=tuple(rung.disabled))
                variants.append(Variant(rung_variant(level, index), spec, "model"))
        if self._pilot is None:
            return variants

        def stem(name: str) -> str:
            return str(workspace.folder / f"profiled-{name}")

        runs = min(_PROFILE_EVENTS / max(self._pilot.events_per_run, 1), _MAX_PROFILED_RUNS)
        for name in self._graphs:
            spec = workspace.spec(
                name,
                threads=self._pilot.threads,
                profile_prefix=stem(name),
                save_to=f"{stem(name)}.onnx",
            )
            traced = capture.kernel_source == "cupti"
            variants.append(Variant(f"profiled {name}", spec, "model", runs, traced))
        plain = SessionSpec(str(workspace.probe), threads=self._pilot.threads)
        watched = SessionSpec(plain.path, threads=plain.threads, profile_prefix=stem("probe"))
        return [
            *variants,
            Variant("probe", plain, "probe"),
            Variant("profiled probe", watched, "probe", runs),
        ]

    def _reduce(self, timed: dict[str, Timed]) -> Replicate:
        replicate = Replicate(
            {
                v.key: timed[v.key].samples_us
                for v in self._variants
                if v.feed == "model" and not v.spec.profile_prefix
            },
            {},
        )
        if self._pilot is None:
            return replicate
        for name, graph in self._graphs.items():
            replicate.profiles[name] = self._profile(name, graph, timed[f"profiled {name}"])
        replicate.launch_us = {n: timed[n].launch_us for n in self._graphs if timed[n].launch_us}
        watched = timed["profiled probe"]
        recording = self._recording(watched)
        slots = [event.slot for event in recording.nodes]
        reported = sum(summarize(recording, slots, probe.NODES, watched.kept, ()).host_us)
        overhead = (reported - float(typical(timed["probe"].samples_us))) / probe.NODES
        replicate.overhead_us = round(max(overhead, 0.0), 3)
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
        capture, workspace = self._capture, self._workspace
        recording = self._recording(timed)
        # Generated node names differ between sessions, so go by this session's own graph.
        own = read_optimized(workspace.folder / f"profiled-{name}.onnx", workspace.model.graph)
        known = {new: graph.position[old] for new, old in match(graph, own).kept.items()}
        positions = [
            known.get(node.name) if node else None for node in place_events(recording.nodes, own)
        ]
        device_runs = (timed.traced or timed.kept) if capture.kernel_source else []
        if name not in capture.executions:
            run = (device_runs or timed.kept)[-1]
            provider = workspace.provider.name
            capture.executions[name] = execution_of(recording, positions, graph, run, provider)
            add_shapes(graph, recording, positions)
        return summarize(recording, positions, len(graph.nodes), timed.kept, device_runs)
