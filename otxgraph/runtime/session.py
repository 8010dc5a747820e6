"""A session that can be run, timed and profiled, and the host that opens it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

from otxgraph.common.errors import WorkerError
from otxgraph.profiles.events import Recording

# Tensors, sequences or maps, by name.
Values = dict[str, Any]
Spec_contra = TypeVar("Spec_contra", contravariant=True)

_MAX_WARM_UP = 10
# A model this slow is run as few times as will do.
SLOW_US = 1e5
# In a run this long, what only a first run does is lost in the noise.
VERY_SLOW_US = 1e6


@dataclass(frozen=True)
class Runs:
    """Some timed runs. A list is empty where the session does not measure it.

    Attributes:
        launch_us: On a GPU, until each run's last kernel was launched.
        waited_us: How long each run waited for a core.
        serial: Whether one CPU thread did all the work.
    """

    total_us: list[float]
    launch_us: list[float] = field(default_factory=list)
    waited_us: list[float] = field(default_factory=list)
    serial: bool = False


@dataclass(frozen=True)
class SessionProfile:
    """A profile that has ended. Reading it takes time, and so waits until nothing is timed.

    Attributes:
        read: Gives its events, once. Its runs are all of the session's, from the first.
        traced: The runs that CUPTI recorded.
    """

    read: Callable[[], Recording]
    traced: Sequence[int] = ()


class Session(ABC):
    """One model loaded with one set of options, in a worker or in a browser.

    Its methods raise :class:`WorkerError` if the runtime raises an error, crashes or hangs.

    Attributes:
        runs: How many times it has run.
    """

    runs = 0

    @abstractmethod
    def run(self) -> Values:
        """Run once, and return every output."""

    @abstractmethod
    def time(self, runs: int) -> Runs:
        """Time some runs in a row."""

    @abstractmethod
    def end_profile(self) -> SessionProfile:
        """Stop the profiler that the session was opened with. Only :meth:`close` may follow."""

    @abstractmethod
    def close(self) -> None:
        """Free the session, unless it is gone already."""

    def warm_up(self, max_runs: float = math.inf) -> float:
        """Run until a run is no longer a tenth faster than the last, and return that latency."""
        # The first run plans memory and picks cuDNN's algorithms; the second allocates the plan.
        previous, latest = self.time(2).total_us
        while latest < 0.9 * previous and self.runs < min(_MAX_WARM_UP, max_runs):
            previous, latest = latest, self.time(1).total_us[0]
        return min(previous, latest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            with suppress(WorkerError):  # The first error is the one to report.
                self.close()


class Host(Protocol[Spec_contra]):
    """A process that holds sessions: a worker, or a page of a browser."""

    def restart(self) -> None:
        """Drop every session, and begin to start a fresh process."""

    def wait_until_ready(self) -> None:
        """Return once the process has started."""

    def share_threads(self, specs: Sequence[Spec_contra]) -> None:
        """Give the process one pool of threads, if these sessions can all use the same."""

    def open(self, spec: Spec_contra, feed: Mapping[str, Any]) -> Session:
        """Create a session with its inputs."""

    def fits(self, weight_bytes: int) -> bool:
        """Whether sessions with this many bytes of weights in all fit in memory at once."""
