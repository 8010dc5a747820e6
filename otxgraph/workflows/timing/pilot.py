"""A trial profile of the baseline, to decide how this model's nodes can be timed here."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from otxgraph.capture.records import CPU
from otxgraph.profiles.events import Recording
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import CUDA, UnavailableError, try_cupti
from otxgraph.runtime.runner import ModelRunner

# Even the fewest runs of a session must stay under ORT's limit of a million events.
_MAX_EVENTS_PER_RUN = 50_000
_SHAPE_WORK_ELEMENTS = 1024


@dataclass(frozen=True)
class Pilot:
    """How to profile.

    Attributes:
        calls: How often each node of the baseline ran in one inference.
        run_us: The baseline's rough latency.
        threads: For the profiled sessions.
    """

    events_per_run: int
    calls: Counter[str]
    run_us: float
    threads: int | None
    kernel_source: Literal["cupti", "ort"] | None = None
    kernel_gap_us: float = 0.0


def run_pilot(runner: ModelRunner, feed: Feed) -> Pilot | None:
    """None, with a warning, if nodes cannot be timed one by one."""
    worker, provider = runner.worker, runner.provider
    spec = runner.spec("disable", profile_prefix=str(runner.folder / "pilot"))
    worker.call("set_feed", name="model", feed=feed.values)
    worker.call("open", key="pilot", spec=spec, feed="model")
    total_us = worker.call("time", key="pilot", runs=2)[-1][0]
    recording = read_ort_profile(Path(worker.call("close", key="pilot")[0]))
    last = [node for node in recording.nodes if node.run == len(recording.runs) - 1]
    events, calls = len(last), Counter(node.name for node in last)
    # The profiler spends most of its time between nodes, but a device's time is not in them.
    run_us = sum(node.self_us for node in last) if provider.name == CPU else total_us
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
            gap_us = try_cupti(worker, runner.probe, provider.options)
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
