"""From a NetworkX graph that otxgraph gave, or a part of one, back to a :class:`Graph`."""

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import onnx
from msgspec.structs import replace

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.units import count
from otxgraph.model.convert import attribute_value
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.model.graph import Graph, Node, SourceLine, Tensor, collector_paused
from otxgraph.model.pairs import load_pair
from otxgraph.model.prepare import load_graph

if TYPE_CHECKING:
    import networkx as nx

Network: TypeAlias = "nx.MultiDiGraph[str]"
ModelOrNetwork: TypeAlias = "AnyModel | Network"
_NEEDED = frozenset(["op", "inputs", "outputs"])


def is_network(value: object) -> bool:
    """Whether it is a NetworkX graph. A path is none, and spares the slow import."""
    if isinstance(value, str | os.PathLike):
        return False
    import networkx as nx

    return isinstance(value, nx.Graph)


def model_for_ort(model: ModelOrNetwork, remedy: str) -> StrPath:
    """As ``as_source``, where a graph will not do."""
    if is_network(model):
        raise OtxgraphError(f"ONNX Runtime cannot optimize a NetworkX graph. {remedy}")
    return as_source(cast("AnyModel", model))


def labelled_graph(model: ModelOrNetwork) -> tuple[str, Graph]:
    """The name and the graph of a model or a NetworkX graph, without ORT."""
    if is_network(model):
        network = cast("Network", model)
        return _label(network), from_networkx(network)
    source = as_source(cast("AnyModel", model))
    return str(os.fspath(source)), load_graph(source)


def labelled_pair(
    first: ModelOrNetwork, second: ModelOrNetwork, warnings: list[str]
) -> tuple[str, Graph, str, Graph]:
    """The same for two that are to be compared."""
    if not is_network(first) and not is_network(second):
        one, two = (as_source(cast("AnyModel", model)) for model in (first, second))
        before, after = load_pair(one, two, warnings)
        return str(os.fspath(one)), before, str(os.fspath(two)), after
    (label, before), (other, after) = labelled_graph(first), labelled_graph(second)
    tensors = (*before.tensors.values(), *after.tensors.values())
    if any((tensor.digest or "").startswith("file:") for tensor in tensors):
        warnings.append(
            "A graph does not hold the content of external weights, so a change to their values "
            "would not show. Compare the two files for that."
        )
    return label, _with_defaults_of(before, after), other, _with_defaults_of(after, before)


def _label(network: Network) -> str:
    """What stands in a result where a model's path would."""
    return network.name or f"a graph of {count(len(network), 'node')}"


@collector_paused()
def from_networkx(network: Network) -> Graph:
    """The tensors that enter and leave a part of a model become its inputs and outputs.

    Raises:
        OtxgraphError: It is not one of otxgraph's graphs, or was changed beyond reading.
    """
    import networkx as nx

    _require_ours(network)
    known = {key: Tensor(**fields) for key, fields in network.graph["tensors"].items()}
    nodes = {name: _node(network, name, known) for name in network}
    # A subgraph lists its nodes in the order of a set. Their outputs are in the model's order.
    rank = {key: position for position, key in enumerate(known)}
    turns = {n: min((rank.get(key, 0) for key in nodes[n].writes), default=0) for n in nodes}
    try:
        order = list(nx.lexicographical_topological_sort(network, lambda n: (turns[n], str(n))))
    except nx.NetworkXUnfeasible:
        raise OtxgraphError(f"{_label(network)}: has a cycle, so it is no model.") from None

    read = {key: None for name in order for key in nodes[name].reads}
    written = {key: None for name in order for key in nodes[name].writes}
    tensors = {key: known.get(key, Tensor(key)) for key in read | written}
    inputs = [key for key in read if key not in written and tensors[key].digest is None]
    outputs = [key for key in written if key not in read or key in network.graph["outputs"]]
    return Graph([nodes[name] for name in order], tensors, inputs, outputs)


def _require_ours(network: Network) -> None:
    label = _label(network)
    if not network.is_directed() or not {"tensors", "outputs"} <= network.graph.keys():
        raise OtxgraphError(
            f"{label}: is not a model's graph. Give one from otxgraph.load or from a result's "
            "graph(), or a subgraph of one."
        )
    for name, data in network.nodes(data=True):
        if missing := _NEEDED - data.keys():
            raise OtxgraphError(f"{label}: the node {name} has no `{min(missing)}`. Set it.")


def _node(network: Network, name: str, known: dict[str, Tensor]) -> Node:
    data = network.nodes[name]
    suffixes = list(_suffixes(network, data))

    def key(tensor: str) -> str:
        return next((tensor + end for end in suffixes if tensor + end in known), tensor)

    branches = (
        (edge["tensor"], network.nodes[source])
        for source, _, edge in network.in_edges(name, data=True)
        if edge.get("slot", 0) is None
    )
    implicit = (tensor + next(_suffixes(network, maker), "") for tensor, maker in branches)
    held, source = data.get("parent") in network, data.get("source")
    return Node(
        name=str(name),
        op=data["op"],
        inputs=tuple(map(key, data["inputs"])),
        outputs=tuple(map(key, data["outputs"])),
        domain=data.get("domain", ""),
        attributes=dict(data.get("attributes", {})),
        original_name=None if data.get("original_name") == name else data.get("original_name"),
        scope=data.get("scope", ""),
        parent=data["parent"] if held else None,
        branch=data["branch"] if held else None,
        implicit_inputs=tuple(dict.fromkeys(implicit)),
        module_class=data.get("module_class", ""),
        source=SourceLine(**source) if source else None,
    )


def _suffixes(network: Network, data: dict[str, Any]) -> Iterator[str]:
    """What the keys of tensors end in, for each subgraph around a node, the innermost first."""
    for _ in range(limits.SUBGRAPH_DEPTH):
        if (parent := data.get("parent")) is None:
            return
        yield f"@{parent}.{data['branch']}"
        data = network.nodes[parent] if parent in network else {}


def _with_defaults_of(graph: Graph, other: Graph) -> Graph:
    """Add the default attributes that ``other`` spells out, as ORT's graphs do."""

    def completed(node: Node) -> Node:
        twin = other.by_name.get(node.name, node)
        known = _defaults().get((node.domain, node.op), [])
        stated = {name: value for name, value in twin.attributes.items() if (name, value) in known}
        return replace(node, attributes=stated | node.attributes)

    return replace(graph, nodes=list(map(completed, graph.nodes)))


@functools.cache
def _defaults() -> dict[tuple[str, str], list[tuple[str, Any]]]:
    """Each op's default attributes in any opset: a graph does not say which it has."""
    found: dict[tuple[str, str], list[tuple[str, Any]]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        given = (a.default_value for a in schema.attributes.values() if a.default_value.name)
        pairs = found.setdefault((schema.domain, schema.name), [])
        pairs += [(attribute.name, attribute_value(attribute)) for attribute in given]
    return found
