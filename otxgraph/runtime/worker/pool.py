"""One pool of threads for all sessions of this process."""

from __future__ import annotations

from typing import Any

import onnxruntime as ort

from .waits import thread_ids

_STOP_SPINNING = "session.force_spinning_stop"

# None until it is shared. Otherwise its threads, where the system lists them.
threads: set[str] | None = None


def can_share() -> bool:
    return hasattr(ort, "set_global_thread_pool_sizes")


def share(count: int | None) -> None:
    """Make the pool, if this ORT can. No session may be open."""
    global threads
    if threads is None and can_share():
        others = thread_ids()
        ort.set_global_thread_pool_sizes(count or 0, 1)
        threads = thread_ids() - others


def join(options: Any, config: dict[str, str]) -> None:
    """Give a session the shared pool, or else threads that stop spinning after each run."""
    if threads is not None:
        options.use_per_session_threads = False
        options.intra_op_num_threads = 0
    elif _STOP_SPINNING not in config:
        # They would spin for tens of milliseconds on the cores of the next session to be timed.
        options.add_session_config_entry(_STOP_SPINNING, "1")
