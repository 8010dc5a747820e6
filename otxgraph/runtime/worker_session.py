"""An InferenceSession in a worker."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from otxgraph.capture.records import CPU
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import require_room
from otxgraph.profiles.correlate import Activity, correlate
from otxgraph.profiles.events import Recording
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.runtime.client import Worker
from otxgraph.runtime.inputs.wire import from_wire, pack
from otxgraph.runtime.session import Runs, Session, SessionProfile, Values
from otxgraph.runtime.specs import SessionSpec

_TRACED_RUNS = 4
_ABOUT_THREADS = re.compile("intra_op|spinning|execution_mode|dynamic_block|denormal")
_keys = itertools.count()


@dataclass(frozen=True)
class Port:
    """An input or output, with the attributes of ORT's NodeArg."""

    name: str
    shape: list[int | str | None]
    type: str


class WorkerSession(Session):
    """Creates a session in a worker. A :class:`WorkerError` of its runs has the stage ``run``.

    Args:
        feed: What :meth:`time` runs on. On a GPU it is copied there once.

    Attributes:
        load_us: The time that creating it took.
    """

    def __init__(
        self, worker: Worker, spec: SessionSpec, feed: Mapping[str, Any] | None = None
    ) -> None:
        self.spec, self.key = spec, next(_keys)
        self._worker, self._feed = worker, feed
        # Sessions with one feed share its memory, and so its place in the caches.
        twin = next((key for key, held in worker.feeds.items() if held is feed), None)
        sent = {"feed": _packed(feed)} if twin is None and feed is not None else {"feed_of": twin}
        load_us, *ports = worker.request("open_session", key=self.key, spec=spec, **sent)
        worker.feeds[self.key] = feed
        self.load_us: float = load_us
        self._inputs, self._outputs = ([Port(*port) for port in side] for side in ports)

    def get_inputs(self) -> list[Port]:
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._outputs)

    def run(self, feed: Mapping[str, Any] | None = None) -> Values:
        """Run once, on its own feed or on another, and return every output."""
        outputs = self._run("run", 1, feed=None if feed is None else _packed(feed))
        return {name: from_wire(value) for name, value in outputs.items()}

    def run_sample(self, feed: Mapping[str, Any]) -> tuple[list[Any], float]:
        """What ``InferenceSession.run(None, feed)`` returns, and the microseconds that it took."""
        outputs, time_us = self._run("run_sample", 1, feed=dict(feed))
        return outputs, time_us

    def time(self, runs: int) -> Runs:
        samples, waited_us, serial = self._run("time_runs", runs, runs=runs)
        launch_us = [launch for _, launch in samples if launch is not None]
        return Runs([total for total, _ in samples], launch_us, waited_us, serial)

    def time_within(self, more_bytes: int) -> float | None:
        """Time one run. None if it was stopped for raising the worker's peak memory this much."""
        time_us: float | None = self._run("time_within", 1, more_bytes=more_bytes)
        return time_us

    def trace(self, runs: int) -> Activity:
        """Run under CUPTI."""
        return msgspec.convert(self._run("trace_runs", runs, runs=runs), Activity)

    def run_under_ncu(self) -> None:
        """Run once inside the range that Nsight Compute measures."""
        self._run("run_under_ncu", 1)

    def host_bytes(self) -> int | None:
        """How far the worker's peak memory is above what it held before this session."""
        grown: int | None = self._worker.request("host_bytes", key=self.key)
        return grown

    def end_profile(self) -> SessionProfile:
        # CUPTI slows every launch, so it comes after all that is timed on the host.
        activity = self.trace(1 + _TRACED_RUNS) if self.spec.traced else None
        path, start_ns = self.end_profile_file()
        traced = range(self.runs - _TRACED_RUNS, self.runs) if activity else ()
        return SessionProfile(partial(_read, path, start_ns, activity), traced)

    def end_profile_file(self) -> tuple[Path, int]:
        """The file that ORT wrote, and the profile's start in epoch nanoseconds."""
        path, start_ns = self._worker.request("end_profile", key=self.key)
        require_room(path)
        return Path(path), start_ns

    def close(self) -> None:
        if self.key in self._worker.feeds:
            del self._worker.feeds[self.key]
            self._run("close_session", 0)

    def _run(self, method: str, count: int, **arguments: Any) -> Any:
        self.runs += count
        try:
            return self._worker.request(method, key=self.key, **arguments)
        except WorkerError as error:
            error.stage = "run"
            raise


def has_global_pool(worker: Worker) -> bool:
    return bool(worker.request("can_share_threads"))


def can_share_threads(specs: Sequence[SessionSpec]) -> bool:
    """Whether one pool would serve each of these sessions as its own does."""
    return all(
        spec.provider == CPU
        and spec.threads == specs[0].threads
        and not any(map(_ABOUT_THREADS.search, spec.settings.config))
        and not any(map(_ABOUT_THREADS.search, spec.settings.changed_attributes()))
        for spec in specs
    )


def _packed(feed: Mapping[str, Any]) -> Values:
    return {name: pack(value) for name, value in feed.items()}


def _read(path: Path, start_ns: int, activity: Activity | None) -> Recording:
    recording = read_ort_profile(path)
    path.unlink()
    if activity:
        recording.device = correlate(recording, activity, start_ns)
        recording.dropped = activity.dropped
    return recording
