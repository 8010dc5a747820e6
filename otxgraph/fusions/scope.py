"""One graph of a model, indexed for rules: producers, readers, constants and types."""

import math
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from otxgraph.analysis.diff.counterparts import PRECISION_CAST
from otxgraph.model.graph import Shape

Array = NDArray[Any]
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def bodies(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """A node's subgraphs, each with a key that is unique in the model."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield f"{node.name}.{attribute.name}", attribute.g


def graphs(model: ModelProto) -> dict[str, GraphProto]:
    """The main graph under ``""``, then every subgraph, outer before inner."""
    found = [("", model.graph)]
    for _, graph in found:
        found.extend(body for node in graph.node for body in bodies(node))
    return dict(found)


def captured(node: NodeProto) -> list[str]:
    """The names that a node's subgraphs read, their own among them."""
    names: list[str] = []
    for _, body in bodies(node):
        names += [name for inner in body.node for name in reads(inner)]
        names += [output.name for output in body.output]
    return names


def reads(node: NodeProto) -> list[str]:
    return [name for name in dict.fromkeys([*node.input, *captured(node)]) if name]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def other(node: NodeProto, tensor: str) -> str:
    """The second operand of a binary node, whichever side it is on."""
    return node.input[1] if node.input[0] == tensor else node.input[0]


def opset_of(model: ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)


def shape_of(kind: onnx.TypeProto) -> Shape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    )


def is_static(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def show(shape: Shape | None) -> str:
    if shape is None:
        return "of unknown rank"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


class Scope:
    """A graph whose nodes are in topological order. A subgraph sees its outer constants."""

    def __init__(
        self, graph: GraphProto, opset: int, key: str = "", outer: "Scope | None" = None
    ) -> None:
        self.key, self.opset = key, opset
        self.nodes = list(graph.node)
        self.outputs = {value.name for value in graph.output}
        self.position = {node.name: index for index, node in enumerate(self.nodes)}
        self.producer = {name: node for node in self.nodes for name in node.output if name}
        self._readers: dict[str, list[NodeProto]] = {}
        for node in self.nodes:
            for name in reads(node):
                self._readers.setdefault(name, []).append(node)
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self.stored: ChainMap[str, TensorProto] = ChainMap(stored, outer.stored if outer else {})
        self.listed: set[str] = outer.listed if outer else {value.name for value in graph.input}
        types = {v.name: v.type for v in (*graph.input, *graph.output, *graph.value_info)}
        self.types: ChainMap[str, onnx.TypeProto] = ChainMap(types, outer.types if outer else {})

    def readers(self, tensor: str, *ops: str) -> list[NodeProto]:
        return [n for n in self._readers.get(tensor, ()) if not ops or n.op_type in ops]

    def maker(self, tensor: str) -> NodeProto | None:
        """In a graph that ORT saved, the node that computes a value of the file."""
        return self.producer.get(PRECISION_CAST + tensor) or self.producer.get(tensor)

    def made_by(self, tensor: str, *ops: str) -> NodeProto | None:
        node = self.producer.get(tensor)
        return node if node is not None and node.op_type in ops else None

    def of_type(self, *ops: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in ops]

    def in_order(self, nodes: list[NodeProto]) -> list[NodeProto]:
        """Topologically, and each once."""
        return [self.nodes[index] for index in sorted({self.position[n.name] for n in nodes})]

    def is_constant(self, tensor: str) -> bool:
        """To ORT, an initializer that is also listed as an input is not."""
        return tensor in self.stored and tensor not in self.listed

    def is_given(self, tensor: str) -> bool:
        """Stored or fed, not computed."""
        return tensor in self.stored or tensor in self.listed

    def value(self, tensor: str) -> Array | None:
        """A small initializer's value."""
        stored = self.stored.get(tensor)
        if stored is None or stored.data_location == TensorProto.EXTERNAL:
            return None
        return numpy_helper.to_array(stored)

    def scalar(self, tensor: str) -> float | None:
        """The value of an initializer whose elements are all equal."""
        value = self.value(tensor)
        if value is None or not value.size or value.dtype.kind in "OUSc":
            return None
        flat = value.astype(np.float64).ravel()
        return float(flat[0]) if (flat == flat[0]).all() else None

    def integers(self, node: NodeProto, name: str, slot: int = 1) -> list[int] | None:
        """Axes and the like, which later opsets moved from an attribute to an input."""
        value = self.value(node.input[slot]) if len(node.input) > slot else attribute(node, name)
        return None if value is None else [int(item) for item in np.ravel(value)]

    def dtype(self, tensor: str) -> int:
        """0 if unknown."""
        if tensor in self.stored:
            return self.stored[tensor].data_type
        return self.types[tensor].tensor_type.elem_type if tensor in self.types else 0

    def shape(self, tensor: str) -> Shape | None:
        if tensor in self.stored:
            return tuple(self.stored[tensor].dims)
        return shape_of(self.types[tensor]) if tensor in self.types else None

    def rank(self, tensor: str) -> int | None:
        shape = self.shape(tensor)
        return None if shape is None else len(shape)

    def size(self, tensor: str) -> int | None:
        shape = self.shape(tensor)
        sizes = [size for size in shape or () if isinstance(size, int)]
        return math.prod(sizes) if is_static(shape) else None

    def width(self, *tensors: str) -> int | None:
        """The last dimension of the first tensor for which it is known and more than 1."""
        sizes = ((self.shape(tensor) or (None,))[-1] for tensor in tensors)
        return next((size for size in sizes if isinstance(size, int) and size > 1), None)


def scopes(model: ModelProto) -> dict[str, Scope]:
    found = [Scope(model.graph, opset_of(model))]
    for scope in found:
        found.extend(
            Scope(body, scope.opset, key, scope)
            for node in scope.nodes
            for key, body in bodies(node)
        )
    return {scope.key: scope for scope in found}
