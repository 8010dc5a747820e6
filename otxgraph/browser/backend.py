"""One backend of the browser: every level and framework, each failing by itself."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

from msgspec.structs import replace

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import EstimateRow, figures
from otxgraph.browser.config import BACKENDS, ORT, TFJS, RunConfig
from otxgraph.browser.graphs import derive_levels, disagreement, verify
from otxgraph.browser.model_under_test import ModelUnderTest
from otxgraph.browser.profiling import Profiling
from otxgraph.browser.rows import AgreementRow, BackendRow, CellRow, GainOverTfjsRow, NodeTimeRow
from otxgraph.browser.session import Build, Device, PageHost
from otxgraph.browser.spans import Span
from otxgraph.browser.specs import OrtSpec, PageSpec, ort_spec, tfjs_spec
from otxgraph.browser.survey import Cell, node_times, survey
from otxgraph.capture.records import CONTROL, LEVELS, Capture, Failure
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.common.progress import Progress, within
from otxgraph.report.explanation import explanation_result, explanation_warnings
from otxgraph.runtime.replicate import unprofiled
from otxgraph.runtime.timers import Configuration, ConfigurationError
from otxgraph.workflows.timing.latencies import measure_latencies

_SOFTWARE = re.compile(r"swiftshader|llvmpipe|lavapipe|softpipe|software|basic render", re.I)
_NO_SUCH_LEVEL = "unsupported graph optimization level"  # An older build's error.
_MAX_EVENTS_PER_RUN = 20_000


@dataclass(frozen=True)
class WebJob:
    """What every backend shares.

    Attributes:
        model: The ONNX model, or why it cannot be run.
        build: The folder of onnxruntime-web's scripts.
    """

    config: RunConfig
    model: ModelUnderTest | str
    build: Path | None
    host: PageHost
    budget: float
    seed: int
    ablate: bool


class Backend:
    """Measures one backend. Its attributes and rows are filled by :meth:`run`.

    Attributes:
        analysis: On wasm, of the capture that ``explain`` would have made.
        spans: Each profiled session's events, by its title.
    """

    def __init__(self, job: WebJob, name: str, progress: Progress) -> None:
        self.name = name
        self.analysis: Analysis | None = None
        self.spans: dict[str, list[Span]] = {}
        self._job, self._progress = job, progress
        self._model = job.model if isinstance(job.model, ModelUnderTest) else None
        self._cells: list[Cell] = []
        self._specs: dict[str, PageSpec] = {}
        self._device: Device | None = None
        self._profiling: Profiling | None = None
        self._latencies: Latencies | None = None
        self._agreement: list[AgreementRow] = []
        self._times: list[NodeTimeRow] = []
        self._log: list[str] = []
        self._warnings: list[str] = []

    def run(self) -> None:
        self._report("Trying each session", 0)
        # ORT comes first, so that its first level is the baseline.
        frameworks = set(self._job.config.frameworks_to_test)
        for framework in sorted(frameworks, key=lambda name: (name != ORT, name)):
            try:
                self._add_cells(framework)
            except MachineError:
                raise
            except OtxgraphError as error:
                self._cells.append(Cell(framework).fail("unavailable", error))
        if self._specs and self._find_device():
            self._survey()
            self._derive_graphs()
            self._time()
        if self._profiling and self._latencies:
            self.analysis = Analysis(self._capture(self._profiling, self._latencies))
            self.spans |= {f"wasm {level}": each for level, each in self._profiling.spans.items()}

    def warnings(self) -> list[str]:
        found = self._warnings
        if self.analysis:
            found = explanation_warnings(self.analysis)
        elif self._latencies:
            found = [*found, *self._latencies.warnings(self._working()[-1].timed_as)]
        return [f"{self.name}: {warning}" for warning in found]

    def cell_rows(self) -> list[CellRow]:
        return [cell.row(self.name, self._latencies) for cell in self._cells]

    def row(self) -> BackendRow:
        device, latencies = self._device, self._latencies
        return BackendRow(
            backend=self.name,
            gpu=device.name if device else None,
            software_gpu=bool(device.fallback or _SOFTWARE.search(device.name)) if device else None,
            pages=len(latencies.replicates) if latencies else 0,
            control=EstimateRow(*figures(latencies.control)) if latencies else None,
            against_tfjs=self._gain_over_tfjs(),
            agreement=self._agreement,
            times=self._times,
            log=self._log,
            explanation=explanation_result(self.analysis) if self.analysis else None,
        )

    def _gain_over_tfjs(self) -> GainOverTfjsRow | None:
        last = {cell.framework: cell for cell in self._working()}
        if not (self._latencies and ORT in last and TFJS in last):
            return None
        gain = self._latencies.gain(TFJS, last[ORT].timed_as)
        return GainOverTfjsRow(*figures(gain), last[ORT].level)

    def _report(self, stage: str, done: float) -> None:
        self._progress(f"{self.name}: {stage}", done)

    def _working(self) -> list[Cell]:
        return [cell for cell in self._cells if cell.status == "ok"]

    def _add_cells(self, framework: str) -> None:
        job, name = self._job, self.name
        if name not in BACKENDS:
            raise OtxgraphError(f"there is no such backend. Use {', '.join(BACKENDS)}")
        if framework == TFJS:
            self._specs[TFJS] = tfjs_spec(job.host.server, job.config.tfjs, name)
            self._cells.append(Cell(TFJS))
            return
        if framework != ORT:
            raise OtxgraphError(f"there is no such framework. Use {ORT} or {TFJS}")
        if self._model is None or job.build is None:
            raise OtxgraphError(str(job.model))
        model = self._model.for_webgl(self._warnings) if name == "webgl" else self._model.model
        spec = ort_spec(job.host.server, job.build, name, job.config, model)
        # WebGL has an optimizer of its own, which no level controls.
        deployed = self._model.runner.deployed
        for level in [None] if name == "webgl" else LEVELS[: LEVELS.index(deployed.level) + 1]:
            self._cells.append(cell := Cell(ORT, level))
            self._specs[cell.key] = replace(spec, level=level, deployed=deployed)

    def _find_device(self) -> bool:
        """Whether the browser has the GPU that this backend needs, if it needs one."""
        try:
            if self.name != "wasm":
                with self._job.host as host:
                    self._device = host.device(self.name)
        except WorkerError as error:
            for cell in self._working():
                cell.fail("unavailable", error)
            return False
        return True

    def _survey(self) -> None:
        self._log = survey(self._job.host, self._working(), self._specs)
        self._cells = [cell for cell in self._cells if _NO_SUCH_LEVEL not in (cell.message or "")]
        cells, model = [cell for cell in self._working() if cell.framework == ORT], self._model
        if not (cells and model):
            return
        for before, cell in pairwise(cells):
            if cell.trial.runs_the_same_as(before.trial):
                cell.same_as = before.timed_as
        ops = {node.name: node.op for node in model.runner.model.graph.nodes}
        for cell in cells:
            cell.outputs = model.check(cell.key, cell.trial.outputs)
            if cell.trial.spans and not cell.same_as:
                self.spans[f"{self.name} {cell.level or ''}".strip()] = cell.trial.spans
                if self.name != "wasm":
                    self._times += node_times(cell.level, cell.trial, ops)
        if reason := next((cell.trial.unprofiled for cell in cells if cell.trial.unprofiled), None):
            self._warnings.append(f"There is no profile, so no times of nodes: {reason}.")
        if (last := self._working()[-1]).framework == TFJS:
            self._warnings += _unfair(model, cells[0].trial.build, last.trial.build)

    def _derive_graphs(self) -> None:
        cells = list(takewhile(lambda cell: cell.level and cell.status == "ok", self._cells))
        if self.name != "wasm" or not cells or any(cell.trial.unprofiled for cell in cells):
            return
        events_per_run = len(cells[0].trial.last_run)
        if events_per_run > _MAX_EVENTS_PER_RUN:
            self._warnings.append("One run has too many node executions to attribute its gains.")
            return
        assert self._model
        self._report("Deriving its graphs", 0.1)
        trials = {cell.key: cell.trial for cell in cells}
        levels = derive_levels(self._model.runner, trials, self._warnings)
        self._agreement = verify(levels, trials)
        self._warnings += filter(None, map(disagreement, self._agreement))
        self._profiling = Profiling(self._model, levels, events_per_run)
        # A level may change only weights or attributes, which a profile does not show.
        own = {level.name for level in levels if level.graph}
        for before, cell in pairwise(cells):
            if cell.same_as:
                cell.same_as = None if cell.key in own else before.timed_as

    def _time(self) -> None:
        """Benchmark the cells. After a failure, start again without the session that failed."""
        job = self._job
        weight_bytes = self._model.runner.model.weight_bytes if self._model else 0
        while keys := [cell.key for cell in self._working() if not cell.same_as]:
            configurations = [
                Configuration(key, job.host, self._specs[key], weight_bytes=weight_bytes)
                for key in keys
            ]
            if self._profiling and isinstance(baseline := self._specs[keys[0]], OrtSpec):
                configurations += self._profiling.configurations(job.host, baseline, job.ablate)
            try:
                with job.host:
                    self._latencies = measure_latencies(
                        configurations,
                        job.budget,
                        seed=job.seed,
                        progress=within(self._report, 0.2, 1),
                        counts=job.config.counts,
                        reduce=self._profiling.reduce if self._profiling else unprofiled,
                    )
                return
            except ConfigurationError as error:
                self._drop(keys[0] if error.key == CONTROL else error.key, error)
            except WorkerError as error:
                for cell in self._working():
                    cell.fail(error.kind, error)

    def _drop(self, key: str, error: WorkerError) -> None:
        for cell in self._working():
            if key in (cell.key, cell.same_as):
                cell.fail(error.kind, f"it ran once, but failed while being timed: {error}")
        if self._profiling and key != TFJS:
            self._profiling = None
            self._warnings.append(f"Gains are not attributed, because '{key}' failed: {error}.")

    def _capture(self, profiling: Profiling, latencies: Latencies) -> Capture:
        model, runner = profiling.model, profiling.model.runner
        warnings = [*self._warnings, *latencies.benchmark_warnings]
        for cell in self._working():
            if cell.outputs and cell.outputs.detail:
                where = f"first at level {cell.level}: {cell.outputs.detail}"
                warnings.append(f"Outputs differ from native ORT's, {where}.")
                break
        trials = {cell.key: cell.trial for cell in self._cells}
        baseline, native, browser = trials["disable"], runner.environment(), self._job.host.browser
        failures = (
            Failure(cell.key, cell.stage, cell.status, cell.message or "")
            for cell in self._cells
            if cell.level and cell.status != "ok"
        )
        return Capture(
            model=runner.model.label,
            file_nodes=len(runner.model.graph.nodes),
            environment=replace(
                native,
                ort_version=f"Web {baseline.build.version or ''}".strip(),
                provider="wasm",
                provider_options={"browser": browser.name, "graphs_from": native.ort_version},
                threads=baseline.build.threads,
            ),
            levels=profiling.levels,
            failure=next(failures, None),
            inputs=model.feed.inputs,
            assumed=model.feed.assumed,
            seed=self._job.seed,
            deterministic=model.native is not None,
            outputs=[
                found
                for level in profiling.levels[1:]
                if level.graph
                for found in model.compare(level.name, trials[level.name].outputs, baseline.outputs)
            ],
            replicates=list(latencies.replicates),
            ablated=self._job.ablate,
            executions=profiling.executions,
            warnings=warnings,
            file_graph=runner.model.graph,
        )


def _unfair(model: ModelUnderTest, ort: Build, tfjs: Build) -> list[str]:
    """Warnings where the two frameworks were not given the same work or the same threads."""
    warnings = []
    sizes = sorted(math.prod(fed.shape) for fed in model.feed.inputs)
    if sizes != sorted(map(math.prod, tfjs.shapes)):
        warnings.append(
            f"TensorFlow.js was fed {tfjs.shapes}, which is not the size of ORT's inputs. "
            "Match them with tfjs.shape and ortweb.shape."
        )
    if ort.threads != tfjs.threads:
        warnings.append(
            f"The frameworks used different numbers of threads: ORT {ort.threads}, "
            f"TensorFlow.js {tfjs.threads}. Use --threads 1 to compare like with like."
        )
    return warnings
