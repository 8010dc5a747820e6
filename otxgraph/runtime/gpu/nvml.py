"""The GPU's state, through NVML."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import pynvml

from otxgraph.capture.records import GpuSample
from otxgraph.runtime.client import Worker
from otxgraph.runtime.providers import CUDA, TENSORRT

_PERIOD_S = 0.1
# Bits of nvmlClocksEventReasons. Idling and clocks that someone set are not throttling.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "software thermal limit",
    0x40: "hardware thermal limit",
    0x80: "power brake",
}

_T = TypeVar("_T")


def _optional(read: Callable[[], _T]) -> _T | None:
    try:
        return read()
    except pynvml.NVMLError:
        return None


class Gpu:
    """One GPU. Whatever it or its driver does not support reads as None."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.name: str | None = _optional(lambda: pynvml.nvmlDeviceGetName(handle))
        self.driver: str | None = _optional(pynvml.nvmlSystemGetDriverVersion)

    def free_bytes(self) -> int | None:
        return _optional(lambda: int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).free))

    def sample(self) -> GpuSample:
        """Read the GPU while one worker is using it."""
        handle = self._handle
        reasons = _optional(lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle))
        if reasons is None:  # Its name before driver 535.
            reasons = _optional(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))
        # In a container NVML gives the host's process ids, so ours is counted off, not looked for.
        processes = _optional(lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)))
        return GpuSample(
            utilization_percent=_optional(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
            memory_bytes=_optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used),
            power_w=_optional(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
            sm_clock_mhz=_optional(
                lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
            ),
            temperature_c=_optional(
                lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
            ),
            throttled=None
            if reasons is None
            else [w for b, w in _THROTTLES.items() if reasons & b],
            other_processes=None if processes is None else max(processes - 1, 0),
        )

    @contextmanager
    def sampling(self, samples: list[GpuSample]) -> Iterator[None]:
        """Append readings to ``samples`` from a background thread while the block runs."""
        done = threading.Event()

        def loop() -> None:
            samples.append(self.sample())
            while not done.wait(_PERIOD_S):
                samples.append(self.sample())

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def gpu_address(worker: Worker, provider: str, options: Mapping[str, str]) -> str | None:
    """The PCI address of the NVIDIA GPU that a provider uses with these options, if any."""
    if provider not in (CUDA, TENSORRT):
        return None
    return worker.bus_id(int(options.get("device_id", 0)))


@contextmanager
def open_gpu(bus_id: str | None) -> Iterator[Gpu | None]:
    """The GPU at a PCI address, or None without an address or without NVML."""
    if bus_id is None or _optional(lambda: pynvml.nvmlInit() or True) is None:
        yield None
        return
    try:
        yield _optional(lambda: Gpu(pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)))
    finally:
        _optional(pynvml.nvmlShutdown)
