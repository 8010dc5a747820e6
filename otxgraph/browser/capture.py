"""The profiled sessions of wasm, reduced to the capture that ``explain`` would make."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from otxgraph.analysis.statistics import typical
from otxgraph.browser.graphs import place
from otxgraph.browser.logs import Span, profile_spans, read_profile
from otxgraph.browser.specs import Entrant, Spec, ort_entrant
from otxgraph.browser.timing import EntrantError, Visited
from otxgraph.capture.records import (
    CPU,
    Execution,
    Level,
    Profile,
    Replicate,
    ablation_key,
    distinct,
)
from otxgraph.common.errors import WorkerError
from otxgraph.model.graph import Graph
from otxgraph.profiles.events import Recording
from otxgraph.runtime import probe
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.timing.profiles import add_shapes, execution_of, summarize

_PROFILE_EVENTS, _MAX_PROFILED_RUNS = 15_000, 60
_TRACED_RUNS = 2


class Profiling:
    """What is timed beside the levels so that their gains can be split up.

    Attributes:
        spans: By level: the last runs of the latest page.
    """

    def __init__(self, runner: ModelRunner, levels: list[Level]) -> None:
        self.levels = levels
        self.executions: dict[str, Execution] = {}
        self.spans: dict[str, list[Span]] = {}
        self._scratch = runner.folder / "printed.json"

    def entrants(
        self, runtime: Spec, model: Spec, probe_model: Spec, events_per_run: int, ablate: bool
    ) -> list[Entrant]:
        runs = min(_PROFILE_EVENTS / max(events_per_run, 1), _MAX_PROFILED_RUNS)
        watched = [
            ort_entrant(f"profiled {level.name}", runtime, model, level.name)
            for level, _ in distinct(self.levels)
        ]
        watched.append(ort_entrant("profiled probe", runtime, probe_model, "disable"))
        rungs = [
            ort_entrant(ablation_key(level, index), runtime, model, level.name, rung.disabled)
            for level in self.levels
            for index, rung in enumerate(level.rungs[:-1] if ablate else ())
        ]
        return [
            *(replace(entrant, profiled=True, max_runs=runs) for entrant in watched),
            ort_entrant("probe", runtime, probe_model, "disable"),
            *rungs,
        ]

    def add_to(self, replicate: Replicate, visited: Mapping[str, Visited]) -> None:
        """Give a replicate its profiles and the profiler's own cost, from one page."""
        for level, graph in distinct(self.levels):
            key = f"profiled {level.name}"
            recording = self._recording(key, visited[key])
            replicate.profiles[level.name] = self._profile(
                level.name, graph, recording, visited[key].kept
            )
        watched = visited["profiled probe"]
        recording = self._recording("profiled probe", watched)
        slots = [event.slot for event in recording.nodes]
        reported_us = sum(summarize(recording, slots, probe.NODES, watched.kept, ()).host_us)
        plain_us = float(typical(replicate.latency_us.pop("probe")))
        replicate.dispatch_us = round(plain_us / probe.NODES, 3)
        replicate.overhead_us = round(max(reported_us - plain_us, 0) / probe.NODES, 3)

    def _recording(self, key: str, visited: Visited) -> Recording:
        recording = read_profile(visited.printed, self._scratch)
        if recording is None or len(recording.runs) != visited.runs:
            raise EntrantError(key, WorkerError("its profile lacks some runs"))
        return recording

    def _profile(
        self, level: str, graph: Graph, recording: Recording, kept: Sequence[int]
    ) -> Profile:
        nodes = place(recording.nodes, graph)
        positions = [graph.position[node.name] if node else None for node in nodes]
        if level not in self.executions:
            self.executions[level] = execution_of(recording, positions, graph, kept[-1], CPU)
            add_shapes(graph, recording, positions)
        self.spans[level] = profile_spans(recording, len(recording.runs) - _TRACED_RUNS)
        return summarize(recording, positions, len(graph.nodes), kept, ())
