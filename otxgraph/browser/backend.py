"""One backend of the browser: every level and framework, each failing by itself."""

import math
import random
import re
import time
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path

import msgspec

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.explanation import Explanation
from otxgraph.browser.capture import Profiling
from otxgraph.browser.config import BACKENDS, ORT, TFJS, RunConfig
from otxgraph.browser.graphs import derive_levels, disagreement, verify
from otxgraph.browser.logs import Span
from otxgraph.browser.model import Subject
from otxgraph.browser.results import BackendRun, Cell
from otxgraph.browser.server import Server
from otxgraph.browser.specs import Entrant, Spec, ort_entrant, ort_runtime, tfjs_entrant
from otxgraph.browser.survey import Look, NewPage, survey, time_records
from otxgraph.browser.timing import Counts, EntrantError, run_page
from otxgraph.capture.records import CONTROL, LEVELS, Capture, Failure, Replicate
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.runtime.benchmark import TAKING_TURNS, fit_together
from otxgraph.runtime.runner import Progress

_SOFTWARE = re.compile(r"swiftshader|llvmpipe|lavapipe|softpipe|software|basic render", re.I)
_MIN_PAGES, _PLANNED_PAGES, _MAX_PAGES, _TIGHT_FROM = 4, 10, 100, 8
_WASM_BYTES = 3e9  # Of the 4 GB that wasm can address.
_MAX_EVENTS_PER_RUN = 20_000


@dataclass(frozen=True)
class Job:
    """What every backend shares.

    Attributes:
        subject: The ONNX model, or why it cannot be run.
        build: The folder of onnxruntime-web's scripts.
        spans: Filled with each profiled session's events, by its title.
    """

    config: RunConfig
    subject: Subject | str
    build: Path | None
    server: Server
    new_page: NewPage
    browser: str
    folder: Path
    budget: float
    seed: int
    ablate: bool
    warnings: list[str]
    spans: dict[str, list[Span]] = field(default_factory=dict)


