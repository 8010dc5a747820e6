"""From ONNX protobuf to :class:`otxgraph.model.graph.Graph`."""

import functools
import hashlib
import math
import sys
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import onnx
from msgspec.structs import replace
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from otxgraph.model import protos
from otxgraph.model.graph import Graph, Node, Shape, Tensor, collector_paused
from otxgraph.model.source_lines import read_place

_SHOWN_ELEMENTS = 16
_SHOWN_BYTES = 2048  # Tree ensembles, encoders and compiled engines keep weights in attributes.
_REMEMBERED_ELEMENTS = 4096
# An entry of external data, private to otxgraph, that gives a hash of the content.
CONTENT_HASH = "otxgraph.hash"


@dataclass
class Memory:
    """Nodes and tensors already converted, by their bytes: one model's graphs share most of them.

    Attributes:
        adjust: Applied to each node as it is first converted.
    """

    adjust: Callable[[Node], Node]
    nodes: dict[bytes, Node] = field(default_factory=dict)
    tensors: dict[bytes, Tensor] = field(default_factory=dict)
    types: dict[bytes, tuple[str | None, Shape | None]] = field(default_factory=dict)


def name_nodes(model: onnx.ModelProto) -> dict[str, str]:
    """Give every node a unique name in place, and return the old names of those renamed.

    An unnamed node is called after its first output, so its name does not depend on order.
    """
    graphs = protos.all_graphs(model)
    names = [node.name for graph in graphs for node in graph.node]
    reserved = set(names)
    if len(reserved) == len(names) and all(names):
        return {}
    copies: dict[str, int] = {}
    renamed: dict[str, str] = {}
    for node in (node for graph in graphs for node in graph.node):
        old = node.name
        if old and old not in copies:
            copies[old] = 1
            continue
        stem = name = old or f"{node.op_type}:{next(filter(None, node.output), '')}"
        while name in reserved:
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}#{copies[stem]}"
        reserved.add(name)
        node.name, renamed[name] = name, old
    return renamed


@collector_paused()
def to_graph(
    model: onnx.ModelProto, renamed: dict[str, str], memory: Memory | None = None
) -> Graph:
    """Convert a model that has been through :func:`name_nodes`."""
    converter = _Converter(renamed, memory)
    outputs, _ = converter.add_graph(model.graph, ChainMap(), None, None)
    inputs = [value.name for value in model.graph.input]
    fed = [name for name in inputs if converter.tensors[name].digest is None]
    return Graph(converter.nodes, converter.tensors, fed, outputs, bool(model.functions))


class _Converter:
    def __init__(self, renamed: dict[str, str], memory: Memory | None) -> None:
        self._memory = memory
        self._types = memory.types if memory else {}
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self._renamed = renamed

    def add_graph(
        self,
        graph: onnx.GraphProto,
        outer: ChainMap[str, str],
        parent: str | None,
        branch: str | None,
    ) -> tuple[list[str], list[str]]:
        """Add a graph's nodes; return its outputs and the outer tensors that it reads.

        This recurses over the nesting of subgraphs, which has a limit.
        """
        nodes = [self._node(proto) for proto in graph.node]
        local = self._add_tensors(graph, nodes, "" if parent is None else f"@{parent}.{branch}")
        visible = outer.new_child(local)
        borrowed: dict[str, None] = {}

        def key(name: str) -> str:
            if not name or name in local:
                return local.get(name, "")
            found = visible.get(name, name)
            self.tensors.setdefault(found, Tensor(name))
            borrowed[found] = None
            return found

        own, known = set(local.values()), self.tensors.__contains__
        for index, node in enumerate(nodes):
            implicit: list[str] = []
            if any(type(v) is dict and "subgraph" in v for v in node.attributes.values()):
                for attribute, inner in protos.subgraphs(graph.node[index]):
                    results, reads = self.add_graph(inner, visible, node.name, attribute)
                    implicit += reads + results
                    borrowed.update(dict.fromkeys(read for read in reads if read not in own))
            elif parent is None and all(map(known, node.inputs)):
                self.nodes.append(node)
                continue
            inputs, outputs = tuple(map(key, node.inputs)), tuple(map(key, node.outputs))
            if implicit or parent is not None or (inputs, outputs) != (node.inputs, node.outputs):
                node = replace(
                    node,
                    inputs=inputs,
                    outputs=outputs,
                    parent=parent,
                    branch=branch,
                    implicit_inputs=tuple(dict.fromkeys(implicit)),
                )
            self.nodes.append(node)
        return [key(value.name) for value in graph.output], list(borrowed)

    def _node(self, proto: onnx.NodeProto) -> Node:
        """A node with its tensors still under their own names."""
        memory = self._memory
        if memory is None:
            return self._convert(proto)
        data = b"" if proto.op_type in ("If", "Loop", "Scan") else proto.SerializeToString()
        node = memory.nodes.get(data)
        if node is None:
            node = memory.adjust(self._convert(proto))
            if 0 < len(data) <= 4 * _SHOWN_BYTES:
                memory.nodes[data] = node
        return node

    def _convert(self, proto: onnx.NodeProto) -> Node:
        name, domain = proto.name, proto.domain
        place = read_place(proto, self._renamed.get(name, name))
        return Node(
            name=name,
            op=sys.intern(proto.op_type),
            inputs=_names(proto.input[:]),
            outputs=_names(proto.output[:]),
            domain="" if domain == "ai.onnx" else domain,
            attributes={a.name: attribute_value(a) for a in proto.attribute},
            original_name=self._renamed.get(name),
            scope=place.scope,
            module_class=place.module_class,
            source=place.source,
        )

    def _add_tensors(
        self, graph: onnx.GraphProto, nodes: list[Node], suffix: str
    ) -> dict[str, str]:
        """Returns the keys of a subgraph's tensors. The main graph's are their own names."""
        values = chain(graph.value_info, graph.output, graph.input)
        types = {value.name: self._type(value.type) for value in values}
        computed = (name for node in nodes for name in node.outputs if name)
        found = {
            name: Tensor(name, *types.get(name, (None, None)))
            for name in (*(value.name for value in graph.input), *computed)
        }
        for index, node in enumerate(nodes):
            if node.op == "Constant" and node.writes and (value := _literal(graph.node[index])):
                name, dtype = node.writes[0], dtype_name(value.data_type)
                found[name] = Tensor(name, dtype, tuple(value.dims), None, _digest(value))
        found.update((tensor.name, self._stored(tensor)) for tensor in graph.initializer)
        for sparse in graph.sparse_initializer:
            stored = self._stored(sparse.values)
            found[stored.name] = replace(stored, shape=tuple(sparse.dims))
        if not suffix:
            self.tensors = found
            return {}
        keys = {name: tensor.name + suffix for name, tensor in found.items()}
        self.tensors.update(zip(keys.values(), found.values(), strict=True))
        return keys

    def _type(self, proto: onnx.TypeProto) -> tuple[str | None, Shape | None]:
        data = proto.SerializeToString()
        return self._types.get(data) or self._types.setdefault(data, describe_type(proto))

    def _stored(self, proto: onnx.TensorProto) -> Tensor:
        memory = self._memory
        if memory and (math.prod(proto.dims) <= _REMEMBERED_ELEMENTS or protos.is_external(proto)):
            data = proto.SerializeToString()
            return memory.tensors.get(data) or memory.tensors.setdefault(data, _initializer(proto))
        return _initializer(proto)


