"""TRANSITIONAL: requests whose callers are moving to sessions."""

from __future__ import annotations

from typing import Any

from . import memory, reference, runner, values


class Old:
    _feeds: dict[str, dict[str, Any]]
    _runners: dict[str, runner.Runner]

    def trial_import_reference(self) -> None:
        reference.load()

    def trial_reference(self, path: str) -> dict[str, Any]:
        return reference.evaluate(path)

    def memory(self) -> list[int | None]:
        """This process's resident bytes: now, and at most so far."""
        return [*memory.resident_bytes()]

    def set_feed(self, name: str, feed: dict[str, Any]) -> None:
        self._feeds[name] = feed

    def open(self, key: str, spec: dict[str, Any], feed: str) -> float:
        """Returns the microseconds that creating the session took."""
        self._runners[key] = runner.Runner(spec, self._feeds[feed])
        return self._runners[key].load_us

    def outputs(self, key: str) -> dict[str, Any]:
        return values.run(self._runners[key].session, self._runners[key].feed or {})

    def time(self, key: str, runs: int) -> list[tuple[float, float | None]]:
        return self._runners[key].time(runs)

    def visit(self, key: str, runs: int) -> list[Any]:
        return [*self._runners[key].time_with_waits(runs)]

    def close(self, key: str) -> list[Any]:
        """Returns the profile's path, or ``""``, and its start in epoch nanoseconds."""
        session = self._runners.pop(key).session
        start = session.get_profiling_start_time_ns()
        return [session.end_profiling(), start]
