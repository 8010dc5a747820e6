"""The cells of a backend, and their first trial: which work, what they give, what they run."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import optional_figures
from otxgraph.browser.rows import CellRow, NodeTimeRow, OutputsRow
from otxgraph.browser.session import BrowserSession, Build, PageHost
from otxgraph.browser.spans import Span, profile_spans, read_log
from otxgraph.browser.specs import OrtSpec, PageSpec
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.common.groups import grouped
from otxgraph.profiles.events import NodeEvent, Recording
from otxgraph.runtime.session import Values

_WARM_RUNS = _PROFILED_RUNS = 2


@dataclass
class Trial:
    """One session, run a few times.

    Attributes:
        last_run: The nodes of its last run, if ORT's own profiler recorded them.
        spans: Of the runs after its warm-up.
        unprofiled: Why it has no profile, although it runs.
    """

    build: Build = field(default_factory=Build)
    outputs: Values = field(default_factory=dict)
    last_run: list[NodeEvent] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    unprofiled: str | None = None

    @property
    def nodes(self) -> int | None:
        ran = {(event.name, event.slot) for event in self.last_run}
        return len(ran or {span.name for span in self.spans if span.category == "node"}) or None

    def runs_the_same_as(self, other: "Trial") -> bool:
        ours, theirs = (
            Counter((stem(event.name), event.op, event.provider) for event in trial.last_run)
            for trial in (self, other)
        )
        return bool(ours) and ours == theirs


@dataclass
class Cell:
    """One framework at one level, if it has levels. :class:`CellRow` describes its fields.

    Attributes:
        stage: Whether it failed while its session was being created or run.
    """

    framework: str
    level: str | None = None
    status: str = "ok"
    message: str | None = None
    stage: Literal["create", "run"] = "run"
    same_as: str | None = None
    trial: Trial = field(default_factory=Trial)
    outputs: OutputsRow | None = None

    @property
    def key(self) -> str:
        return self.level or self.framework

    @property
    def timed_as(self) -> str:
        return self.same_as or self.key

    def fail(self, status: str, message: object) -> "Cell":
        self.status, self.message = status, str(message).rstrip(".")
        return self

    def row(self, backend: str, latencies: Latencies | None) -> CellRow:
        timed, key = latencies if self.status == "ok" else None, self.timed_as
        gain = None
        if timed and self.level and self.key != timed.baseline:
            gain = timed.gain(timed.baseline, key)
        return CellRow(
            *optional_figures(gain),
            framework=self.framework,
            backend=backend,
            level=self.level,
            status=self.status,
            message=self.message,
            version=self.trial.build.version,
            threads=self.trial.build.threads,
            nodes=self.trial.nodes,
            same_as=self.same_as,
            latency_us=timed.latency_us(key) if timed else None,
            runs=len(timed.runs(key)) if timed else None,
            percentiles_us=timed.percentiles_us(key) if timed else None,
            outputs=self.outputs,
        )


def stem(name: str) -> str:
    """A node's name without the number that ORT adds, which differs between sessions."""
    return re.sub(r"(_token_\d+)+$", "", name)


def survey(host: PageHost, cells: Sequence[Cell], specs: Mapping[str, PageSpec]) -> list[str]:
    """Give each cell its trial or its failure. Returns the pages' complaints."""
    host.complaints.clear()
    with host:
        for cell in cells:
            try:
                cell.trial = _try(host, specs[cell.key])
            except WorkerError as error:
                cell.fail(error.kind, error)
                cell.stage = error.stage
                if _took_the_page_down(error):
                    host.restart()
    return list(dict.fromkeys(host.complaints))


def _try(host: PageHost, spec: PageSpec) -> Trial:
    """With the profiler and, if that fails, without: it may be only the profiler that fails."""
    unprofiled = None
    if isinstance(spec, OrtSpec):
        try:
            return _profile(host.open(replace(spec, profiled=True)))
        except OtxgraphError as error:
            if _took_the_page_down(error) or isinstance(error, MachineError):
                raise
            unprofiled = str(error)
    session = host.open(spec)
    outputs = session.run()
    session.close()
    return Trial(session.build, outputs, unprofiled=unprofiled)


def _took_the_page_down(error: OtxgraphError) -> bool:
    return isinstance(error, WorkerError) and error.kind != "error"


def _profile(session: BrowserSession) -> Trial:
    outputs = session.run()
    session.time(_WARM_RUNS - 1)
    session.start_gpu_log()
    session.time(_PROFILED_RUNS)
    recording = session.end_profile().read()
    spans = read_log(session.printed) + profile_spans(recording, _WARM_RUNS)
    spans += _device_spans(recording)
    if sum(span.name in ("model_run", "Session.run") for span in spans) < _PROFILED_RUNS:
        problem = "the profiler's limit on events was reached" if spans else "none was printed"
        return Trial(session.build, outputs, unprofiled=problem)
    last_run = [node for node in recording.nodes if node.run == len(recording.runs) - 1]
    return Trial(session.build, outputs, last_run, spans)


def _device_spans(recording: Recording) -> list[Span]:
    """A build with ORT's native WebGPU provider puts GPU times in the profile, not in the log."""
    return [
        Span("gpu", event.name, None, event.duration_us, owner.name, owner.op)
        for event in recording.device
        if event.owner is not None and event.duration_us is not None
        if (owner := recording.nodes[event.owner]).run is not None and owner.run >= _WARM_RUNS
    ]


def node_times(level: str | None, trial: Trial, ops: Mapping[str, str]) -> list[NodeTimeRow]:
    """Each node's time per run. ``ops`` gives the op types that the log leaves out."""
    timed = (span for span in trial.spans if span.category in ("node", "gpu"))
    by_node = grouped(timed, lambda span: span.node if span.category == "gpu" else span.name)
    has_timers = any(span.category == "gpu" for span in trial.spans)
    providers = {event.name: event.provider for event in trial.last_run}
    rows = []
    for node, spans in by_node.items():
        on_host = [span for span in spans if span.category == "node"]
        on_gpu = [span for span in spans if span.category == "gpu"]
        rows.append(
            NodeTimeRow(
                level,
                node,
                op=spans[0].op or ops.get(node or ""),
                provider=providers.get(node or ""),
                host_us=_per_run_us(on_host) if on_host else None,
                gpu_us=_per_run_us(on_gpu) if has_timers else None,
                programs=list(dict.fromkeys(span.name for span in on_gpu)),
            )
        )
    return rows


def _per_run_us(spans: list[Span]) -> float:
    return math.fsum(span.duration_us for span in spans) / _PROFILED_RUNS
