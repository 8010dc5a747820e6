"""What the device did: for some nodes, for a whole level, and in what state it was."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean

import numpy as np
from msgspec.structs import astuple, replace

from otxgraph.analysis.attribution.costs import NodeTimes
from otxgraph.analysis.attribution.rows import Bound, FallbackRow, GpuRow, KernelRow, TimedLevelRow
from otxgraph.analysis.rows import NodeRow
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.records import Capture, Counters, GpuSample, distinct
from otxgraph.model import ops

# Kernel time, launches and idle time, as a TimesRow has them for each side.
DeviceUse = tuple[float | None, float | None, float | None]
_KERNEL_BOUND, _LAUNCH_BOUND = 0.8, 0.5


def device_use(times: NodeTimes, costs: Floats, shares: Mapping[int, float]) -> DeviceUse:
    """The device use of some of a level's nodes, given by position with the share that counts."""
    if times.kernels is None or times.launches is None:
        return None, None, None
    kernel_us, cost_us = shared_total(times.kernels, shares), shared_total(costs, shares)
    return kernel_us, shared_total(times.launches, shares), max(cost_us - kernel_us, 0.0)


def shared_total(values: Floats, shares: Mapping[int, float]) -> float:
    """The sum of some nodes' shares of a figure, averaged over replicates."""
    return float(values[:, list(shares)].mean(axis=0) @ np.array(list(shares.values())))


def with_device_work(row: TimedLevelRow, capture: Capture, measured: str) -> TimedLevelRow:
    """Add the device work of the level that was measured for it, if kernels were timed."""
    if capture.kernel_source is None:
        return row
    profiles = [replicate.profiles[measured] for replicate in capture.replicates]
    unattributed = fmean(profile.unattributed_us or 0.0 for profile in profiles)
    kernel_us = fmean(sum(profile.device_us or ()) for profile in profiles) + unattributed
    return replace(
        row,
        kernel_us=kernel_us,
        launches=fmean(sum(profile.launches or ()) for profile in profiles),
        unattributed_us=unattributed,
        idle_us=max(row.latency_us - kernel_us, 0.0),
        bound=_bound(kernel_us / row.latency_us),
    )


def _bound(busy: float) -> Bound:
    if busy >= _KERNEL_BOUND:
        return "kernels"
    return "launches" if busy <= _LAUNCH_BOUND else "both"


def kernel_rows(capture: Capture) -> list[KernelRow]:
    """The device work of one inference at each measured level, in launch order."""
    return [
        KernelRow(level, k.node, k.kind, k.name, k.duration_us, k.bytes, *counters)
        for level, execution in capture.executions.items()
        for k in execution.kernels
        for counters in [astuple(k.counters or Counters())]
    ]


def cpu_fallback(capture: Capture) -> FallbackRow | None:
    level, graph = distinct(capture.levels)[-1]
    execution = capture.executions.get(level.name)
    names = execution.on_cpu if execution else capture.cpu_reasons
    nodes = [NodeRow.of(graph.by_name[name]) for name in names if name in graph.by_name]
    if not nodes:
        return None
    copies = [NodeRow.of(node) for node in graph.nodes if node.op in ops.MEMCPY]
    return FallbackRow(nodes, copies, capture.cpu_reasons)


def gpu_state(samples: list[GpuSample]) -> GpuRow | None:
    """None if NVML was not read."""
    if not samples:
        return None

    def known(field: str) -> list[int]:
        return [value for sample in samples if (value := getattr(sample, field)) is not None]

    utilization, power = known("utilization_percent"), known("power_w")
    reasons = Counter(reason for sample in samples for reason in sample.throttled or ())
    return GpuRow(
        mean_utilization_percent=fmean(utilization) if utilization else None,
        peak_memory_bytes=max(known("memory_bytes"), default=None),
        mean_power_w=fmean(power) if power else None,
        min_sm_clock_mhz=min(known("sm_clock_mhz"), default=None),
        max_sm_clock_mhz=max(known("sm_clock_mhz"), default=None),
        peak_temperature_c=max(known("temperature_c"), default=None),
        throttled=[reason for reason, _ in reasons.most_common()],
        other_processes=max(known("other_processes"), default=None),
    )
