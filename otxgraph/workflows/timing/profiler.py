"""The profiled sessions of a benchmark: whether and how long they run, and the profiler's cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from otxgraph.analysis.profiles import pause_us, summarize
from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import CPU, Replicate
from otxgraph.common.errors import WorkerError
from otxgraph.profiles.events import Recording
from otxgraph.profiles.node_table import node_table
from otxgraph.runtime import probe
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import CUDA, UnavailableError, try_cupti
from otxgraph.runtime.replicate import ConfigurationError, Timed
from otxgraph.runtime.runner import ModelRunner

# Even the fewest runs of a session must stay under ORT's limit of a million events.
_MAX_EVENTS_PER_RUN = 50_000
_SHAPE_WORK_ELEMENTS = 1024
PROBE, PROFILED_PROBE = "probe", "profiled probe"
_EVENTS = 15_000


@dataclass(frozen=True)
class Pilot:
    """How to profile.

    Attributes:
        calls: How often each node of the baseline ran in one inference.
        run_us: The baseline's rough latency.
        threads: For the profiled sessions.
    """

    events_per_run: int
    calls: Mapping[str, float]
    run_us: float
    threads: int | None
    kernel_source: Literal["cupti", "ort"] | None = None
    kernel_gap_us: float = 0.0


def run_pilot(runner: ModelRunner, feed: Feed) -> Pilot | None:
    """None, with a warning, if nodes cannot be timed one by one."""
    provider = runner.provider
    spec = runner.spec("disable", profile_prefix=str(runner.folder / "pilot"))
    with runner.open(spec, feed.values) as session:
        total_us = session.time(2).total_us[-1]
        recording = session.end_profile().read()
    last_run = len(recording.runs) - 1
    table = node_table(recording, [event.name for event in recording.nodes], [last_run])
    events, calls = int(table.calls.sum()), table.by_node(table.calls[0])
    # The profiler spends most of its time between nodes, but a device's time is not in them.
    run_us = float(table.host_us.sum()) if provider.name == CPU else total_us
    if recording.dropped or events > _MAX_EVENTS_PER_RUN:
        problem = "One run has too many node executions to profile."
    elif provider.name == CPU:
        return Pilot(events, calls, run_us, runner.options.threads)
    elif provider.effective.get("enable_cuda_graph") == "1":
        problem = "A replayed CUDA graph has no node times."
    elif recording.device:
        events += len(recording.device) // 2
        return Pilot(events, calls, run_us, _threads(runner, recording), "ort")
    elif provider.name != CUDA:
        problem = "This provider records no kernel times, and node times are only host time."
    else:
        try:
            gap_us = try_cupti(runner.worker, runner.probe, provider.options)
            return Pilot(events, calls, run_us, _threads(runner, recording), "cupti", gap_us)
        except UnavailableError as error:
            problem = f"{error}. Without it, node times are only host time."
    runner.warnings.append(
        f"{problem} Gains come from timing the optimizers one by one, which resolves less."
    )
    return None


def _threads(runner: ModelRunner, recording: Recording) -> int | None:
    """The profiler's cost per node grows with the thread pool, which shape work never uses."""
    on_cpu = (s for index, s in recording.shapes.items() if recording.nodes[index].provider == CPU)
    sizes = (math.prod(shape) for outputs in on_cpu for _, shape in outputs)
    return 1 if max(sizes, default=0) <= _SHAPE_WORK_ELEMENTS else runner.options.threads


def profiled_runs(events_per_run: int, most: int) -> float:
    """As many runs as keep a profile small."""
    return min(_EVENTS / max(events_per_run, 1), most)


def recording_of(timed: Mapping[str, Timed], key: str) -> Recording:
    """A profiled session's events.

    Raises:
        ConfigurationError: The profile lacks some runs.
    """
    session = timed[key]
    assert session.profile
    recording = session.profile.read()
    if len(recording.runs) != session.runs:
        message = f"ORT's profile holds {len(recording.runs)} of {session.runs} runs"
        raise ConfigurationError(key, WorkerError(message))
    return recording


def add_profiler_cost(replicate: Replicate, timed: Mapping[str, Timed]) -> None:
    """From the probe, which was timed with the profiler and without."""
    recording, kept = recording_of(timed, PROFILED_PROBE), timed[PROFILED_PROBE].kept
    slots = [event.slot for event in recording.nodes]
    reported_us = sum(summarize(recording, slots, probe.NODES, kept, ()).host_us)
    replicate.pause_us = pause_us(recording, kept)
    replicate.dispatch_us = round(float(typical(timed[PROBE].samples_us)) / probe.NODES, 3)
    replicate.overhead_us = round(max(reported_us / probe.NODES - replicate.dispatch_us, 0.0), 3)
