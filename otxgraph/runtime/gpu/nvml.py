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
    """One GPU. Whatever it or its driver does not support reads as None.

    Args:
        parent: For a MIG instance, the whole GPU, whose clock and temperature it shares.
    """

    def __init__(self, handle: Any, parent: Any = None) -> None:
        self._handle, self._chip = handle, handle if parent is None else parent
        self.name: str | None = _optional(lambda: pynvml.nvmlDeviceGetName(handle))
        self.driver: str | None = _optional(pynvml.nvmlSystemGetDriverVersion)

    def free_bytes(self) -> int | None:
        return _optional(lambda: int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).free))

    def sample(self) -> GpuSample:
        """Read the GPU while one worker is using it."""
        handle, chip = self._handle, self._chip
        reasons = _optional(lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(chip))
        if reasons is None:  # Its name before driver 535.
            reasons = _optional(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(chip))
        # In a container NVML gives the host's process ids, so ours is counted off, not looked for.
        processes = _optional(lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)))
        return GpuSample(
            utilization_percent=_optional(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
            memory_bytes=_optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used),
            power_w=_optional(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
            sm_clock_mhz=_optional(
                lambda: pynvml.nvmlDeviceGetClockInfo(chip, pynvml.NVML_CLOCK_SM)
            ),
            temperature_c=_optional(
                lambda: pynvml.nvmlDeviceGetTemperature(chip, pynvml.NVML_TEMPERATURE_GPU)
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


def gpu_uuid(worker: Worker, provider: str, options: Mapping[str, str]) -> str | None:
    """The UUID of that GPU, or of the MIG instance of it."""
    if provider not in (CUDA, TENSORRT):
        return None
    return worker.gpu_uuid(int(options.get("device_id", 0)))


@contextmanager
def open_gpu(uuid: str | None) -> Iterator[Gpu | None]:
    """The GPU or MIG instance with a UUID, or None without one or without NVML."""
    if uuid is None or _optional(lambda: pynvml.nvmlInit() or True) is None:
        yield None
        return
    try:
        # NVML wants to be told which of the two it is, and CUDA does not say.
        yield _optional(lambda: _instance(uuid)) or _optional(lambda: _whole(uuid))
    finally:
        _optional(pynvml.nvmlShutdown)


def _instance(uuid: str) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
    return Gpu(
        handle, _optional(lambda: pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle))
    )


def _whole(uuid: str) -> Gpu:
    return Gpu(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
