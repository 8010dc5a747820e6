"""TRANSITIONAL. One replicate: fresh sessions in a fresh process, run in turn in random order."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otxgraph.capture.records import Replicate
from otxgraph.runtime.client import Worker
from otxgraph.runtime.specs import SessionSpec

MIN_ROUNDS = 3
_MAX_ROUNDS = 15
_MAX_WARM_UP = 10
_VISIT_US = 6000
_MAX_VISIT_RUNS = 20
# A cache gives up another session's lines only gradually: a model that nearly fits in it is a
# quarter slower on its second run than on its ninth. One that takes long overflows it anyway.
_LEAD_IN_RUNS, _LEAD_IN_US = 8, 20_000
_TRACED_RUNS = 4


@dataclass(frozen=True)
class Variant:
    """A session to time.

    Attributes:
        feed: The name of its inputs.
        max_runs: Where a profiled session stops, to keep its profile small.
        traced: Whether to follow the timing with runs under CUPTI.
        worker: The process that holds it, if not the replicate's own: another ORT build, say.
    """

    key: str
    spec: SessionSpec
    feed: str
    max_runs: float = math.inf
    traced: bool = False
    worker: Worker | None = None


@dataclass
class Timed:
    """What a session did. ``kept`` and ``traced`` number its runs as its profile does.

    Attributes:
        rounds: The first rounds, in each of which it had one turn of as many samples. 0 if it was
            timed by itself.
    """

    samples_us: list[float] = field(default_factory=list)
    launch_us: list[float] = field(default_factory=list)
    waited_us: list[float] = field(default_factory=list)
    serial: bool = False
    kept: list[int] = field(default_factory=list)
    traced: list[int] = field(default_factory=list)
    runs: int = 0
    rounds: int = 0
    profile: Path | None = None
    profile_start_ns: int = 0
    activity: dict[str, Any] | None = None


def unprofiled(timed: Mapping[str, Timed]) -> Replicate:
    """Some sessions' runs, as a capture keeps them."""
    rounds = {session.rounds for session in timed.values()}
    return Replicate(
        {key: session.samples_us for key, session in timed.items()},
        {},
        waited_us={key: s.waited_us for key, s in timed.items() if any(s.waited_us)},
        serial=[key for key, session in timed.items() if session.serial],
        rounds=rounds.pop() if len(rounds) == 1 else 0,
    )


def run_replicate(
    worker: Worker,
    variants: Sequence[Variant],
    feeds: Mapping[str, Mapping[str, Any]],
    seconds: float,
    together: bool,
    order: random.Random,
    on_round: Callable[[], None],
) -> dict[str, Timed]:
    """Time every variant for about ``seconds`` in all, set-up included.

    Args:
        together: Hold all sessions and interleave them. Otherwise hold one at a time.
    """
    deadline = time.monotonic() + seconds
    home = {variant.key: variant.worker or worker for variant in variants}
    for holder, name in dict.fromkeys((home[v.key], v.feed) for v in variants):
        holder.call("set_feed", name=name, feed=dict(feeds[name]))
    shuffled = order.sample(list(variants), len(variants))
    groups = [shuffled] if together else [[variant] for variant in shuffled]
    results = {variant.key: Timed() for variant in variants}
    for done, group in enumerate(groups):
        now = time.monotonic()
        until = now + (deadline - now) / (len(groups) - done)
        latency = {v.key: _open_and_warm(home[v.key], v, results[v.key]) for v in group}
        visits = plan_visits(group, latency)
        for rounds in range(_MAX_ROUNDS):
            if rounds >= MIN_ROUNDS and time.monotonic() > until:
                break
            for variant in order.sample(group, len(group)):
                if rounds < MIN_ROUNDS or results[variant.key].runs < variant.max_runs:
                    _visit(home[variant.key], variant, results[variant.key], *visits[variant.key])
                    results[variant.key].rounds += together
            on_round()
        # CUPTI slows every launch, so it comes after all that is timed on the host.
        for variant in group:
            _trace_and_close(home[variant.key], variant, results[variant.key])
    return results


def _run(
    worker: Worker, variant: Variant, timed: Timed, runs: int
) -> list[tuple[float, float | None]]:
    timed.runs += runs
    return [(total, launch) for total, launch in worker.call("time", key=variant.key, runs=runs)]


def _open_and_warm(worker: Worker, variant: Variant, timed: Timed) -> float:
    """Run until a run is no longer a tenth faster than the last, and return that latency.

    The first run plans memory and picks cuDNN's algorithms; the second allocates the plan.
    """
    worker.call("open", key=variant.key, spec=variant.spec, feed=variant.feed)
    (previous, _), (latest, _) = _run(worker, variant, timed, 2)
    while latest < 0.9 * previous and timed.runs < min(_MAX_WARM_UP, variant.max_runs / 2):
        previous, latest = latest, _run(worker, variant, timed, 1)[0][0]
    return min(previous, latest)


def plan_visit(latency_us: float, max_runs: float) -> tuple[int, int]:
    """How many runs of a turn win the caches back from other sessions, and how many then count."""
    latency_us, room = max(latency_us, 1), max(max_runs / MIN_ROUNDS, 2)
    discarded = int(min(_LEAD_IN_US / latency_us, _LEAD_IN_RUNS, room * 2 / 3))
    return discarded, max(1, int(min(_VISIT_US / latency_us, _MAX_VISIT_RUNS, room - discarded)))


def plan_visits(
    variants: Sequence[Variant], latency_us: Mapping[str, float]
) -> dict[str, tuple[int, int]]:
    """Sessions of like speed get the same turns, or the faster would also be the warmer."""

    def fastest_like(variant: Variant) -> float:
        rivals = (latency_us[other.key] for other in variants if other.feed == variant.feed)
        return min(latency for latency in rivals if 2 * latency >= latency_us[variant.key])

    return {v.key: plan_visit(fastest_like(v), v.max_runs) for v in variants}


def _visit(worker: Worker, variant: Variant, timed: Timed, discarded: int, runs: int) -> None:
    samples, waited, timed.serial = worker.call("visit", key=variant.key, runs=discarded + runs)
    timed.runs += discarded + runs
    samples = samples[discarded:]
    timed.waited_us += waited[discarded:]
    timed.samples_us += [total for total, _ in samples]
    timed.launch_us += [launch for _, launch in samples if launch is not None]
    timed.kept += range(timed.runs - runs, timed.runs)


def _trace_and_close(worker: Worker, variant: Variant, timed: Timed) -> None:
    if variant.traced:
        timed.activity = worker.call("trace", key=variant.key, runs=1 + _TRACED_RUNS)
        timed.runs += 1 + _TRACED_RUNS
        timed.traced = list(range(timed.runs - _TRACED_RUNS, timed.runs))
    path, timed.profile_start_ns = worker.call("close", key=variant.key)
    timed.profile = Path(path) if path else None
