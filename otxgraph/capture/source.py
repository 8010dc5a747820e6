"""A capture that can be sent to people who should not see the model's code."""

from typing import TypeVar

from msgspec.structs import replace

from otxgraph.capture.misses import Miss
from otxgraph.capture.records import Capture
from otxgraph.model.graph import Graph, Node

_Placed = TypeVar("_Placed", Node, Miss)


def without_source(capture: Capture) -> Capture:
    """A copy that names no class, file or line of code. The modules' paths stay."""
    return replace(
        capture,
        file_graph=_bare_graph(capture.file_graph),
        levels=[replace(level, graph=_bare_graph(level.graph)) for level in capture.levels],
        missed=list(map(_bare, capture.missed)),
    )


def _bare_graph(graph: Graph | None) -> Graph | None:
    return replace(graph, nodes=list(map(_bare, graph.nodes))) if graph else None


def _bare(placed: _Placed) -> _Placed:
    return replace(placed, module_class="", source=None)
