"""The device as a whole: how busy each level keeps it, and what state it was in."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from otxgraph.capture.records import Capture, GpuSample

_KERNEL_BOUND, _LAUNCH_BOUND = 0.8, 0.5


@dataclass(frozen=True)
class LevelUse:
    """One level's device work per inference, against its unprofiled latency."""

    kernel_us: float
    launches: float
    unattributed_us: float
    idle_us: float
    bound: Literal["kernels", "launches", "both"]


@dataclass(frozen=True)
class GpuState:
    """NVML's readings during the timed runs. A field that the card does not report is None."""

    mean_utilization_percent: float | None
    peak_memory_bytes: int | None
    mean_power_w: float | None
    min_sm_clock_mhz: int | None
    max_sm_clock_mhz: int | None
    peak_temperature_c: int | None
    throttled: list[str]
    other_processes: int | None


def level_use(capture: Capture, level: str, latency_us: float) -> LevelUse | None:
    """None without a source of kernel times."""
    if capture.kernel_source is None:
        return None
    profiles = [replicate.profiles[level] for replicate in capture.replicates]
    unattributed = fmean(profile.unattributed_us or 0.0 for profile in profiles)
    kernel_us = fmean(sum(profile.device_us or ()) for profile in profiles) + unattributed
    busy = kernel_us / latency_us
    return LevelUse(
        kernel_us=kernel_us,
        launches=fmean(sum(profile.launches or ()) for profile in profiles),
        unattributed_us=unattributed,
        idle_us=max(latency_us - kernel_us, 0.0),
        bound="kernels"
        if busy >= _KERNEL_BOUND
        else "launches"
        if busy <= _LAUNCH_BOUND
        else "both",
    )


def gpu_state(samples: list[GpuSample]) -> GpuState | None:
    """None if NVML was not read."""
    if not samples:
        return None

    def known(field: str) -> list[int]:
        return [value for sample in samples if (value := getattr(sample, field)) is not None]

    utilization, power = known("utilization_percent"), known("power_w")
    reasons = Counter(reason for sample in samples for reason in sample.throttled or ())
    return GpuState(
        mean_utilization_percent=fmean(utilization) if utilization else None,
        peak_memory_bytes=max(known("memory_bytes"), default=None),
        mean_power_w=fmean(power) if power else None,
        min_sm_clock_mhz=min(known("sm_clock_mhz"), default=None),
        max_sm_clock_mhz=max(known("sm_clock_mhz"), default=None),
        peak_temperature_c=max(known("temperature_c"), default=None),
        throttled=[reason for reason, _ in reasons.most_common()],
        other_processes=max(known("other_processes"), default=None),
    )
