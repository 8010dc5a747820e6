"""Results as NetworkX graphs, for the user's own questions."""

from typing import TYPE_CHECKING, Any

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.headroom import timed_nodes
from otxgraph.analysis.clusters import find_clusters
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.lineage import Vertex
from otxgraph.model.graph import collector_paused
from otxgraph.model.networks import Network

if TYPE_CHECKING:
    import networkx as nx


@collector_paused()
def level_graph(history: History, level: str, analysis: Analysis | None = None) -> Network:
    """A level's graph, with each node's origins, cluster and place, and what was measured."""
    level = history.same_as[level]
    graph = history.graphs[level]
    network, places = graph.to_networkx(), history.places(level)
    anchors = {name: row.anchor for row in find_clusters(graph) for name in row.nodes}
    figures = _figures(analysis, level)
    for name, data in network.nodes(data=True):
        data.update(places[name].attributes(), **figures.get(name, {}))
        data.update(origins=history.lineage.origins(level, name), cluster=anchors.get(name))
    if analysis and analysis.node_times:
        # NetworkX weighs a path by its edges.
        for producer, _, edge in network.edges(data=True):
            edge["time_us"] = figures[producer]["time_us"]
    return network


@collector_paused()
def lineage_graph(history: History, analysis: Analysis | None = None) -> "nx.DiGraph[Vertex]":
    """A copy of the lineage, with each node's op and place, and what was measured."""
    lineage = history.lineage
    network = lineage.graph.copy()
    for level, graph in lineage.graphs.items():
        figures = _figures(analysis, level)
        for node in graph.nodes:
            place = lineage.place(level, [node.name]).attributes()
            data = network.nodes[level, node.name]
            data.update(op=node.op, domain=node.domain, **place, **figures.get(node.name, {}))
    return network


def _figures(analysis: Analysis | None, level: str) -> dict[str, dict[str, Any]]:
    """Per inference. They are 0 for a node that did not run, and None where they are not known."""
    if analysis is None:
        return {}
    graph, times = analysis.history.lineage.graphs[level], analysis.node_times.get(level)
    idle = None if times is None else 0.0
    found = {name: dict.fromkeys(("time_us", "flops", "bytes"), idle) for name in graph.by_name}
    for timed in timed_nodes(analysis.capture, level, graph, times) if times else ():
        work = {"flops": timed.work.flops, "bytes": timed.work.bytes}
        done = {key: value and value * timed.calls for key, value in work.items()}
        found[timed.node.name] = {"time_us": timed.cost_us, **done}
    return found
