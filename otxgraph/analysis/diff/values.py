"""What one graph shows by itself about its values: which are constant, and which are equal."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping

from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import RANDOM_OPS

_PASS_THROUGH = frozenset({"Identity", "Dropout"})


def content(graph: Graph, name: str) -> Hashable | None:
    """What identifies a stored value whatever its name. None for a computed or omitted one."""
    tensor = graph.tensors.get(name)
    if tensor is None or not (digest := tensor.digest or tensor.literal):
        return None
    return tensor.dtype, tensor.shape, digest[5:]


def operator(node: Node) -> Hashable:
    """Equal for nodes that do the same to their inputs, their subgraphs aside."""
    if not node.attributes:
        return node.op, node.domain
    settings = [
        (name, None if isinstance(value, dict) and "subgraph" in value else value)
        for name, value in sorted(node.attributes.items())
    ]
    return node.op, node.domain, repr(settings)


def passed_through(graph: Graph, node: Node) -> str | None:
    """The input that a node hands on as it is, if it does nothing else."""
    if node.domain or not node.inputs or not node.outputs:
        return None
    if node.op == "Cast":
        source, target = (graph.tensors.get(t) for t in (node.inputs[0], node.outputs[0]))
        same = source and target and source.dtype and source.dtype == target.dtype
        return node.inputs[0] if same else None
    return node.inputs[0] if node.op in _PASS_THROUGH else None


def equal_values(graph: Graph, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """For each tensor that must equal an earlier one, the earliest.

    Args:
        known: Tensors known on other grounds to equal another that is computed before them.
    """
    earliest: dict[str, str] = {}
    seen: dict[Hashable, Node] = {}
    for node in graph.sorted_nodes:
        if not node.outputs:
            continue
        source = (known or {}).get(node.outputs[0]) or passed_through(graph, node)
        if source:
            earliest[node.outputs[0]] = earliest.get(source, source)
        elif node.op not in RANDOM_OPS and not node.implicit_inputs:
            inputs = [earliest.get(name, name) for name in node.inputs]
            values = [content(graph, name) or name for name in inputs]
            key = operator(node), node.parent, node.branch, len(node.outputs), *values
            first = seen.setdefault(key, node)
            if first is not node:
                pairs = zip(node.outputs, first.outputs, strict=True)
                earliest.update((own, other) for own, other in pairs if own and other)
    return earliest


def computed_from_constants(graph: Graph) -> set[str]:
    """The nodes that read nothing but stored values and each other."""
    found: set[str] = set()
    tensors, producer = graph.tensors, graph.producer
    for node in graph.sorted_nodes:
        # ORT leaves a weight's DequantizeLinear unfolded, as part of the fusion that reads it.
        if node.op == "DequantizeLinear" or node.op in RANDOM_OPS or node.implicit_inputs:
            continue
        for name in node.inputs:
            if name and tensors[name].digest is None:
                source = producer.get(name)
                if source is None or source.name not in found:
                    break
        else:
            if node.inputs or node.op == "Constant":
                found.add(node.name)
    return found


def ranks(graph: Graph) -> dict[str, tuple[int, int, int]]:
    """An order of the nodes in which neither names nor the file's order have a say.

    It is by the longest path to each, then by a hash of the ops below it and of those above it.
    """

    def fingerprints(order: Iterable[Node], near: Callable[[Node], list[Node]]) -> dict[str, int]:
        found: dict[str, int] = {}
        for node in order:
            around = sorted(found.get(other.name, 0) for other in near(node))
            found[node.name] = zlib.crc32(repr((operator(node), around)).encode())
        return found

    above = fingerprints(graph.sorted_nodes, graph.predecessors)
    below = fingerprints(reversed(graph.sorted_nodes), graph.successors)
    depth: dict[str, int] = {}
    for node in graph.sorted_nodes:
        sources = [depth.get(source.name, 0) for source in graph.predecessors(node)]
        depth[node.name] = 1 + max(sources, default=0)
    return {name: (depth[name], below[name], above[name]) for name in depth}
