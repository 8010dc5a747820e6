"""Keeping two measurements off one device, across the threads and processes of a machine."""

import getpass
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from otxgraph.common.errors import OtxgraphError

_VARIABLE = "OTXGRAPH_LOCK_DIR"
_POLL_S = 0.2


def _folder() -> Path:
    if sys.platform == "win32":
        default = Path(tempfile.gettempdir(), f"otxgraph-locks-{getpass.getuser()}")
    else:  # Not TMPDIR, which job schedulers set apart for each worker.
        default = Path(f"/tmp/otxgraph-locks-{os.getuid()}")
    folder = Path(os.environ.get(_VARIABLE) or default)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OtxgraphError(f"{folder}: cannot hold the device locks. Set {_VARIABLE}.")
    return folder


@contextmanager
def exclusive(find_gpu: Callable[[], str | None]) -> Iterator[str | None]:
    """Hold one GPU, or else the whole machine, and yield that GPU's address.

    Different GPUs may be held at once, but none together with the whole machine, since their
    launches need the CPU. The system frees the locks of a process that is killed.

    Args:
        find_gpu: Gives the GPU's PCI address, or None. It is called while the CPU is not in use.
    """
    folder = _folder()
    machine = FileLock(folder / "machine.lock")
    with ExitStack() as held:
        with machine.acquire(poll_interval=_POLL_S):
            gpu = find_gpu()
            if gpu is None:
                held.enter_context(machine)
                for path in folder.glob("gpu-*.lock"):
                    held.enter_context(FileLock(path).acquire(poll_interval=_POLL_S))
        while gpu is not None:
            lock = FileLock(folder / f"gpu-{re.sub(r'[^0-9a-z]', '-', gpu.lower())}.lock")
            # To wait for the GPU while holding the machine would keep the other GPUs idle.
            with machine.acquire(poll_interval=_POLL_S), suppress(Timeout):
                held.enter_context(lock.acquire(timeout=0))
                break
            time.sleep(_POLL_S)
        yield gpu
