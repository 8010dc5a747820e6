"""Which values of a graph are drawn at random."""

from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import RANDOM_OPS

_SEEDED = RANDOM_OPS.union("Dropout BiasDropout BitmaskDropout BitmaskBiasDropout Sampling".split())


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
