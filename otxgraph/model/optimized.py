"""Reading a graph as ORT runs it: with default attributes, and without Constant nodes."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import onnx
from msgspec.structs import asdict, replace

from otxgraph.common.files import StrPath
from otxgraph.model import protos
from otxgraph.model.convert import CONTENT_HASH, Memory, attribute_value, name_nodes, to_graph
from otxgraph.model.forms import is_path
from otxgraph.model.graph import Graph, Node
from otxgraph.model.sources import open_source, parse_model
from otxgraph.model.spans import OWN_FILE, Span, span_of, without_weights

# Beside a saved graph: the weights that ORT made, where they are too large to be in it.
SPILL_FILE = "otxgraph-spilled.bin"
_GRAPHS_KEPT = 4


class OptimizedReader:
    """Reads the optimized forms of one model, filling in what ORT drops.

    One diff needs dozens that differ little, so what they share is converted once.

    Args:
        original: The graph of the model that ORT was given.
        places: Where its external tensors are, by digest.
    """

    def __init__(self, original: Graph, places: Mapping[str, Span]) -> None:
        self._original, self._places = original, places
        self._memory = Memory(self._complete)
        self._versions: dict[str, int] = {}
        self._graphs: dict[bytes, Graph] = {}
        self._hash_of = functools.cache(Span.hash)

    def read(self, path: Path) -> Graph:
        """Read a saved graph and delete its file. Equal files give the same object."""
        data = without_weights(path)
        proto = onnx.ModelProto.FromString(data)
        identity = hashlib.sha256(data)
        files = {OWN_FILE: path, SPILL_FILE: path.with_name(SPILL_FILE)}
        if any(location.encode() in data for location in files):
            for tensor in filter(protos.is_external, protos.stored_tensors(proto)):
                if protos.external_entries(tensor)["location"] in files:
                    content = span_of(tensor, files).hash()
                    protos.set_external(tensor, {CONTENT_HASH: content})
                    identity.update(content.encode())
        for file in files.values():
            file.unlink(missing_ok=True)
        graph = self._graphs.pop(identity.digest(), None) or self._convert(proto)
        self._graphs[identity.digest()] = graph
        if len(self._graphs) > _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]
        return graph

    def _convert(self, proto: onnx.ModelProto) -> Graph:
        self._versions = {opset.domain: opset.version for opset in proto.opset_import}
        # A subgraph that ORT left alone is saved as it was read, with its Constant nodes.
        graph = _without_constant_nodes(to_graph(proto, name_nodes(proto), self._memory))
        originals = self._original.tensors
        for key, tensor in graph.tensors.items():
            if (known := originals.get(key)) is None:
                continue
            if tensor.dtype is None:
                graph.tensors[key] = replace(tensor, dtype=known.dtype, shape=known.shape)
                continue
            was, now = known.digest or known.literal or "", tensor.digest or ""
            # ORT saves inline some weights that it only read, and all that it changed.
            if was in self._places and now.startswith("data:"):
                digest = was if self._hash_of(self._places[was]) == now[5:] else f"edit:{now[5:]}"
                graph.tensors[key] = replace(tensor, digest=digest)
        return graph

    def _complete(self, node: Node) -> Node:
        defaults = _defaults(node.op, node.domain, self._versions.get(node.domain, 1))
        missing = {a.name: attribute_value(a) for a in defaults if a.name not in node.attributes}
        twin = self._original.by_name.get(node.name, node)
        return replace(node, attributes=node.attributes | missing, **asdict(twin.place))


def load_as_run(model: StrPath) -> Graph:
    """A file's graph in a form that compares with one that ORT saved. It needs no external data."""
    label = os.fspath(model)
    local = is_path(label)
    proto = parse_model(Path(label), label, pipe_ok=True) if local else open_source(label).proto
    fill_defaults(proto)
    graph = _without_constant_nodes(to_graph(proto, name_nodes(proto)))
    for key, tensor in graph.tensors.items():
        # Each saved graph puts the same weight at another place, so only its name can tell.
        if tensor.digest and tensor.digest.startswith("file:"):
            graph.tensors[key] = replace(tensor, digest=f"file:{tensor.name}")
    return graph


def _without_constant_nodes(graph: Graph) -> Graph:
    """They never run: ORT makes initializers of them as it loads a model."""
    stored = {key: tensor for key, tensor in graph.tensors.items() if tensor.literal}
    if stored:
        graph.nodes = [node for node in graph.nodes if stored.keys().isdisjoint(node.outputs)]
        for key, tensor in stored.items():
            graph.tensors[key] = replace(tensor, digest=tensor.literal, literal=None)
    return graph


def fill_defaults(proto: onnx.ModelProto) -> None:
    """ORT writes out default attributes only once it has changed a graph. Make both alike."""
    versions = {opset.domain: opset.version for opset in proto.opset_import}
    for node in protos.nested(proto.graph.node):
        present = {attribute.name for attribute in node.attribute}
        defaults = _defaults(node.op_type, node.domain, versions.get(node.domain, 1))
        node.attribute.extend(a for a in defaults if a.name not in present)


@functools.cache
def _defaults(op: str, domain: str, version: int) -> list[onnx.AttributeProto]:
    try:
        schema = onnx.defs.get_schema(op, version, domain)
    except (onnx.defs.SchemaError, TypeError):  # The second, for a version past 32 bits.
        return []
    return [a.default_value for a in schema.attributes.values() if a.default_value.name]
