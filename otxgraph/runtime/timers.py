"""What is timed in a replicate, and how each takes its turns."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from otxgraph.common.errors import WorkerError
from otxgraph.runtime.session import SLOW_US, VERY_SLOW_US, Host, Session, SessionProfile

if TYPE_CHECKING:
    from otxgraph.runtime.pieces.session import Pieces

Spec = TypeVar("Spec")
_Times = NDArray[np.float64]

_MIN_ROUNDS, _MAX_ROUNDS, _COUNTED_ROUNDS = 3, 15, 5
_TURN_US = 6000
_MAX_TURN_RUNS = 20
# A cache gives up another session's lines only gradually: a model that nearly fits in it is a
# quarter slower on its second run than on its ninth. One that takes long overflows it anyway.
_LEAD_IN_RUNS, _LEAD_IN_US = 8, 20_000
# How long each side of a comparison runs in pieces in one turn, and in each stretch of that.
_PIECES_TURN_US, _STRETCH_US, _MAX_STRETCHES, _MAX_STRETCH_RUNS = 20_000, 4000, 8, 4


@dataclass(frozen=True)
class Configuration(Generic[Spec]):
    """A session to time.

    Attributes:
        key: Its name in the results.
        host: The process that holds it. Two ORT builds are two hosts.
        weight_bytes: The size of its model.
        profiled_runs: For a session that its spec profiles: the most runs, to keep that small.
        latency_us: Roughly, if it is known, so that a slow model runs no more often than it must.
        pieces: What to time in place of the spec's own session.
    """

    key: str
    host: Host[Spec]
    spec: Spec
    feed: Mapping[str, Any] = field(default_factory=dict)
    weight_bytes: int = 0
    profiled_runs: float | None = None
    latency_us: float = 0.0
    pieces: "Pieces | None" = None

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
        piece_us: By comparison and graph, each counted run's time in every piece.
    """

    samples_us: list[float] = field(default_factory=list)
    launch_us: list[float] = field(default_factory=list)
    waited_us: list[float] = field(default_factory=list)
    serial: bool = False
    kept: list[int] = field(default_factory=list)
    runs: int = 0
    turns: list[int] = field(default_factory=list)
    profile: SessionProfile | None = None
    piece_us: dict[str, list[list[_Times]]] = field(default_factory=dict)

    def scale(self, factor: float) -> None:
        """Multiply the times of its whole runs."""
        for times in (self.samples_us, self.launch_us, self.waited_us):
            times[:] = [round(factor * time_us, 3) for time_us in times]


class ConfigurationError(WorkerError):
    """A failure, with the key of the configuration that was at work."""

    def __init__(self, key: str, error: WorkerError) -> None:
        super().__init__(str(error), error.kind)
        self.key = key


def fewest_rounds(latency_us: float) -> int:
    """Of a replicate, however short its share of the budget."""
    if latency_us >= VERY_SLOW_US:
        return 1
    return 2 if latency_us >= SLOW_US else _MIN_ROUNDS


def plan_turn(latency_us: float, others_us: Sequence[float], max_runs: float) -> tuple[int, int]:
    """How many runs of a turn win the caches back from other sessions, and how many then count."""
    # Sessions of like speed get the same turns, or the faster would also be the warmer.
    latency_us = max(min([latency_us, *(us for us in others_us if 2 * us >= latency_us)]), 1)
    room = max(max_runs / _MIN_ROUNDS, 2)
    lead_in = int(min(_LEAD_IN_US / latency_us, _LEAD_IN_RUNS, room * 2 / 3))
    return lead_in, max(1, int(min(_TURN_US / latency_us, _MAX_TURN_RUNS, room - lead_in)))


