"""The time at stake in a miss: from a profile, or estimated from shapes where there is none."""

import math
from collections.abc import Iterator, Mapping, Sequence

from onnx import NodeProto

from otxgraph.fusions.outcome import PRODUCTS
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.rules.qdq import QDQ
from otxgraph.fusions.rules.quantized import NHWC
from otxgraph.fusions.site import Site
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import PRECISION_CAST
from otxgraph.model.scope import Scope

# A fusion keeps the work of a MatMul or a Conv. Only these give it another kernel.
NEW_KERNEL = (LAYOUT, NHWC, QDQ)
# Without a profile, work is counted in elements written. These are orders of magnitude on a CPU.
_ELEMENTS_PER_NODE, _PRODUCTS_PER_ELEMENT = 2000, 16
_OPEN_SIZE, _UNKNOWN_ELEMENTS = 64, 16384
_VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Shape")


class ProfiledStakes:
    """The times of an executed graph's nodes, looked up by the file's nodes."""

    def __init__(self, graph: Graph, node_us: Mapping[str, float]) -> None:
        self._graph, self._node_us = graph, node_us
        self._makers = {
            name.removeprefix(PRECISION_CAST): node for node in graph.nodes for name in node.writes
        }
        # NchwcTransformer renames the values, and names a node after the one that it computed.
        blocked = (node for node in graph.nodes if node.name.endswith("_nchwc"))
        self._makers |= {n.name.removesuffix("_nchwc").removesuffix("_bn"): n for n in blocked}

    def time_us(self, sites: Sequence[Site]) -> float:
        names = {node.name for site in sites for node in self._executed(site)}
        return round(sum(max(self._node_us.get(name, 0), 0) for name in sorted(names)), 3)

    def _executed(self, site: Site) -> Iterator[Node]:
        """The nodes that would go, with the changes of layout that they bring about."""
        graph = self._graph
        for written in site.nodes:
            # As `Graph.tensors` keys them: the two branches of a merged decoder use the same names.
            key = f"{written.output[0]}@{site.scope}" if site.scope else written.output[0]
            named = graph.by_name.get(written.name) or graph.by_name.get(f"fused {written.name}")
            for node in filter(None, [named, self._makers.get(key)]):
                if site.optimizer in NEW_KERNEL or node.op not in PRODUCTS:
                    yield node
                    around = graph.predecessors(node) + graph.successors(node)
                    yield from (each for each in around if each.op.startswith("Reorder"))


def estimated_work(sites: Sequence[Site], scopes: Mapping[str, Scope]) -> float:
    """Good only for ordering misses."""
    nodes = {node.name: (site, node) for site in sites for node in site.nodes}
    return sum(
        _node_work(scopes[site.scope], node)
        for site, node in nodes.values()
        if site.optimizer in NEW_KERNEL or node.op_type not in PRODUCTS
    )


def _node_work(scope: Scope, node: NodeProto) -> float:
    elements = 0.0 if node.op_type in _VIEWS else _elements(scope, node.output[0])
    if node.op_type in PRODUCTS:
        weights = node.input[3 if node.op_type.startswith("QLinear") else 1]
        shape = scope.shape(weights) or (1,)
        channels = shape[0] if "Conv" in node.op_type else scope.width(node.output[0])
        outputs = channels if isinstance(channels, int) and channels else _OPEN_SIZE
        elements *= _elements(scope, weights) / outputs / _PRODUCTS_PER_ELEMENT
    return _ELEMENTS_PER_NODE + elements


def _elements(scope: Scope, tensor: str) -> float:
    """With a batch of 1 if that is open."""
    shape = scope.shape(tensor)
    if shape is None:
        return _UNKNOWN_ELEMENTS
    open_sizes = [1, *[_OPEN_SIZE] * len(shape)]
    return math.prod(n if isinstance(n, int) else open_sizes[i] for i, n in enumerate(shape))
