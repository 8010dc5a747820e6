"""Whether a model gives the same outputs every time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from otxgraph.analysis.outputs import DEFAULT, Comparison, Tolerance, compare_all
from otxgraph.model.graph import Graph
from otxgraph.model.randomness import random_tensors

_DRAWS, _DRAWS_S = 24, 2.0


@dataclass(frozen=True)
class Baseline:
    """The outputs of a first run, and how later runs compared with them.

    Attributes:
        seconds: What a session and two runs took.
        reruns: Each output in the run in which it varied, or else in the last.
        unstable: The outputs that vary and, if any does, every tensor that depends on a draw.
    """

    outputs: dict[str, Any]
    seconds: float
    reruns: dict[str, Comparison]
    unstable: set[str]

    @property
    def deterministic(self) -> bool:
        return not self.unstable


def run_baseline(
    graph: Graph,
    run: Callable[[int], list[dict[str, Any]]],
    tolerance: Tolerance = DEFAULT,
    second_session: bool = False,
) -> Baseline:
    """Find the outputs that vary: beyond the tolerance, or at all if they depend on a draw.

    Args:
        run: The outputs of that many runs of a new session.
        second_session: Try one even where no node draws random numbers.
    """
    start = time.monotonic()
    first, second = run(2)
    seconds = time.monotonic() - start
    random = random_tensors(graph)
    reruns: dict[str, Comparison] = {}
    unstable: set[str] = set()

    def add(outputs: dict[str, Any]) -> None:
        stable = {name: value for name, value in first.items() if name not in unstable}
        reruns.update(compare_all(stable, outputs, graph, tolerance))
        unstable.update(
            n for n, c in reruns.items() if not (c.identical if n in random else c.same)
        )

    add(second)
    more = int(second_session)
    if random and all(found.identical for found in reruns.values()):  # Two draws may agree.
        more = max(2, min(_DRAWS, int(_DRAWS_S / max(seconds, 1e-3))))
    for outputs in run(more) if more else ():
        add(outputs)
    return Baseline(first, seconds, reruns, unstable | random if unstable else unstable)