class Backend:
    """``run`` fills ``result``, and on wasm ``capture``."""

    def __init__(self, job: Job, name: str, progress: Progress) -> None:
        self._job, self._name, self._progress = job, name, progress
        self.result = BackendRun(name)
        self.capture: Capture | None = None
        self._subject = job.subject if isinstance(job.subject, Subject) else None
        self._runtime: Spec = {}
        self._entrants: dict[str, Entrant] = {}
        self._looks: dict[str, Look] = {}
        self._profiling: Profiling | None = None
        self._notes: list[str] = []

    def run(self) -> None:
        self._progress(f"{self._name}: trying each session", 0)
        # ORT comes first, so that its first level is the baseline.
        for framework in sorted(
            set(self._job.config.frameworks_to_test), key=lambda f: (f != ORT, f)
        ):
            try:
                self._enter(framework)
            except MachineError:
                raise
            except OtxgraphError as error:
                self.result.cells.append(Cell(framework, framework).fail("unavailable", error))
        if self._entrants and self._has_device():
            self._survey()
            self._derive()
            self._time()
            self._explain()
        race, found = self.result.race, self._notes
        if self.result.explanation:
            found = self.result.explanation.warnings
        elif race:
            found += race.warnings([c.same_as or c.key for c in self._working()][-1])
        self._job.warnings.extend(f"{self._name}: {warning}" for warning in found)

    def _working(self) -> list[Cell]:
        return [cell for cell in self.result.cells if cell.status == "ok"]

    def _enter(self, framework: str) -> None:
        job, name = self._job, self._name
        if name not in BACKENDS:
            raise OtxgraphError(f"there is no such backend. Use {', '.join(BACKENDS)}")
        if framework == TFJS:
            self._entrants[TFJS] = tfjs_entrant(job.server, job.config.tfjs, name)
            self.result.cells.append(Cell(TFJS, TFJS))
            return
        if framework != ORT:
            raise OtxgraphError(f"there is no such framework. Use {ORT} or {TFJS}")
        if self._subject is None or job.build is None:
            raise OtxgraphError(str(job.subject))
        model = self._subject.model
        if name == "webgl":
            model = self._subject.for_webgl(job.server, self._notes)
        self._runtime = ort_runtime(job.server, job.build, name, job.config)
        # WebGL has an optimizer of its own, which no level controls.
        for level in [None] if name == "webgl" else LEVELS:
            key = level or ORT
            self._entrants[key] = ort_entrant(key, self._runtime, model, key)
            self.result.cells.append(Cell(ORT, key, level))

    def _has_device(self) -> bool:
        if self._name == "wasm":
            return True
        try:
            with self._job.new_page() as page:
                device = page.call("device", backend=self._name)
        except WorkerError as error:
            for cell in self._working():
                cell.fail("unavailable", error)
            return False
        self.result.gpu = device["name"]
        self.result.software_gpu = bool(device.get("fallback") or _SOFTWARE.search(device["name"]))
        return True

    def _survey(self) -> None:
        job, result, subject = self._job, self.result, self._subject
        watched = [replace(e, profiled=e.framework == ORT) for e in self._entrants.values()]
        self._looks = survey(job.new_page, watched, job.folder / "printed.json", result.log)
        ops = {n.name: n.op for n in subject.runner.model.graph.nodes} if subject else {}
        for cell in self._working():
            look = self._looks[cell.key]
            if look.error and "unsupported graph optimization level" in str(look.error):
                result.cells.remove(cell)
            elif look.error:
                cell.fail(look.error.kind, look.error)
            else:
                cell.version, cell.threads = look.facts["version"], look.facts["threads"]
                cell.nodes = look.nodes
        cells = [cell for cell in self._working() if cell.framework == ORT]
        for before, cell in pairwise(cells):
            if self._looks[cell.key].runs_the_same_as(self._looks[before.key]):
                cell.same_as = before.same_as or before.key
        for cell in cells:
            assert subject
            look = self._looks[cell.key]
            cell.differences = subject.compare(cell.key, look.outputs)
            if look.spans and not cell.same_as:
                job.spans[f"{self._name} {cell.level or ''}".strip()] = look.spans
                result.times += time_records(cell.level, look, ops) * (self._name != "wasm")
        if reason := next(filter(None, (self._looks[c.key].unprofiled for c in cells)), None):
            self._notes.append(f"There is no profile, so no times of nodes: {reason}.")
        if subject and cells and self._working()[-1].framework == TFJS:
            self._check_fairness(subject, cells[0], self._looks[TFJS].facts)

    def _check_fairness(self, subject: Subject, ours: Cell, other: Spec) -> None:
        sizes = sorted(math.prod(fed.shape) for fed in subject.feed.inputs)
        if sizes != sorted(map(math.prod, other["shapes"])):
            self._notes.append(
                f"TensorFlow.js was fed {other['shapes']}, which is not the size of ORT's inputs. "
                "Match them with tfjs.shape and ortweb.shape."
            )
        if ours.threads != other["threads"]:
            self._notes.append(
                f"The frameworks used different numbers of threads: ORT {ours.threads}, "
                f"TensorFlow.js {other['threads']}. Use --threads 1 to compare like with like."
            )

    def _derive(self) -> None:
        cells = [*takewhile(lambda cell: cell.level and cell.status == "ok", self.result.cells)]
        looks = {cell.key: self._looks[cell.key] for cell in cells}
        if self._name != "wasm" or not looks or not all(look.recording for look in looks.values()):
            return
        if len(looks["disable"].last_run) > _MAX_EVENTS_PER_RUN:
            self._notes.append("One run has too many node executions to attribute its gains.")
            return
        assert self._subject
        self._progress("wasm: deriving its graphs", 0.1)
        levels = derive_levels(self._subject.runner, looks, self._notes)
        self.result.agreement = verify(levels, looks)
        self._notes += filter(None, map(disagreement, self.result.agreement))
        self._profiling = Profiling(self._subject.runner, levels)
        # A level may change only weights or attributes, which a profile does not show.
        own = {level.name for level in levels if level.graph}
        for before, cell in pairwise(cells):
            if cell.same_as:
                cell.same_as = None if cell.key in own else before.same_as or before.key

    def _time(self) -> None:
        """After a failure, start again without the session that failed."""
        while timed := [self._entrants[c.key] for c in self._working() if not c.same_as]:
            entrants = [*timed, replace(timed[0], key=CONTROL)]
            if self._profiling and self._subject:
                events = len(self._looks["disable"].last_run)
                models = self._subject.model, self._subject.probe
                entrants += self._profiling.entrants(
                    self._runtime, *models, events, self._job.ablate
                )
            try:
                self.result.race = self._sample(entrants)
                return
            except EntrantError as error:
                self._drop(timed[0].key if error.key == CONTROL else error.key, error)
            except WorkerError as error:
                for cell in self._working():
                    cell.fail(error.kind, error)

    def _drop(self, key: str, error: WorkerError) -> None:
        for cell in self._working():
            if key in (cell.key, cell.same_as):
                cell.fail(error.kind, f"it ran once, but failed while being timed: {error}")
        if self._profiling and key != TFJS:
            self._profiling = None
            self._notes.append(f"Gains are not attributed, because '{key}' failed: {error}.")

    def _sample(self, entrants: list[Entrant]) -> Latencies:
        job, config = self._job, self._job.config
        counts = Counts(config.warmup_iteration, config.run_iteration)
        if config.min_queries and config.min_duration:
            counts = Counts(config.warmup_iteration, config.min_queries, config.min_duration)
        weights = self._subject.runner.model.weight_bytes if self._subject else 0
        sessions = sum("probe" not in entrant.key for entrant in entrants)
        together = fit_together(weights, sessions, None) and 2 * weights * sessions < _WASM_BYTES
        replicates: list[Replicate] = []
        race, order = Latencies(replicates, entrants[0].key), random.Random(job.seed)
        start, spent_s = time.monotonic(), 0.0
        while (pages := len(replicates)) < _MIN_PAGES or (
            not counts.runs
            and pages < _MAX_PAGES
            and spent_s * (1 + 1 / pages) < job.budget
            and not (pages >= _TIGHT_FROM and race.all_converged())
        ):
            done = min(pages / _MIN_PAGES, 1 if counts.runs else spent_s / max(job.budget, 1e-9), 1)
            self._progress(f"{self._name}: timing, page {pages + 1}", 0.2 + 0.8 * done)
            with job.new_page() as page:
                seconds = job.budget / _PLANNED_PAGES
                visited = run_page(page, entrants, counts, seconds, together, order)
            plain = (entrant.key for entrant in entrants if not entrant.profiled)
            replicates.append(Replicate({key: visited[key].samples_us for key in plain}, {}))
            if self._profiling:
                self._profiling.add_to(replicates[-1], visited)
            spent_s = time.monotonic() - start
        self._notes += [] if together else [TAKING_TURNS]
        return race

    def _explain(self) -> None:
        job, subject, profiling, race = self._job, self._subject, self._profiling, self.result.race
        if not (subject and profiling and race):
            return
        runner, first = subject.runner, self.result.cells[0]
        for cell in self._working():
            if wrong := next((d for d in cell.differences or () if not d.same), None):
                self._notes.append(
                    f"Outputs differ from native ORT's, first at level {cell.level}: "
                    f"{wrong.output}, {wrong.detail}."
                )
                break
        failed = next((c for c in self.result.cells if c.level and c.status != "ok"), None)
        baseline = self._looks["disable"].outputs
        self.capture = Capture(
            model=runner.model.label,
            file_nodes=len(runner.model.graph.nodes),
            environment=msgspec.structs.replace(
                runner.environment(),
                ort_version=f"Web {first.version or ''}".strip(),
                provider="wasm",
                provider_options={
                    "browser": job.browser,
                    "graphs_from": runner.environment().ort_version,
                },
                threads=first.threads,
            ),
            levels=profiling.levels,
            failure=self._failure(failed) if failed else None,
            inputs=subject.feed.inputs,
            assumed=subject.feed.assumed,
            seed=job.seed,
            deterministic=subject.native is not None,
            outputs=[
                found
                for level in profiling.levels[1:]
                if level.graph
                for found in subject.compare(level.name, self._looks[level.name].outputs, baseline)
                or ()
            ],
            replicates=list(race.replicates),
            ablated=job.ablate,
            executions=profiling.executions,
            warnings=self._notes,
            file_graph=runner.model.graph,
        )
        job.spans.update({f"wasm {level}": spans for level, spans in profiling.spans.items()})
        self.result.explanation = Explanation.of(self.capture)

    def _failure(self, cell: Cell) -> Failure:
        created = bool(self._looks[cell.key].facts)
        return Failure(cell.key, "run" if created else "create", cell.status, cell.message or "")
