"""One replicate in the browser: fresh sessions in a fresh page, run in turn in random order."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from otxgraph.browser.chromium import Page
from otxgraph.browser.specs import Entrant
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.timing import plan_visit

_MIN_ROUNDS, _MAX_ROUNDS, _COUNTED_ROUNDS = 3, 15, 5
# The browser compiles hot wasm a second time, in the background, and runs slower until then.
_WARM_RUNS, _WARM_US, _MAX_WARM_RUNS = 3, 100_000, 500
_CALL_US = 500_000  # Long series are split, so that only a stuck page passes the timeout.


@dataclass(frozen=True)
class Counts:
    """What each unprofiled session does in each page. None leaves it to the budget.

    Attributes:
        seconds: Go on past ``runs`` until they have taken this long.
    """

    warm_up: int | None = None
    runs: int | None = None
    seconds: float = 0.0


@dataclass
class Visited:
    """What a session did. ``kept`` numbers its timed runs as its profile does."""

    samples_us: list[float] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)
    runs: int = 0
    latest_us: float = math.inf
    printed: str = ""


class EntrantError(WorkerError):
    """A failure, with the key of the session that was at work."""

    def __init__(self, key: str, error: WorkerError) -> None:
        super().__init__(str(error), error.kind)
        self.key = key


@contextmanager
def _blaming(entrant: Entrant) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise EntrantError(entrant.key, error) from error


def open_session(page: Page, entrant: Entrant) -> dict[str, Any]:
    """Create a session, and return what its framework says of itself."""
    facts: dict[str, Any] = page.call(
        "open",
        key=entrant.key,
        framework=entrant.framework,
        spec=entrant.spec,
        profiled=entrant.profiled,
    )
    return facts


def close_session(page: Page, entrant: Entrant) -> str:
    """Release a session, and return what it printed."""
    page.printed.clear()
    printed: str = page.call("close", key=entrant.key)
    runtime = entrant.spec["runtime"]
    if entrant.profiled and runtime["backend"] != "webgl" and runtime["wasm"].get("proxy"):
        # A worker's console reaches us on its own time.
        for _ in range(600):
            if "]" in page.printed[-5:]:
                break
            page.call("pause", ms=50)
        return "\n".join([printed, *page.printed])
    return printed


def run_page(
    page: Page,
    entrants: Sequence[Entrant],
    counts: Counts,
    seconds: float,
    together: bool,
    order: random.Random,
) -> dict[str, Visited]:
    """Time every entrant, for about ``seconds`` in all unless ``counts`` says how long.

    Args:
        together: Hold all sessions and interleave them. Otherwise hold one at a time.

    Raises:
        EntrantError: One of them failed.
    """
    shuffled = order.sample(list(entrants), len(entrants))
    groups = [shuffled] if together else [[entrant] for entrant in shuffled]
    results = {entrant.key: Visited() for entrant in entrants}
    for group in groups:
        for entrant in group:
            with _blaming(entrant):
                open_session(page, entrant)
                _warm(page, entrant, results[entrant.key], counts)
        until = time.monotonic() + seconds / len(groups)
        rounds = 0
        while due := [e for e in group if _is_due(e, results[e.key], counts, rounds, until)]:
            for entrant in order.sample(due, len(due)):
                with _blaming(entrant):
                    _visit(page, entrant, results[entrant.key], counts)
            rounds += 1
        for entrant in group:
            with _blaming(entrant):
                results[entrant.key].printed = close_session(page, entrant)
    return results


def _is_due(entrant: Entrant, done: Visited, counts: Counts, rounds: int, until: float) -> bool:
    if counts.runs and not entrant.profiled:
        return len(done.samples_us) < counts.runs or sum(done.samples_us) < counts.seconds * 1e6
    if rounds < _MIN_ROUNDS:
        return True
    more = rounds < _COUNTED_ROUNDS if counts.runs else time.monotonic() < until
    return more and rounds < _MAX_ROUNDS and done.runs < entrant.max_runs


def _run(page: Page, entrant: Entrant, done: Visited, runs: int) -> list[float]:
    samples: list[float] = []
    while len(samples) < runs:
        some = min(runs - len(samples), max(1, int(_CALL_US / done.latest_us)))
        samples += page.call("time", key=entrant.key, runs=some)
        done.latest_us = min(samples[-3:])
    done.runs += runs
    return samples


def _warm(page: Page, entrant: Entrant, done: Visited, counts: Counts) -> None:
    if counts.warm_up is not None and not entrant.profiled:
        _run(page, entrant, done, counts.warm_up)
        return
    _run(page, entrant, done, _WARM_RUNS)
    most = min(_WARM_US / done.latest_us, _MAX_WARM_RUNS, entrant.max_runs / 2)
    _run(page, entrant, done, max(int(most) - _WARM_RUNS, 0))


def _visit(page: Page, entrant: Entrant, done: Visited, counts: Counts) -> None:
    """A few runs in a row. The first ones refill the caches that other sessions emptied."""
    spare, runs = plan_visit(done.latest_us, entrant.max_runs)
    if counts.runs and not entrant.profiled and len(done.samples_us) < counts.runs:
        runs = min(math.ceil(counts.runs / _COUNTED_ROUNDS), counts.runs - len(done.samples_us))
    done.samples_us += _run(page, entrant, done, spare + runs)[spare:]
    done.kept += range(done.runs - runs, done.runs)
