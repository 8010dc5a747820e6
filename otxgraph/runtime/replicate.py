"""One replicate: fresh sessions in a fresh process, run in turn in random order."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from statistics import median
from typing import Any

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


def run_replicate(
    configurations: Sequence[Configuration[Any]],
    seconds: float,
    counts: Counts,
    holding: Holding,
    order: random.Random,
    on_round: Callable[[], None],
    longest_s: float = math.inf,
) -> dict[str, Timed]:
    """Time every configuration, for about ``seconds`` in all unless ``counts`` says how long.

    Args:
        longest_s: The most of that to spend once the sessions are loaded, or as long as
            loading them took.

    Raises:
        ConfigurationError: One of them failed.
    """
    deadline = time.monotonic() + seconds
    _start_hosts(configurations)

    def timer_of(each: Configuration[Any]) -> _Timer:
        return PiecesTimer(each, each.pieces) if each.pieces else SessionTimer(each, counts)

    reference = [timer_of(configurations[-1])] if holding is Holding.TWO else []
    others = configurations[: len(configurations) - len(reference)]
    shuffled = order.sample(list(others), len(others))
    shuffled.sort(key=lambda each: bool(reference and each.pieces))
    groups = [shuffled] if holding is Holding.ALL else [[each] for each in shuffled]
    results: dict[str, Timed] = {}
    beside_us: dict[str, float] = {}
    for done, group in enumerate(groups):
        now = time.monotonic()
        until = now + (deadline - now) / (len(groups) - done)
        if reference and group[0].pieces:  # Its own runs show the drift between its two sides.
            _finish_reference(reference.pop(), results, beside_us)
        timers = [*map(timer_of, group), *reference]
        loaded = time.monotonic()
        until = min(until, loaded + max(longest_s / len(groups), loaded - now))
        earlier = len(timers[-1].timed.samples_us)
        _take_turns(timers, until, holding is Holding.ALL, order, on_round)
        if reference:
            beside_us[group[0].key] = median(reference[0].timed.samples_us[earlier:])
        results |= {timer.configuration.key: timer.finish() for timer in timers[: len(group)]}
    for timer in reference:
        _finish_reference(timer, results, beside_us)
    return {each.key: results[each.key] for each in configurations}


def _finish_reference(
    timer: _Timer, results: dict[str, Timed], beside_us: Mapping[str, float]
) -> None:
    """The machine's speed drifts between the groups, as the session that all of them had shows."""
    results[timer.configuration.key] = own = timer.finish()
    for key, time_us in beside_us.items():
        results[key].scale(median(own.samples_us) / time_us)


def _start_hosts(configurations: Sequence[Configuration[Any]]) -> None:
    hosted = list(grouped(configurations, lambda each: id(each.host)).values())
    for own in hosted:
        own[0].host.restart()
    for own in hosted:  # They start side by side, and all have before anything is timed.
        own[0].host.wait_until_ready()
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
