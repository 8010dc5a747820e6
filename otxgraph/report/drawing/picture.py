"""A picture of any NetworkX graph that otxgraph gives, for a file or a notebook."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, write_atomically
from otxgraph.common.units import count, duration
from otxgraph.model.networks import Network, from_networkx, is_network
from otxgraph.report.drawing import dot, svg
from otxgraph.report.drawing.scene import (
    Member,
    Scene,
    common_module,
    long_edges,
    neighbourhood,
    op_box,
)

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 3000
_NAME_WIDTH = 40


@dataclass(frozen=True)
class Picture:
    """A drawing of a graph. It shows itself in Jupyter.

    Attributes:
        svg: The text of an SVG file that stands alone.
    """

    svg: str = field(repr=False)
    _dot: str = field(repr=False)

    def save(self, path: StrPath) -> Path:
        """Write it as SVG, or as Graphviz's DOT if the name ends in ``.dot``.

        Raises:
            OtxgraphError: The name has another ending, or the file cannot be written.
        """
        content = {".svg": self.svg, ".dot": self._dot}.get(Path(path).suffix.lower())
        if content is None:
            raise OtxgraphError(f"{path}: a picture is SVG or DOT. End the name in .svg or .dot.")
        return write_atomically(path, content)

    def _repr_svg_(self) -> str:
        return self.svg


def draw(graph: "nx.DiGraph[Any]") -> Picture:
    """Draw a graph. Where its nodes have ``time_us``, a stronger yellow means more time.

    Args:
        graph: From :func:`otxgraph.load`, or a result's ``graph()`` or ``lineage_graph()``, or a
            subgraph of one. At most 3,000 nodes.

    Raises:
        OtxgraphError: It is no such graph, is empty or too large, or Graphviz cannot be run.
    """
    if not is_network(graph):
        raise OtxgraphError(
            f"draw takes a NetworkX graph, not a {type(graph).__name__}. Get one from "
            "otxgraph.load or from a result's graph()."
        )
    if not 0 < len(graph) <= MAX_NODES:
        raise OtxgraphError(
            f"The graph has {count(len(graph), 'node')}, and draw takes 1 to {MAX_NODES:,}. "
            "Choose some with graph.subgraph(names)."
        )
    of_levels = all(isinstance(v, tuple) and len(v) == 2 and "op" in graph.nodes[v] for v in graph)
    scene = _lineage_scene(graph) if of_levels else _model_scene(cast("Network", graph))
    heading = count(len(graph), "node")
    times_us = [d["time_us"] for d in graph.nodes.values() if d.get("time_us") is not None]
    if len(times_us) == len(graph) and not of_levels:
        heading += f", {duration(sum(times_us))}"
    drawn = svg.standalone("", [(heading, scene)])
    if drawn is None:
        raise OtxgraphError(f"The graph was not drawn. {dot.why_not_drawn()}.")
    return Picture(drawn, dot.source("", [(heading, scene)]))


def _model_scene(network: Network) -> Scene:
    graph = from_networkx(network)
    part = graph.to_networkx()
    times_us = {str(name): data.get("time_us") for name, data in network.nodes.items()}
    members = [Member(node.name, node.op, times_us[node.name]) for node in graph.nodes]
    module = common_module(graph.by_name)
    return neighbourhood(part, members, None, module, _NAME_WIDTH, long_edges(part))


def _lineage_scene(lineage: "nx.DiGraph[tuple[str, str]]") -> Scene:
    position = {vertex: index for index, vertex in enumerate(sorted(lineage))}
    members = [
        Member(f"{level}: {name}", data["op"], data.get("time_us"))
        for level, name in position
        for data in [lineage.nodes[level, name]]
    ]
    hottest_us = max(member.time_us or 0 for member in members)
    arrows = {
        (position[old], position[new]): edge.get("link", "").removeprefix("kept")
        for old, new, edge in lineage.edges(data=True)
    }
    return Scene([op_box(member, hottest_us, "", 2 * _NAME_WIDTH) for member in members], arrows)
