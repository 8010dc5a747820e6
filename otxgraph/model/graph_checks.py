"""What every analysis takes for granted of a graph, checked on one that comes from a file."""

from otxgraph.common.bounds import check_plain
from otxgraph.model.graph import Graph


def check_graph(graph: Graph) -> None:
    """Raise ValueError, with the reason, unless ONNX Runtime could have run such a graph."""
    import networkx as nx

    if len(graph.by_name) < len(graph.nodes) or "" in graph.by_name:
        raise ValueError("its nodes do not each have a name of their own")
    used = {tensor for node in graph.nodes for tensor in (*node.reads, *node.writes)}
    if unlisted := {*used, *graph.inputs, *graph.outputs} - graph.tensors.keys():
        raise ValueError(f"the tensor {min(unlisted)!r:.80} is not listed")
    written = [tensor for node in graph.nodes for tensor in node.writes]
    if len(written) > len(graph.producer) or not graph.producer.keys().isdisjoint(graph.inputs):
        raise ValueError("a tensor has two sources")
    for index, node in enumerate(graph.nodes):
        nested = node.parent is not None or node.branch is not None
        if nested and (node.branch is None or graph.position.get(node.parent or "", 0) <= index):
            raise ValueError(f"no node holds the subgraph of {node.name!r:.80}")
        check_plain(node.attributes)
    sizes = (size for tensor in graph.tensors.values() for size in tensor.shape or ())
    if any(isinstance(size, int) and abs(size) >= 2**63 for size in sizes):
        raise ValueError("a tensor has an impossible size")
    if not nx.is_directed_acyclic_graph(graph.topology):
        raise ValueError("it has a cycle")