def _initializer(proto: onnx.TensorProto) -> Tensor:
    return Tensor(proto.name, dtype_name(proto.data_type), tuple(proto.dims[:]), _digest(proto))


def _names(names: list[str]) -> tuple[str, ...]:
    """Interned, so that a large graph holds each once and compares them by identity."""
    return tuple(map(sys.intern, names))


def _literal(node: onnx.NodeProto) -> onnx.TensorProto | None:
    sparse = (a for a in node.attribute if a.type == AttributeProto.SPARSE_TENSOR)
    return protos.literal(node) or next((a.sparse_tensor.values for a in sparse), None)


@functools.cache
def dtype_name(element_type: int) -> str | None:
    """NumPy's name for an ONNX element type."""
    if element_type == TensorProto.STRING:
        return "string"
    try:
        return str(helper.tensor_dtype_to_np_dtype(element_type).name)
    except KeyError:
        return None


def describe_type(proto: onnx.TypeProto) -> tuple[str | None, Shape | None]:
    """The dtype and shape of a tensor; for a container, its kind and no shape."""
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return (kind.removesuffix("_type") if kind else None), None
    return dtype_name(proto.tensor_type.elem_type), shape_of(proto)


def shape_of(proto: onnx.TypeProto) -> Shape | None:
    tensor = proto.tensor_type
    return tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param or None


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def place_digest(tensor: onnx.TensorProto) -> str:
    """The digest of external data, which says where it is and not what."""
    entries = protos.external_entries(tensor)
    return "file:" + short_hash(f"{entries.get('location')}:{entries.get('offset', 0)}".encode())


def _digest(tensor: onnx.TensorProto) -> str:
    if protos.is_external(tensor):
        content = protos.external_entries(tensor).get(CONTENT_HASH)
        return place_digest(tensor) if content is None else f"data:{content}"
    if tensor.HasField("raw_data"):
        return "data:" + short_hash(tensor.raw_data)
    if tensor.data_type == TensorProto.STRING:
        return "data:" + short_hash(repr(list(tensor.string_data)).encode())
    try:
        return "data:" + short_hash(numpy_helper.to_array(tensor).tobytes())
    except (ValueError, TypeError, KeyError):
        return "data:" + short_hash(tensor.SerializeToString())


def _plain(value: Any) -> Any:
    """A value that survives JSON unchanged."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return protos.text(value)
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def attribute_value(proto: onnx.AttributeProto) -> Any:
    if proto.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
        return {"subgraph": proto.name}
    if proto.type == AttributeProto.TENSOR:
        return _tensor_attribute(proto.t)
    if protos.is_plain(proto) and proto.ByteSize() <= _SHOWN_BYTES:
        return _plain(helper.get_attribute_value(proto))
    return {"digest": "data:" + short_hash(proto.SerializeToString())}


def _tensor_attribute(tensor: onnx.TensorProto) -> dict[str, Any]:
    found: dict[str, Any] = {"dtype": dtype_name(tensor.data_type), "shape": list(tensor.dims)}
    if math.prod(tensor.dims) <= _SHOWN_ELEMENTS and not protos.is_external(tensor):
        try:
            return found | {"value": _plain(numpy_helper.to_array(tensor).tolist())}
        except (ValueError, TypeError, KeyError):
            pass
    return found | {"digest": _digest(tensor)}
