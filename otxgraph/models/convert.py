"""From ONNX protobuf to :class:`otxgraph.graph.Graph`."""

import ast
import hashlib
import math
from collections import ChainMap
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from otxgraph.graph import Graph, Node, Shape, Tensor
from otxgraph.models.protos import all_graphs, external_entries, is_external, subgraphs, text

_SHOWN_ELEMENTS = 16
_SHOWN_BYTES = 2048  # Tree ensembles, encoders and compiled engines keep weights in attributes.
_PLAIN_ATTRIBUTES = frozenset(
    AttributeProto.AttributeType.Value(name)
    for name in "FLOAT INT STRING FLOATS INTS STRINGS".split()
)


def name_nodes(model: onnx.ModelProto) -> dict[str, str]:
    """Give every node a unique name in place, and return the old names of those renamed.

    An unnamed node is called after its first output, so its name does not depend on order.
    """
    nodes = [node for graph in all_graphs(model) for node in graph.node]
    reserved = {node.name for node in nodes}
    copies: dict[str, int] = {}
    renamed: dict[str, str] = {}
    for node in nodes:
        old = text(node.name)
        if old and old == node.name and old not in copies:
            copies[old] = 1
            continue
        stem = name = old or f"{node.op_type}:{text(next(filter(None, node.output), ''))}"
        while name in reserved:
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}#{copies[stem]}"
        reserved.add(name)
        node.name, renamed[name] = name, old
    return renamed


def to_graph(model: onnx.ModelProto, renamed: dict[str, str]) -> Graph:
    """Convert a model that has been through :func:`name_nodes`."""
    converter = _Converter(renamed)
    outputs, _ = converter.add_graph(model.graph, ChainMap(), None, None)
    inputs = [text(value.name) for value in model.graph.input]
    fed = [name for name in inputs if converter.tensors[name].digest is None]
    return Graph(converter.nodes, converter.tensors, fed, outputs, bool(model.functions))


class _Converter:
    def __init__(self, renamed: dict[str, str]) -> None:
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

        This recurses over the nesting of subgraphs, which protobuf itself keeps shallow.
        """
        local = self._add_tensors(graph, "" if parent is None else f"@{parent}.{branch}")
        visible = outer.new_child(local)
        borrowed: dict[str, None] = {}

        def key(name: str) -> str:
            if not name or name in local:
                return local.get(name, "")
            found = visible.get(name, text(name))
            self.tensors.setdefault(found, Tensor(text(name)))
            borrowed[found] = None
            return found

        own = set(local.values())
        for proto in graph.node:
            implicit: list[str] = []
            for attribute, inner in subgraphs(proto):
                results, reads = self.add_graph(inner, visible, proto.name, attribute)
                implicit += reads + results
                borrowed.update(dict.fromkeys(read for read in reads if read not in own))
            self.nodes.append(
                Node(
                    name=proto.name,
                    op=text(proto.op_type),
                    inputs=tuple(map(key, proto.input)),
                    outputs=tuple(map(key, proto.output)),
                    domain="" if proto.domain == "ai.onnx" else text(proto.domain),
                    attributes={text(a.name): _attribute(a) for a in proto.attribute},
                    original_name=self._renamed.get(proto.name),
                    scope=_scope(proto, self._renamed.get(proto.name, proto.name)),
                    parent=parent,
                    branch=branch,
                    implicit_inputs=tuple(dict.fromkeys(implicit)),
                )
            )
        return [key(value.name) for value in graph.output], list(borrowed)

    def _add_tensors(self, graph: onnx.GraphProto, suffix: str) -> dict[str, str]:
        types = {v.name: v.type for v in (*graph.value_info, *graph.output, *graph.input)}
        found: dict[str, Tensor] = {}
        computed = (name for node in graph.node for name in node.output if name)
        for name in (*(value.name for value in graph.input), *computed):
            dtype, shape = describe_type(types[name]) if name in types else (None, None)
            found[name] = Tensor(text(name), dtype, shape)
        stored = [(tensor, tensor.dims) for tensor in graph.initializer]
        stored += [(sparse.values, sparse.dims) for sparse in graph.sparse_initializer]
        for tensor, dims in stored:
            dtype = dtype_name(tensor.data_type)
            found[tensor.name] = Tensor(text(tensor.name), dtype, tuple(dims), _digest(tensor))
        self.tensors.update({text(name) + suffix: tensor for name, tensor in found.items()})
        return {name: text(name) + suffix for name in found}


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
    tensor = proto.tensor_type
    shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return dtype_name(tensor.elem_type), shape


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return text(dim.dim_param) or None


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _digest(tensor: onnx.TensorProto) -> str:
    if is_external(tensor):
        entries = external_entries(tensor)
        return "file:" + short_hash(
            f"{entries.get('location')}:{entries.get('offset', 0)}".encode()
        )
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
        return text(value)
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def _attribute(proto: onnx.AttributeProto) -> Any:
    if proto.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
        return {"subgraph": text(proto.name)}
    if proto.type == AttributeProto.TENSOR:
        return _tensor_attribute(proto.t)
    if proto.type in _PLAIN_ATTRIBUTES and proto.ByteSize() <= _SHOWN_BYTES:
        return _plain(helper.get_attribute_value(proto))
    return {"digest": "data:" + short_hash(proto.SerializeToString())}


def _tensor_attribute(tensor: onnx.TensorProto) -> dict[str, Any]:
    found: dict[str, Any] = {"dtype": dtype_name(tensor.data_type), "shape": list(tensor.dims)}
    if math.prod(tensor.dims) <= _SHOWN_ELEMENTS and not is_external(tensor):
        try:
            return found | {"value": _plain(numpy_helper.to_array(tensor).tolist())}
        except (ValueError, TypeError, KeyError):
            pass
    return found | {"digest": _digest(tensor)}


def _scope(proto: onnx.NodeProto, name: str) -> str:
    """The module path: from PyTorch's dynamo metadata, else from a slash-separated name."""
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            try:
                # Nested module names, outermost first, then the FX node's own name.
                return str(ast.literal_eval(entry.value)[-2])
            except (ValueError, SyntaxError, LookupError, TypeError):
                break
    return name.rpartition("/")[0].strip("/")
