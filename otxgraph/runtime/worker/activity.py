"""CUPTI activity records, because stock onnxruntime-gpu wheels write no Kernel events."""

from __future__ import annotations

import ctypes
import functools
import time
from typing import Any

_BUFFER_BYTES = 8 << 20
_FLUSH_FORCED = 1


class Recorder:
    """Records device work and the API calls that launched it. Make one per process."""

    def __init__(self) -> None:
        from cupti import cupti

        self._cupti = cupti
        kind = cupti.ActivityKind
        # KERNEL would serialize kernels. cuBLAS and cuDNN launch through the driver API.
        self._work = {kind.CONCURRENT_KERNEL: "kernel", kind.MEMCPY: "copy", kind.MEMSET: "memset"}
        self._kinds = [*self._work, kind.RUNTIME, kind.DRIVER]
        self._calls: list[list[int]] = []
        self._records: list[list[Any]] = []
        # The default is pthread_self(); ORT's profile has the system's thread id.
        cupti.set_thread_id_type(cupti.ActivityThreadIdType.SYSTEM)
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._completed)

    def start(self) -> None:
        self._calls, self._records = [], []
        for kind in self._kinds:
            self._cupti.activity_enable(kind)

    def stop(self) -> dict[str, Any]:
        """Everything since :meth:`start`. The device must be idle, or records lack their times."""
        for kind in self._kinds:
            self._cupti.activity_disable(kind)
        self._cupti.activity_flush_all(_FLUSH_FORCED)
        dropped = ctypes.c_size_t()
        self._cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        launched = {record[0] for record in self._records}
        return {
            "calls": [call for call in self._calls if call[0] in launched],
            "work": self._records,
            "dropped": dropped.value,
            "to_epoch_ns": self._clock_offset(),
        }

    def _completed(self, activities: Any) -> None:
        for record in activities:
            kind = self._work.get(record.kind)
            if kind is None:
                self._calls.append(
                    [record.correlation_id, record.thread_id, record.start, record.end]
                )
                continue
            if kind == "copy":
                name = "Memcpy " + self._cupti.ActivityMemcpyKind(record.copy_kind).name
            else:
                name = demangle(record.name) if kind == "kernel" else "Memset"
            size = None if kind == "kernel" else record.bytes
            self._records.append(
                [record.correlation_id, kind, name, record.start, record.end, size]
            )

    def _clock_offset(self) -> int:
        """CUPTI's clock is the epoch's on Linux but not under WSL. Use the quickest reading."""
        readings = []
        for _ in range(20):
            before, stamp, after = time.time_ns(), self._cupti.get_timestamp(), time.time_ns()
            readings.append((after - before, (before + after) // 2 - int(stamp)))
        return min(readings)[1]


@functools.cache
def demangle(symbol: str) -> str:
    """A C++ name as people read it; the symbol itself where that cannot be had."""
    if not symbol.startswith("_Z"):
        return symbol
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return symbol
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, None)
    if not address:
        return symbol
    name = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return name
