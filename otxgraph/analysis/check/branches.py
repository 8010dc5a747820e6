"""Which branches of a model's Ifs ran, and which values might make the others run."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import networkx as nx
import numpy as np

from otxgraph.analysis.check.rows import Branch
from otxgraph.model.graph import Graph, Node

_SHAPE_OPS = "Shape", "Size"


def branches_left(graph: Graph, ran: Collection[str]) -> list[Branch]:
    """The branches with no node among ``ran``, of the Ifs that ran and that an input can steer."""
    taken: dict[Branch, bool] = {}
    for node in graph.nodes:
        holder = graph.by_name.get(node.parent or "")
        if holder and holder.op == "If" and holder.name in ran and node.op != "Constant":
            branch = Branch(holder.name, node.branch or "")
            taken[branch] = taken.get(branch, False) or node.name in ran
    return [b for b, done in taken.items() if not done and not _is_settled(graph, b.node)]


def steering_inputs(graph: Graph, name: str) -> list[str]:
    """The inputs whose values, and not only whose shapes, reach an If's condition."""
    tensors = _upstream(graph, name, lambda node: node.op in _SHAPE_OPS)
    return [each for each in graph.inputs if each in tensors]


def _is_settled(graph: Graph, name: str) -> bool:
    """Whether an If's condition is computed from constants and fixed shapes alone."""

    def is_fixed_shape(node: Node) -> bool:
        if node.op not in _SHAPE_OPS or not node.reads:
            return False
        shape = graph.tensors[node.reads[0]].shape
        return shape is not None and all(isinstance(size, int) for size in shape)

    tensors = _upstream(graph, name, is_fixed_shape)
    return all(tensor in graph.producer or graph.is_constant(tensor) for tensor in tensors)


def _upstream(graph: Graph, name: str, stops: Callable[[Node], bool]) -> set[str]:
    """An If's condition, and the tensors from which it is computed without passing ``stops``."""
    conditions = graph.by_name[name].inputs[:1]
    view = nx.subgraph_view(graph.topology, filter_node=lambda i: not stops(graph.nodes[i]))
    makers = [graph.position[graph.producer[t].name] for t in conditions if t in graph.producer]
    layers = nx.bfs_layers(nx.reverse_view(view), [i for i in makers if i in view])
    return {*conditions, *(t for layer in layers for i in layer for t in graph.nodes[i].reads)}


def other_values(value: Any) -> Iterator[tuple[str, Any]]:
    """Values of the same shape and type that may turn a condition, each with a word for it."""
    if not isinstance(value, np.ndarray) or not value.size:
        return
    candidates: dict[str, Any] = {}
    if value.dtype.kind == "b":
        candidates = {"true": True, "false": False}
    elif value.dtype.kind in "iu":
        candidates = {str(number): number for number in ((0, 1, 2) if value.size == 1 else (0, 1))}
    elif value.dtype.kind == "f":
        candidates = {"negative": -np.abs(value), "positive": np.abs(value), "0": 0, "1": 1}
    for word, candidate in candidates.items():
        if not np.array_equal(other := np.full_like(value, candidate), value):
            yield word, other
