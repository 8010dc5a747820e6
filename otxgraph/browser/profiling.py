"""The profiled sessions of wasm, reduced to the capture that ``explain`` would make."""

from collections.abc import Mapping

from msgspec.structs import replace

from otxgraph.analysis.profiles import add_shapes, execution_of, summarize
from otxgraph.browser.graphs import place
from otxgraph.browser.model_under_test import ModelUnderTest
from otxgraph.browser.session import PageHost
from otxgraph.browser.spans import Span, profile_spans
from otxgraph.browser.specs import OrtSpec, PageSpec
from otxgraph.capture.records import CPU, Execution, Level, Replicate, ablation_key, distinct
from otxgraph.runtime.replicate import unprofiled
from otxgraph.runtime.timers import Configuration, Timed
from otxgraph.workflows.timing import profiler

_MAX_PROFILED_RUNS = 60
_TRACED_RUNS = 2


class Profiling:
    """The sessions that are timed beside wasm's levels, so that their gains can be split up.

    Attributes:
        spans: By level: the last runs of the latest page.
    """

    def __init__(self, model: ModelUnderTest, levels: list[Level], events_per_run: int) -> None:
        self.model, self.levels = model, levels
        self.executions: dict[str, Execution] = {}
        self.spans: dict[str, list[Span]] = {}
        self._runs = profiler.profiled_runs(events_per_run, _MAX_PROFILED_RUNS)

    def configurations(
        self, host: PageHost, baseline: OrtSpec, ablate: bool
    ) -> list[Configuration[PageSpec]]:
        weight_bytes = self.model.runner.model.weight_bytes
        specs = {
            f"profiled {level.name}": replace(baseline, level=level.name, profiled=True)
            for level, _ in distinct(self.levels)
        }
        specs[profiler.PROBE] = replace(baseline, model=self.model.probe)
        specs[profiler.PROFILED_PROBE] = replace(baseline, model=self.model.probe, profiled=True)
        for level in self.levels if ablate else ():
            for index, step in enumerate(level.rungs[:-1]):
                spec = replace(baseline, level=level.name, disabled=tuple(step.disabled))
                specs[ablation_key(level, index)] = spec
        return [
            Configuration(
                key,
                host,
                spec,
                weight_bytes=weight_bytes if spec.model is baseline.model else 0,
                profiled_runs=self._runs if spec.profiled else None,
            )
            for key, spec in specs.items()
        ]

    def reduce(self, timed: Mapping[str, Timed]) -> Replicate:
        """What a capture keeps of one page's runs."""
        replicate = unprofiled(
            {key: each for key, each in timed.items() if not each.profile and key != profiler.PROBE}
        )
        for level, graph in distinct(self.levels):
            name, key = level.name, f"profiled {level.name}"
            recording, kept = profiler.recording_of(timed, key), timed[key].kept
            nodes = place(recording.nodes, graph)
            positions = [graph.position[node.name] if node else None for node in nodes]
            if name not in self.executions:
                self.executions[name] = execution_of(recording, positions, graph, kept[-1], CPU)
                add_shapes(graph, recording, positions)
            self.spans[name] = profile_spans(recording, len(recording.runs) - _TRACED_RUNS)
            replicate.profiles[name] = summarize(recording, positions, len(graph.nodes), kept, ())
        profiler.add_profiler_cost(replicate, timed)
        return replicate
