"""A first look at a backend: which sessions work, what they give, and which nodes they run."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from otxgraph.analysis.results.records import Record
from otxgraph.browser.chromium import Page
from otxgraph.browser.logs import Span, profile_spans, read_log, read_profile
from otxgraph.browser.specs import Entrant, decode_outputs
from otxgraph.browser.timing import close_session, open_session
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.profiles.events import NodeEvent, Recording

NewPage = Callable[[], AbstractContextManager[Page]]

_WARM_RUNS = _WATCHED_RUNS = 2


@dataclass
class Look:
    """One session, run a few times.

    Attributes:
        facts: What its framework says of itself.
        spans: Of the runs after its warm-up.
        unprofiled: Why it has no profile, although it runs.
    """

    facts: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    recording: Recording | None = None
    spans: list[Span] = field(default_factory=list)
    error: WorkerError | None = None
    unprofiled: str | None = None

    @property
    def last_run(self) -> list[NodeEvent]:
        if self.recording is None:
            return []
        return [node for node in self.recording.nodes if node.run == len(self.recording.runs) - 1]

    @property
    def nodes(self) -> int | None:
        ran = {(event.name, event.slot) for event in self.last_run}
        return len(ran or {span.name for span in self.spans if span.category == "node"}) or None

    def runs_the_same_as(self, other: "Look") -> bool:
        ours, theirs = (
            Counter((stem(event.name), event.op, event.provider) for event in look.last_run)
            for look in (self, other)
        )
        return bool(ours) and ours == theirs


def stem(name: str) -> str:
    """A node's name without the number that ORT adds, which differs between sessions."""
    return re.sub(r"(_token_\d+)+$", "", name)


def survey(
    new_page: NewPage, entrants: Sequence[Entrant], scratch: Path, log: list[str]
) -> dict[str, Look]:
    """Try each entrant. One that takes its page down leaves the rest a new page."""
    looks: dict[str, Look] = {}
    waiting = list(entrants)
    while waiting:
        try:
            with new_page() as page:
                while waiting:
                    looks[waiting[0].key] = _try(page, waiting[0], scratch)
                    log += [line for line in page.call("complaints") if line not in log]
                    del waiting[0]
        except WorkerError as error:
            looks[waiting.pop(0).key] = Look(error=error)
    return looks


def _try(page: Page, entrant: Entrant, scratch: Path) -> Look:
    look = Look()
    try:
        return _fill(look, page, entrant, scratch)
    except MachineError:
        raise
    except OtxgraphError as error:
        if isinstance(error, WorkerError) and error.kind != "error":
            raise
        if not entrant.profiled:
            return Look(look.facts, error=WorkerError(str(error)))
        # It may be only the profiler that fails.
        return replace(_try(page, replace(entrant, profiled=False), scratch), unprofiled=str(error))


def _fill(look: Look, page: Page, entrant: Entrant, scratch: Path) -> Look:
    look.facts = open_session(page, entrant)
    look.outputs = decode_outputs(page.call("outputs", key=entrant.key))
    if not entrant.profiled:
        close_session(page, entrant)
        return look
    page.call("time", key=entrant.key, runs=_WARM_RUNS - 1)
    page.call("watch", key=entrant.key)
    page.call("time", key=entrant.key, runs=_WATCHED_RUNS)
    printed = close_session(page, entrant)
    look.recording, look.spans = read_profile(printed, scratch), read_log(printed)
    if look.recording:
        look.spans += profile_spans(look.recording, _WARM_RUNS)
        look.spans += _device_spans(look.recording)
    runs = sum(span.name in ("model_run", "Session.run") for span in look.spans)
    if runs < _WATCHED_RUNS:
        problem = "the profiler's limit on events was reached" if look.spans else "none was printed"
        return Look(look.facts, look.outputs, unprofiled=problem)
    return look


def _device_spans(recording: Recording) -> list[Span]:
    """A build with ORT's native WebGPU provider puts GPU times in the profile, not in the log."""
    return [
        Span("gpu", event.name, None, event.duration_us, owner.name, owner.op)
        for event in recording.device
        if event.owner is not None and event.duration_us is not None
        if (owner := recording.nodes[event.owner]).run is not None and owner.run >= _WARM_RUNS
    ]


def time_records(level: str | None, look: Look, ops: dict[str, str]) -> list[Record]:
    """Each node's time per run. ``ops`` gives the op types that the log leaves out."""
    rows: dict[str | None, Record] = {}
    on_gpu = any(span.category == "gpu" for span in look.spans)
    providers = {event.name: event.provider for event in look.last_run}
    for span in look.spans:
        if span.category not in ("node", "gpu"):
            continue
        node = span.node if span.category == "gpu" else span.name
        blank = {"level": level, "node": node, "op": span.op or ops.get(node or "")}
        blank |= {"provider": providers.get(node or "")}
        row = rows.setdefault(node, {**blank, "host_us": [], "gpu_us": [], "programs": []})
        row["gpu_us" if span.category == "gpu" else "host_us"].append(span.duration_us)
        if span.category == "gpu" and span.name not in row["programs"]:
            row["programs"].append(span.name)
    for row in rows.values():
        row["host_us"] = math.fsum(row["host_us"]) / _WATCHED_RUNS if row["host_us"] else None
        row["gpu_us"] = math.fsum(row["gpu_us"]) / _WATCHED_RUNS if on_gpu else None
    return list(rows.values())
