"""The worker's requests. Each public method of :class:`Server` is one."""

from __future__ import annotations

import platform
import time
from typing import IO, Any

import onnxruntime as ort

from . import (
    activity,
    cuda,
    memory,
    outside,
    pieces,
    plugins,
    pool,
    reference,
    sessions,
    timing,
    tools,
    values,
    wire,
)


class Server:
    bus_id = staticmethod(cuda.bus_id)
    gpu_uuid = staticmethod(cuda.uuid)
    installed_plugins = staticmethod(plugins.installed)
    register_plugin = staticmethod(plugins.register)
    can_share_threads = staticmethod(pool.can_share)
    share_threads = staticmethod(pool.share)
    rewrite = staticmethod(tools.rewrite)
    outside_optimizers = staticmethod(outside.optimizers)
    transform = staticmethod(outside.transform)
    import_reference = staticmethod(reference.load)
    evaluate_reference = staticmethod(reference.evaluate)

    def __init__(self) -> None:
        self.opened: dict[int, timing.TimedSession] = {}
        self._recorder: activity.Recorder | None = None
        self._pieces: pieces.TimedPieces | None = None
        self._draws: dict[str, Any] = {}

    def describe(self) -> dict[str, Any]:
        return {
            "version": ort.__version__,
            "python": platform.python_version(),
            "providers": ort.get_available_providers(),
            "levels": sessions.levels(),
            "gpus": cuda.device_count(),
            "file": ort.__file__,
        }

    def create(self, spec: dict[str, Any]) -> dict[str, str]:
        """Create a session and drop it. Returns its provider's options as they took effect."""
        return dict(sessions.create(spec).get_provider_options().get(spec["provider"], {}))

    def assignment(self, spec: dict[str, Any]) -> list[Any] | None:
        """Each part of the graph as a provider took it, or None if this ORT cannot tell."""
        if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
            return None
        config = {**spec["config"], "session.record_ep_graph_assignment_info": "1"}
        session = sessions.create({**spec, "config": config})
        return [
            [part.ep_name, [[node.name, node.op_type, node.domain] for node in part.get_nodes()]]
            for part in session.get_provider_graph_assignment_info()
        ]

    def open_session(
        self,
        key: int,
        spec: dict[str, Any],
        feed: dict[str, Any] | None = None,
        feed_of: int | None = None,
    ) -> list[Any]:
        """Returns the microseconds that it took, and then the inputs and the outputs."""
        feed = feed if feed_of is None else self.opened[feed_of].feed
        self.opened[key] = opened = timing.TimedSession(spec, feed)
        sides = opened.session.get_inputs(), opened.session.get_outputs()
        return [opened.load_us, *([[v.name, v.shape, v.type] for v in side] for side in sides)]

    def run(self, key: int, feed: dict[str, Any] | None) -> dict[str, Any]:
        opened = self.opened[key]
        return values.run(opened.session, (opened.feed or {}) if feed is None else feed)

    def run_sample(self, key: int, feed: dict[str, Any]) -> tuple[list[Any], float]:
        session = self.opened[key].session
        start = time.perf_counter_ns()
        result = session.run(None, feed)
        return result, (time.perf_counter_ns() - start) / 1000

    def time_runs(self, key: int, runs: int) -> list[Any]:
        return [*self.opened[key].time_with_waits(runs)]

    def time_within(self, key: int, more_bytes: int) -> float | None:
        return self.opened[key].time_within(more_bytes)

    def record_pieces(self, specs: dict[int, Any], sides: list[dict[str, Any]]) -> list[Any]:
        return pieces.record(specs, sides, self._draws)

    def open_pieces(self, specs: list[dict[str, Any]], plans: list[dict[str, Any]]) -> None:
        self._pieces = pieces.TimedPieces(specs, plans)

    def time_pieces(self, plans: list[int]) -> list[Any]:
        assert self._pieces
        return self._pieces.time(plans)

    def close_pieces(self) -> None:
        self._pieces = None

    def trace_runs(self, key: int, runs: int) -> dict[str, Any]:
        self._recorder = self._recorder or activity.Recorder()
        self._recorder.start()
        try:
            self.opened[key].time(runs)
        finally:
            records = self._recorder.stop()
        return records

    def run_under_ncu(self, key: int) -> None:
        with cuda.profiler_range():
            self.opened[key].time(1)

    def host_bytes(self, key: int) -> int | None:
        before, peak = self.opened[key].bytes_before, memory.resident_bytes()[1]
        return None if before is None or peak is None else peak - before

    def end_profile(self, key: int) -> list[Any]:
        """Returns the profile's path, and its start in epoch nanoseconds."""
        session = self.opened[key].session
        start = session.get_profiling_start_time_ns()
        return [session.end_profiling(), start]

    def close_session(self, key: int) -> None:
        del self.opened[key]


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    ort.set_default_logger_severity(2)
    server = Server()
    while True:
        try:
            method, arguments = wire.receive(requests)
        except EOFError:
            return
        try:
            wire.send(replies, {"result": getattr(server, method)(**arguments)})
        except Exception as error:  # ORT's exception classes share no base.
            wire.send(replies, {"error": str(error) or type(error).__name__})
