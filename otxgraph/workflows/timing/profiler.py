"""The profiled sessions of a benchmark: how long they run, and what the profiler costs a node."""

from collections.abc import Mapping

from otxgraph.analysis.profiles import pause_us, summarize
from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import Replicate
from otxgraph.common.errors import WorkerError
from otxgraph.profiles.events import Recording
from otxgraph.runtime import probe
from otxgraph.runtime.replicate import ConfigurationError, Timed

PROBE, PROFILED_PROBE = "probe", "profiled probe"
_EVENTS = 15_000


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
