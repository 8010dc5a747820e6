"""One replicate: fresh sessions in a fresh process, run in turn in random order."""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from otxgraph.capture.records import Replicate
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.session import Host, Session, SessionProfile

Spec = TypeVar("Spec")

_MIN_ROUNDS, _MAX_ROUNDS, _COUNTED_ROUNDS = 3, 15, 5
_TURN_US = 6000
_MAX_TURN_RUNS = 20
# A cache gives up another session's lines only gradually: a model that nearly fits in it is a
# quarter slower on its second run than on its ninth. One that takes long overflows it anyway.
_LEAD_IN_RUNS, _LEAD_IN_US = 8, 20_000


@dataclass(frozen=True)
class Configuration(Generic[Spec]):
    """A session to time.

    Attributes:
        key: Its name in the results.
        host: The process that holds it. Two ORT builds are two hosts.
        weight_bytes: The size of its model.
        profiled_runs: For a session that its spec profiles: the most runs, to keep that small.
    """

    key: str
    host: Host[Spec]
    spec: Spec
    feed: Mapping[str, Any] = field(default_factory=dict)
    weight_bytes: int = 0
    profiled_runs: float | None = None

    @property
    def max_runs(self) -> float:
        return self.profiled_runs or math.inf


@dataclass(frozen=True)
class Counts:
    """What each unprofiled session does in each replicate. None leaves it to the budget.

    Attributes:
        seconds: Go on past ``runs`` until they have taken this long.
    """

    warm_up: int | None = None
    runs: int | None = None
    seconds: float = 0.0


@dataclass
class Timed:
    """What a session did in one replicate.

    Attributes:
        kept: The runs that count, numbered as its profile numbers them.
        runs: All of its runs.
        turns: How many runs counted in each of its turns. Empty if it was timed by itself.
    """

    samples_us: list[float] = field(default_factory=list)
    launch_us: list[float] = field(default_factory=list)
    waited_us: list[float] = field(default_factory=list)
    serial: bool = False
    kept: list[int] = field(default_factory=list)
    runs: int = 0
    turns: list[int] = field(default_factory=list)
    profile: SessionProfile | None = None


class ConfigurationError(WorkerError):
    """A failure, with the key of the configuration that was at work."""

    def __init__(self, key: str, error: WorkerError) -> None:
        super().__init__(str(error), error.kind)
        self.key = key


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
    interleaved: bool,
    order: random.Random,
    on_round: Callable[[], None],
) -> dict[str, Timed]:
    """Time every configuration, for about ``seconds`` in all unless ``counts`` says how long.

    Args:
        interleaved: Hold all sessions and let them take turns. Otherwise hold one at a time.

    Raises:
        ConfigurationError: One of them failed.
    """
    deadline = time.monotonic() + seconds
    hosts = list({id(each.host): each.host for each in configurations}.values())
    for host in hosts:
        host.restart()
    for host in hosts:  # They start side by side, and all have before anything is timed.
        host.wait_until_ready()
    shuffled = order.sample(list(configurations), len(configurations))
    groups = [shuffled] if interleaved else [[each] for each in shuffled]
    results: dict[str, Timed] = {}
    for done, group in enumerate(groups):
        now = time.monotonic()
        until = now + (deadline - now) / (len(groups) - done)
        timers = [_Timer(each, counts) for each in group]
        for timer in timers:
            timer.plan_turns([each.latency_us for each in timers])
        rounds = 0
        while due := [timer for timer in timers if timer.is_due(rounds, until)]:
            for timer in order.sample(due, len(due)):
                timer.take_turn(interleaved)
            rounds += 1
            on_round()
        results |= {timer.configuration.key: timer.finish() for timer in timers}
    return {each.key: results[each.key] for each in configurations}


def plan_turn(latency_us: float, others_us: Sequence[float], max_runs: float) -> tuple[int, int]:
    """How many runs of a turn win the caches back from other sessions, and how many then count."""
    # Sessions of like speed get the same turns, or the faster would also be the warmer.
    latency_us = max(min([latency_us, *(us for us in others_us if 2 * us >= latency_us)]), 1)
    room = max(max_runs / _MIN_ROUNDS, 2)
    lead_in = int(min(_LEAD_IN_US / latency_us, _LEAD_IN_RUNS, room * 2 / 3))
    return lead_in, max(1, int(min(_TURN_US / latency_us, _MAX_TURN_RUNS, room - lead_in)))


class _Timer:
    """A warm session, and its turns so far."""

    def __init__(self, configuration: Configuration[Any], counts: Counts) -> None:
        self.configuration = configuration
        self._counted = counts.runs is not None
        self._counts = Counts() if configuration.profiled_runs else counts
        self._timed = Timed()
        self._lead_in = self._turn = 0
        with self._blamed():
            self._session: Session = configuration.host.open(configuration.spec, configuration.feed)
            if self._counts.warm_up is None:
                self.latency_us = self._session.warm_up(configuration.max_runs / 2)
            else:
                warm_up = self._session.time(self._counts.warm_up).total_us
                self.latency_us = min(warm_up[-3:], default=math.inf)

    def plan_turns(self, latencies_us: Sequence[float]) -> None:
        self._lead_in, self._turn = plan_turn(
            self.latency_us, latencies_us, self.configuration.max_runs
        )
        if runs := self._counts.runs:
            # The drift between rounds can be corrected only if all turns are equally long.
            even = [n for n in range(_COUNTED_ROUNDS, _MAX_ROUNDS + 1) if runs % n == 0]
            self._turn = math.ceil(runs / min(even, default=_COUNTED_ROUNDS))

    def is_due(self, rounds: int, until: float) -> bool:
        counts, samples = self._counts, self._timed.samples_us
        if counts.runs:
            return len(samples) < counts.runs or sum(samples) < counts.seconds * 1e6
        if rounds < _MIN_ROUNDS:
            return True
        more = rounds < _COUNTED_ROUNDS if self._counted else time.monotonic() <= until
        return more and rounds < _MAX_ROUNDS and self._session.runs < self.configuration.max_runs

    def take_turn(self, interleaved: bool) -> None:
        timed, session, runs = self._timed, self._session, self._turn
        if self._counts.runs and len(timed.samples_us) < self._counts.runs:
            runs = min(runs, self._counts.runs - len(timed.samples_us))
        with self._blamed():
            found = session.time(self._lead_in + runs)
        timed.samples_us += found.total_us[self._lead_in :]
        timed.launch_us += found.launch_us[self._lead_in :]
        timed.waited_us += found.waited_us[self._lead_in :]
        timed.serial = found.serial
        timed.kept += range(session.runs - runs, session.runs)
        if interleaved:
            timed.turns.append(runs)

    def finish(self) -> Timed:
        with self._blamed(), self._session:
            if self.configuration.profiled_runs:
                self._timed.profile = self._session.end_profile()
        self._timed.runs = self._session.runs
        return self._timed

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            raise ConfigurationError(self.configuration.key, error) from error
