"""The few CUDA driver calls that ORT's Python API does not offer."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from uuid import UUID

GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")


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


def uuid(ordinal: int) -> str | None:
    """The UUID of a CUDA device. The instances of a MIG share an address, but each has its own."""
    driver, device, data = _driver(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver is None or driver.cuDeviceGet(ctypes.byref(device), ordinal) != 0:
        return None
    # The first version of this call gives the whole GPU's.
    return str(UUID(bytes=data.raw)) if driver.cuDeviceGetUuid_v2(data, device) == 0 else None


def uses_graph(provider_options: dict[str, str]) -> bool:
    """Whether a provider with these options replays a CUDA graph."""
    return any(provider_options.get(key, "").lower() in ("1", "true") for key in GRAPH_OPTIONS)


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
