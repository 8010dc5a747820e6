"""Whether a model gives the same outputs every time, and which of its values are random."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from otxgraph.analysis.outputs import DEFAULT, Comparison, Tolerance, compare_all
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import RANDOM_OPS

_DRAWS, _DRAWS_S = 24, 2.0
_SEEDED = RANDOM_OPS.union("Dropout BiasDropout BitmaskDropout BitmaskBiasDropout Sampling".split())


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


def random_nodes(graph: Graph) -> list[Node]:
    """Nodes whose operator takes a seed. Dropout draws only if it is told whether to train."""
    return [
        node
        for node in graph.nodes
        if node.op in _SEEDED and (node.op != "Dropout" or any(node.inputs[2:]))
    ]


def random_tensors(graph: Graph) -> set[str]:
    """Everything that depends on a random node."""
    import networkx as nx

    starts = [graph.position[node.name] for node in random_nodes(graph)]
    layers = nx.bfs_layers(graph.topology, starts)
    return {tensor for layer in layers for index in layer for tensor in graph.nodes[index].writes}
