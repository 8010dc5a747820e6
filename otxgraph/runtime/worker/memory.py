"""How much memory this process holds."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path


def resident_bytes() -> tuple[int | None, int | None]:
    """Now, and at most so far. None where the system does not say."""
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then the peak and current working set.
        head = 8 // ctypes.sizeof(ctypes.c_size_t)
        counters = (ctypes.c_size_t * (head + 8))()
        read = ctypes.windll.kernel32.K32GetProcessMemoryInfo
        if not read(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters)):
            return None, None
        return counters[head + 1], counters[head]
    if sys.platform == "linux":
        # getrusage would give the parent's peak, which Linux carries over an exec.
        try:
            lines = Path("/proc/self/status").read_text("latin-1").splitlines()
        except OSError:
            return None, None
        kib = {line[:5]: int(line.split()[1]) for line in lines if line[:5] in ("VmRSS", "VmHWM")}
        now, peak = (kib[key] * 1024 if key in kib else None for key in ("VmRSS", "VmHWM"))
        return now, peak
    import resource

    return None, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
