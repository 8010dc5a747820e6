"""How long a session's threads were ready to run while others had the cores. Linux only."""

from __future__ import annotations

import os
import threading
import time

_WATCHED = 8  # Of a large pool, a sample.
# Waking a sleeping pool thread also shows as a wait, and is part of any real run.
_WAKING_NS = 200_000
# Reading the counters would slow the next run of such a model, and a wait takes longer than this.
_SHORT_US = 1000


def thread_ids() -> set[str]:
    try:
        return set(os.listdir("/proc/self/task"))
    except OSError:
        return set()


class Waits:
    """Watches the calling thread and a pool."""

    def __init__(self, pool: set[str]) -> None:
        threads = [threading.get_native_id(), *sorted(pool)[:_WATCHED]]
        self._paths = [f"/proc/self/task/{thread}/schedstat" for thread in threads]
        self._last, self._busy_ns = self._read(), time.thread_time_ns()

    def _read(self) -> list[int]:
        totals = []
        for path in self._paths:
            try:
                with open(path, "rb", buffering=0) as file:
                    totals.append(int(file.read(96).split()[1]))
            except (OSError, IndexError, ValueError):
                totals.append(0)
        return totals

    def lap_us(self, run_us: float) -> float:
        """The caller's wait and the longest in the pool, during the run since the last lap."""
        away_ns = max(1000 * run_us - (time.thread_time_ns() - self._busy_ns), 0)
        if run_us < _SHORT_US:
            self._busy_ns = time.thread_time_ns()
            return 0.0
        earlier, self._last = self._last, self._read()
        own, *pool = (max(now - then, 0) for now, then in zip(self._last, earlier))
        longest = max((wait for wait in pool if wait > _WAKING_NS), default=0)
        self._busy_ns = time.thread_time_ns()
        # The caller may also have waited between two runs, or been away by its own choice.
        return round(min((min(own, away_ns) + longest) / 1000, run_us), 3)
