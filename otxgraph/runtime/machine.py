"""Facts about the host."""

import functools
import importlib.metadata
import math
import os
import platform
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from otxgraph.capture.records import Environment

CGROUP = Path("/sys/fs/cgroup")
_QUOTAS = ("cpu.max", "cpu.max"), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


@functools.cache
def cpu_name() -> str:
    """Times are compared only between equal names, and ``arm`` alone would fit any Mac."""
    name = ""
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            name = subprocess.check_output(command, encoding="utf-8", timeout=30).strip()
        else:
            name = _name_in(Path("/proc/cpuinfo").read_text("utf-8", errors="replace"))
    return name or platform.processor() or platform.machine()


def _name_in(cpuinfo: str) -> str:
    """Linux on Arm has no model name, only the numbers of the maker and the part."""
    pairs = (line.partition(":") for line in reversed(cpuinfo.splitlines()))
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    if "model name" not in fields and "CPU part" in fields:
        return f"Arm implementer {fields.get('CPU implementer')} part {fields['CPU part']}"
    return fields.get("model name", "")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def thread_limit() -> int | None:
    """The cores that CPU affinity and a container's quota leave, if ORT would take more.

    ORT's default is a thread for each physical core of the machine, pinned to that core.
    """
    allowed = usable_cores()
    for quota_file, period_file in _QUOTAS:
        with suppress(OSError, ValueError):  # No such controller, or a quota of "max".
            quota = int((CGROUP / quota_file).read_bytes().split()[0])
            period = int((CGROUP / period_file).read_bytes().split()[-1])
            allowed = min(allowed, math.ceil(quota / period)) if quota > 0 else allowed
    if allowed >= (os.cpu_count() or 1):
        return None
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def available_bytes() -> int:
    """Memory that can be taken without swapping, and within a container's limit."""
    try:
        available = int(psutil.virtual_memory().available)
    except OSError:  # A sandbox without /proc.
        available = 4 << 30
    try:
        return min(available, int((CGROUP / "memory.max").read_bytes()))
    except (OSError, ValueError):
        return available


def describe_machine() -> Environment:
    """An environment in which ORT has no part."""
    try:
        version = importlib.metadata.version("otxgraph")
    except importlib.metadata.PackageNotFoundError:
        version = "unknown"
    return Environment(
        otxgraph_version=version,
        ort_version="",
        provider="",
        provider_options={},
        threads=None,
        cpu=cpu_name(),
        cores=usable_cores(),
        system=f"{platform.system()} {platform.machine()}",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
    )
