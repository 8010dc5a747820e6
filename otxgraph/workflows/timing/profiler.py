"""The profiled sessions of a benchmark: whether and how long they run, and the profiler's cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.profiles import add_shapes, execution_of, pause_us, summarize
from otxgraph.analysis.statistics import typical
from otxgraph.capture.records import CPU, Execution, Profile, Replicate
from otxgraph.common.errors import WorkerError
from otxgraph.model.graph import Graph
from otxgraph.profiles.events import Recording
from otxgraph.profiles.node_table import node_table
from otxgraph.profiles.placement import place_events
from otxgraph.runtime import probe
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import CUDA, UnavailableError, try_cupti
from otxgraph.runtime.runner import ModelRunner, Runner
from otxgraph.runtime.session import VERY_SLOW_US
from otxgraph.runtime.specs import SessionSpec
from otxgraph.runtime.timers import ConfigurationError, Timed
from otxgraph.runtime.worker.cuda import uses_graph

# Even the fewest runs of a session must stay under ORT's limit of a million events.
_MAX_EVENTS_PER_RUN = 50_000
_SHAPE_WORK_ELEMENTS = 1024
PROBE, PROFILED_PROBE = "probe", "profiled probe"
_EVENTS = 15_000
_MOST_PROFILE_BYTES = 150 * 2**20  # ORT keeps 2 kB for each event.
_BRIEF_RUNS, _BRIEF_US = 5, 50_000
_TOO_MANY = "One run has too many node executions to profile."


class TooManyEventsError(WorkerError):
    """A profiled run was stopped before its events filled the memory."""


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
    try:
        timed = run_briefly(runner, spec, feed.values, runner.model.graph)
    except TooManyEventsError:
        return _without_profiles(runner, _TOO_MANY)
    total_us, recording = timed.samples_us[-1], recording_of({"pilot": timed}, "pilot")
    last_run = len(recording.runs) - 1
    table = node_table(recording, [event.name for event in recording.nodes], [last_run])
    events, calls = int(table.calls.sum()), table.by_node(table.calls[0])
    # The profiler spends most of its time between nodes, but a device's time is not in them.
    run_us = float(table.host_us.sum()) if provider.name == CPU else total_us
    if recording.dropped or events > _MAX_EVENTS_PER_RUN:
        problem = _TOO_MANY
    elif provider.name == CPU:
        return Pilot(events, calls, run_us, runner.options.threads)
    elif uses_graph(provider.options):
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
    return _without_profiles(runner, problem)


def _without_profiles(runner: ModelRunner, problem: str) -> Pilot | None:
    runner.warnings.append(
        f"{problem} Gains come from timing the optimizers one by one, which resolves less."
    )
    return None


def run_briefly(
    runner: Runner, spec: SessionSpec, feed: Mapping[str, Any], graph: Graph | None = None
) -> Timed:
    """A few runs of a new session: one of a very slow model. The first counts only then.

    Raises:
        TooManyEventsError: A loop of ``graph`` makes more events than a profile should hold.
    """
    with runner.open(spec, feed) as session:
        if graph and any(node.op in ("Loop", "Scan") for node in graph.nodes):
            first_us = session.time_within(_MOST_PROFILE_BYTES)
        else:
            (first_us,) = session.time(1).total_us
        if first_us is None:
            runner.stop()  # Closing the session would write all of its events.
            raise TooManyEventsError(_TOO_MANY)
        more = max(min(int(_BRIEF_US / first_us), _BRIEF_RUNS), 1)
        samples_us = session.time(more).total_us if first_us < VERY_SLOW_US else [first_us]
        kept = list(range(session.runs - len(samples_us), session.runs))
        profile = session.end_profile() if spec.profile_prefix else None
        return Timed(samples_us, kept=kept, runs=session.runs, profile=profile)


def require_few_events(profile: Profile) -> None:
    if sum(profile.calls) > _MAX_EVENTS_PER_RUN:
        raise TooManyEventsError(_TOO_MANY)


def profiler_cost(runner: Runner) -> Replicate:
    """A replicate with nothing but what the profiler and any node cost, from a few runs."""
    plain, feed = SessionSpec(str(runner.probe), threads=runner.options.threads), probe.probe_feed()
    watched = replace(plain, profile_prefix=str(runner.folder / "profiled-probe"))
    specs = {PROBE: plain, PROFILED_PROBE: watched}
    found = Replicate({})
    add_profiler_cost(found, {key: run_briefly(runner, spec, feed) for key, spec in specs.items()})
    return found


class ReadProfile(NamedTuple):
    """A session's profile, put on the caller's graph.

    Attributes:
        own: The graph that the session saved, with the shapes that it computed.
        own_order: The nodes of that which ran, in order.
        positions: Where the caller's graph has each of its nodes.
    """

    profile: Profile
    execution: Execution
    own: Graph
    own_order: list[str]
    positions: dict[str, int]


def read_profile(
    runner: ModelRunner, key: str, session: Timed, saved: Path, graph: Graph, on_device: bool
) -> ReadProfile:
    """Also adds the computed shapes to ``graph``. ``saved`` is the session's graph, and is deleted.

    Raises:
        ConfigurationError: The profile lacks some runs.
    """
    recording = recording_of({key: session}, key)
    # Generated node names differ between sessions, so go by this session's own graph.
    own = runner.read_graph(saved)
    known = {new: graph.position[old] for new, old in match(graph, own).kept.items()}
    placed = place_events(recording.nodes, own)
    positions = [known.get(node.name) if node else None for node in placed]
    traced = session.profile.traced if session.profile else ()
    device_runs = (traced or session.kept) if on_device else []
    run = (device_runs or session.kept)[-1]
    execution = execution_of(recording, positions, graph, run, runner.provider.name)
    add_shapes(graph, recording, positions)
    own = msgspec.structs.replace(own, tensors=dict(own.tensors))
    add_shapes(own, recording, [own.position[node.name] if node else None for node in placed])
    order = dict.fromkeys(node.name for node in placed if node)
    profile = summarize(recording, positions, len(graph.nodes), session.kept, device_runs)
    profile.waited = round(sum(session.waited_us) / sum(session.samples_us), 3)
    profile.pause_us = pause_us(recording, session.kept)
    return ReadProfile(profile, execution, own, list(order), known)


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