class SessionTimer:
    """A session, and its turns so far."""

    def __init__(self, configuration: Configuration[Any], counts: Counts) -> None:
        self.configuration = configuration
        self._counted = counts.runs is not None
        self._counts = Counts() if configuration.profiled_runs else counts
        self.timed = Timed()
        self.latency_us = configuration.latency_us
        self._lead_in = self._turn = self._fewest_rounds = 0
        with _blamed(self.configuration):
            self._session: Session = configuration.host.open(configuration.spec, configuration.feed)

    def warm_up(self) -> None:
        configuration = self.configuration
        with _blamed(configuration):
            if self._counts.warm_up is None and configuration.latency_us >= VERY_SLOW_US:
                self.latency_us = configuration.latency_us
            elif self._counts.warm_up is None and configuration.latency_us >= SLOW_US:
                (self.latency_us,) = self._session.time(1).total_us
            elif self._counts.warm_up is None:
                self.latency_us = self._session.warm_up(configuration.max_runs / 2)
            else:
                warm_up = self._session.time(self._counts.warm_up).total_us
                self.latency_us = min(warm_up[-3:], default=math.inf)

    def plan_turns(self, latencies_us: Sequence[float]) -> None:
        self._lead_in, self._turn = plan_turn(
            self.latency_us, latencies_us, self.configuration.max_runs
        )
        known_us = self.configuration.latency_us
        self._fewest_rounds = fewest_rounds(known_us or max(latencies_us))
        if runs := self._counts.runs:
            # The drift between rounds can be corrected only if all turns are equally long.
            even = [n for n in range(_COUNTED_ROUNDS, _MAX_ROUNDS + 1) if runs % n == 0]
            self._turn = math.ceil(runs / min(even, default=_COUNTED_ROUNDS))

    def is_due(self, rounds: int, until: float) -> bool:
        counts, samples = self._counts, self.timed.samples_us
        if counts.runs:
            return len(samples) < counts.runs or sum(samples) < counts.seconds * 1e6
        if rounds < self._fewest_rounds:
            return True
        more = rounds < _COUNTED_ROUNDS if self._counted else time.monotonic() <= until
        return more and rounds < _MAX_ROUNDS and self._session.runs < self.configuration.max_runs

    def take_turn(self, interleaved: bool) -> None:
        timed, session, runs = self.timed, self._session, self._turn
        if self._counts.runs and len(timed.samples_us) < self._counts.runs:
            runs = min(runs, self._counts.runs - len(timed.samples_us))
        with _blamed(self.configuration):
            found = session.time(self._lead_in + runs)
        timed.samples_us += found.total_us[self._lead_in :]
        timed.launch_us += found.launch_us[self._lead_in :]
        timed.waited_us += found.waited_us[self._lead_in :]
        timed.serial = found.serial
        timed.kept += range(session.runs - runs, session.runs)
        if interleaved:
            timed.turns.append(runs)

    def finish(self) -> Timed:
        with _blamed(self.configuration), self._session:
            if self.configuration.profiled_runs:
                self.timed.profile = self._session.end_profile()
        self.timed.runs = self._session.runs
        return self.timed


class PiecesTimer:
    """All comparisons of a job in pieces. In a turn, the graphs of each run alternately."""

    def __init__(self, configuration: Configuration[Any], pieces: "Pieces") -> None:
        self.configuration, self._pieces = configuration, pieces
        self.latency_us = max(configuration.latency_us, 1.0)
        self.timed = Timed()
        for key, _ in pieces.graphs:
            self.timed.piece_us.setdefault(key, []).append([])
        self._order = random.Random(0)
        with _blamed(configuration):
            pieces.open()

    def warm_up(self) -> None:
        pieces = self._pieces
        with _blamed(self.configuration):
            sides = pieces.graphs
            # A first run allocates and maps memory. That adds little to a slow one, and the
            # largest pieces are those that all sides share.
            if self.latency_us < SLOW_US:
                pieces.time(sides)
                if self.latency_us < _STRETCH_US:  # The calls then add much to it.
                    runs = pieces.time([side for side in sides for _ in range(2)])
                    self.latency_us = max(run.sum() for run in runs[1::2])
            elif self.latency_us < VERY_SLOW_US:
                pieces.time(sides[-1:])

    def plan_turns(self, latencies_us: Sequence[float]) -> None:
        """Its turns depend on its own latency alone."""

    def is_due(self, rounds: int, until: float) -> bool:
        if rounds < fewest_rounds(self.latency_us):
            return True
        return time.monotonic() <= until and rounds < _MAX_ROUNDS

    def take_turn(self, interleaved: bool) -> None:
        latency_us, keys = self.latency_us, list(self.timed.piece_us)
        counted = max(1, int(min(_STRETCH_US / latency_us, _MAX_STRETCH_RUNS)))
        lead_in = int(min(2 * _STRETCH_US / latency_us, 3))
        fewest = 2 if latency_us < SLOW_US else 1
        stretches = max(fewest, int(min(_PIECES_TURN_US / (counted * latency_us), _MAX_STRETCHES)))
        runs: list[tuple[str, int, bool]] = []
        for key in self._order.sample(keys, len(keys)):
            first = len(self.timed.piece_us[key][0]) // (counted * stretches)
            sides = range(len(self.timed.piece_us[key]))
            for stretch in range(first, first + stretches):
                for side in reversed(sides) if stretch % 2 else sides:
                    if not runs:
                        runs += [(key, side, False)] * plan_turn(latency_us, (), math.inf)[0]
                    elif runs[-1][:2] != (key, side):
                        runs += [(key, side, False)] * lead_in
                    runs += [(key, side, True)] * counted
        with _blamed(self.configuration):
            found = self._pieces.time([run[:2] for run in runs])
        for (key, side, counts), times_us in zip(runs, found, strict=True):
            if counts:
                self.timed.piece_us[key][side].append(times_us)

    def finish(self) -> Timed:
        with _blamed(self.configuration):
            self._pieces.close()
        return self.timed


@contextmanager
def _blamed(configuration: Configuration[Any]) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise ConfigurationError(configuration.key, error) from error
