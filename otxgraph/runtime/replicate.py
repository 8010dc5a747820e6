"""One replicate: fresh sessions in a fresh process, run in turn in random order."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from statistics import median
from typing import Any, NamedTuple

from otxgraph.capture.records import Replicate
from otxgraph.common.groups import grouped
from otxgraph.runtime.timers import (
    Configuration,
    Counts,
    PiecesTimer,
    SessionTimer,
    Timed,
)

_Timer = SessionTimer | PiecesTimer


class Holding(Enum):
    """How many sessions are in memory at once."""

    ALL = auto()
    TWO = auto()  # The last configuration, and beside it each of the others in turn.
    ONE = auto()


def unprofiled(timed: Mapping[str, Timed]) -> Replicate:
    """Some sessions' runs, as a capture keeps them."""
    rounds = {len(each.turns) if len(set(each.turns)) == 1 else 0 for each in timed.values()}
    return Replicate(
        {key: each.samples_us for key, each in timed.items()},
        waited_us={key: each.waited_us for key, each in timed.items() if any(each.waited_us)},
        serial=[key for key, each in timed.items() if each.serial],
        rounds=rounds.pop() if len(rounds) == 1 else 0,
    )


class Loaded(NamedTuple):
    """A fresh process with every session of a replicate, and the time that loading cost it."""

    configurations: Sequence[Configuration[Any]]
    timers: list[_Timer]
    seconds: float


def load_replicates(
    replicates: Sequence[Sequence[Configuration[Any]]], counts: Counts, order: random.Random
) -> list[Loaded]:
    """Load one replicate, or several side by side if each has hosts of its own.

    Raises:
        ConfigurationError: A configuration failed.
    """
    start = time.monotonic()
    _start_hosts(replicates)

    def load(configurations: Sequence[Configuration[Any]]) -> list[_Timer]:
        return [_timer_of(each, counts) for each in configurations]

    first, *others = (order.sample(list(each), len(each)) for each in replicates)
    with ThreadPoolExecutor() as threads:
        loading = threads.map(load, others)
        timers = [load(first), *loading]
    seconds = (time.monotonic() - start) / len(replicates)
    return [Loaded(*each, seconds) for each in zip(replicates, timers, strict=True)]


def run_loaded(
    loaded: Loaded,
    seconds: float,
    order: random.Random,
    on_round: Callable[[], None],
    longest_s: float = math.inf,
) -> dict[str, Timed]:
    """Time every configuration, for about ``seconds`` with the loading, unless counts are fixed.

    Args:
        longest_s: The most of that to spend on runs, or as long as loading took.

    Raises:
        ConfigurationError: One of them failed.
    """
    start = time.monotonic()
    for timer in loaded.timers:
        timer.warm_up()
    ready_s = loaded.seconds + time.monotonic() - start
    for_runs = min(seconds - ready_s, max(longest_s, ready_s))
    _take_turns(loaded.timers, time.monotonic() + for_runs, True, order, on_round)
    results = {timer.configuration.key: timer.finish() for timer in loaded.timers}
    return {each.key: results[each.key] for each in loaded.configurations}


def run_apart(
    configurations: Sequence[Configuration[Any]],
    seconds: float,
    counts: Counts,
    holding: Holding,
    order: random.Random,
    on_round: Callable[[], None],
    longest_s: float = math.inf,
) -> dict[str, Timed]:
    """As :func:`run_loaded`, for sessions that are not all held at once."""
    deadline = time.monotonic() + seconds
    _start_hosts([configurations])

    def warm_timer(each: Configuration[Any]) -> _Timer:
        timer = _timer_of(each, counts)
        timer.warm_up()
        return timer

    reference = [warm_timer(configurations[-1])] if holding is Holding.TWO else []
    others = configurations[: len(configurations) - len(reference)]
    shuffled = order.sample(list(others), len(others))
    shuffled.sort(key=lambda each: bool(reference and each.pieces))
    results: dict[str, Timed] = {}
    beside_us: dict[str, float] = {}
    for done, each in enumerate(shuffled):
        now = time.monotonic()
        until = now + (deadline - now) / (len(shuffled) - done)
        if reference and each.pieces:  # Its own runs show the drift between its two sides.
            _finish_reference(reference.pop(), results, beside_us)
        timers = [warm_timer(each), *reference]
        loaded = time.monotonic()
        until = min(until, loaded + max(longest_s / len(shuffled), loaded - now))
        earlier = len(timers[-1].timed.samples_us)
        _take_turns(timers, until, False, order, on_round)
        if reference:
            beside_us[each.key] = median(reference[0].timed.samples_us[earlier:])
        results[each.key] = timers[0].finish()
    for timer in reference:
        _finish_reference(timer, results, beside_us)
    return {each.key: results[each.key] for each in configurations}


def _timer_of(each: Configuration[Any], counts: Counts) -> _Timer:
    return PiecesTimer(each, each.pieces) if each.pieces else SessionTimer(each, counts)


def _finish_reference(
    timer: _Timer, results: dict[str, Timed], beside_us: Mapping[str, float]
) -> None:
    """The machine's speed drifts between the sessions, as the one that was beside all shows."""
    results[timer.configuration.key] = own = timer.finish()
    for key, time_us in beside_us.items():
        results[key].scale(median(own.samples_us) / time_us)


def _start_hosts(replicates: Sequence[Sequence[Configuration[Any]]]) -> None:
    by_host = [list(grouped(own, lambda each: id(each.host)).values()) for own in replicates]
    hosts = [own[0].host for hosted in by_host for own in hosted]
    for host in hosts:
        host.restart()
    for host in hosts:  # They start side by side, and all have before anything is timed.
        host.wait_until_ready()
    for hosted in by_host:
        # The threads of two pools would spin on each other's cores.
        pooled = [own for own in hosted if any(getattr(c.spec, "threads", 1) != 1 for c in own)]
        if len(pooled) == 1:
            pooled[0][0].host.share_threads([each.spec for each in pooled[0]])


def _take_turns(
    timers: Sequence[_Timer],
    until: float,
    interleaved: bool,
    order: random.Random,
    on_round: Callable[[], None],
) -> None:
    for timer in timers:
        timer.plan_turns([each.latency_us for each in timers])
    rounds = 0
    while due := [timer for timer in timers if timer.is_due(rounds, until)]:
        for timer in order.sample(due, len(due)):
            timer.take_turn(interleaved)
        rounds += 1
        on_round()
