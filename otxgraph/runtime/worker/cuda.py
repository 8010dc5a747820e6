"""The few CUDA driver calls that ORT's Python API does not offer."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None


def device_count() -> int:
    """GPUs that this process may use; 0 without a driver."""
    driver, count = _driver(), ctypes.c_int()
    return count.value if driver and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def bus_id(ordinal: int) -> str | None:
    """The PCI address of a CUDA device.

    NVML numbers GPUs differently and ignores CUDA_VISIBLE_DEVICES; the address is the same.
    """
    driver, device, text = _driver(), ctypes.c_int(), ctypes.create_string_buffer(32)
    if driver is None or driver.cuDeviceGet(ctypes.byref(device), ordinal) != 0:
        return None
    return text.value.decode() if driver.cuDeviceGetPCIBusId(text, len(text), device) == 0 else None


@contextlib.contextmanager
def profiler_range() -> Iterator[None]:
    """The part that Nsight Compute measures under ``--profile-from-start off``."""
    driver = _driver()
    if driver is None or driver.cuProfilerStart() != 0:
        raise RuntimeError("cuProfilerStart failed: no CUDA context is current")
    try:
        yield
    finally:
        driver.cuProfilerStop()
