"""One graph of a model, indexed: its nodes, constants and types, and pieces cut out of it."""

import math
from collections import ChainMap
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from otxgraph.model.convert import shape_of
from otxgraph.model.graph import Shape
from otxgraph.model.ops import PRECISION_CAST
from otxgraph.model.protos import attribute, is_external, opset_of, reads, subgraphs

Array = NDArray[Any]
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def graphs(model: ModelProto) -> dict[str, GraphProto]:
    """The main graph under ``""``, then each subgraph under ``node.attribute``, outer first."""
    found = [("", model.graph)]
    for _, graph in found:
        found.extend((f"{n.name}.{name}", body) for n in graph.node for name, body in subgraphs(n))
    return dict(found)


def topological_order(nodes: Sequence[NodeProto]) -> list[int]:
    """The nodes' indexes as given, except that each producer moves before its first consumer."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, Iterable[int]] = {
        index: [producer[name] for name in reversed(reads(node)) if name in producer]
        for index, node in enumerate(nodes)
    }
    if all(need < index for index, some in needs.items() for need in some):
        return list(needs)
    return list(nx.dfs_postorder_nodes(nx.from_dict_of_lists(needs, nx.DiGraph)))


def other(node: NodeProto, tensor: str) -> str:
    """The second operand of a binary node, whichever side it is on."""
    return node.input[1] if node.input[0] == tensor else node.input[0]


def type_of(value: Any, shape: Sequence[int | str | None] | None = None) -> TypeProto:
    """The type of a tensor, or of a sequence of tensors that is not empty."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def can_feed(value: Any) -> bool:
    """Whether :func:`type_of` can declare it."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, np.ndarray)


def is_static(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def show(shape: Shape | None) -> str:
    if shape is None:
        return "of unknown rank"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


class Scope:
    """The main graph of a model, or one of its subgraphs, which sees the outer constants.

    It only reads the model. To change one, use :class:`otxgraph.model.editable.EditableModel`.

    Attributes:
        key: As in :func:`graphs`.
        nodes: Producers first. A node's position is its index here.
        reads: By position, the values that each node needs.
        inputs: Those of the main graph, among which initializers may be listed.
    """

    def __init__(
        self,
        model: ModelProto,
        graph: GraphProto | None = None,
        key: str = "",
        outer: "Scope | None" = None,
    ) -> None:
        graph = model.graph if graph is None else graph
        self.model, self.key, self.opset = model, key, opset_of(model)
        self.nodes = [graph.node[index] for index in topological_order(graph.node)]
        self.reads = [reads(node) for node in self.nodes]
        self.inputs = {value.name: value for value in model.graph.input}
        self.outputs = {value.name: value for value in graph.output}
        self.position = {node.name: index for index, node in enumerate(self.nodes)}
        self.producer_position = {t: i for i, n in enumerate(self.nodes) for t in n.output if t}
        self.producer = {name: self.nodes[i] for name, i in self.producer_position.items()}
        self._consumers: dict[str, list[NodeProto]] = {}
        for node, names in zip(self.nodes, self.reads, strict=True):
            for name in names:
                self._consumers.setdefault(name, []).append(node)
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self.stored: ChainMap[str, TensorProto] = ChainMap(stored, outer.stored if outer else {})
        self._sparse = {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        types = {v.name: v.type for v in (*graph.input, *graph.output, *graph.value_info)}
        self.types: ChainMap[str, TypeProto] = ChainMap(types, outer.types if outer else {})

    def consumers(self, tensor: str, *ops: str) -> list[NodeProto]:
        return [n for n in self._consumers.get(tensor, ()) if not ops or n.op_type in ops]

    def node(self, name: str) -> NodeProto:
        return self.nodes[self.position[name]]

    def maker(self, tensor: str) -> NodeProto | None:
        """In a graph that ORT saved, the node that computes a value of the file."""
        return self.producer.get(PRECISION_CAST + tensor) or self.producer.get(tensor)

    def made_by(self, tensor: str, *ops: str) -> NodeProto | None:
        node = self.producer.get(tensor)
        return node if node is not None and node.op_type in ops else None

    def behind(self, tensor: str, steps: Sequence[str], *ops: str) -> list[NodeProto]:
        """One of ``ops`` that leads to a tensor, and then the one of ``steps`` between, if any."""
        step = self.made_by(tensor, *steps)
        node = self.made_by(step.input[0] if step else tensor, *ops)
        return list(filter(None, [node, step])) if node else []

    def onward(self, tensor: str, *steps: str) -> list[tuple[list[NodeProto], str]]:
        """The tensor itself, then what each of these consumers makes of it, with that consumer."""
        return [([], tensor), *(([n], n.output[0]) for n in self.consumers(tensor, *steps))]

    def of_type(self, *ops: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in ops]

    def in_order(self, nodes: list[NodeProto]) -> list[NodeProto]:
        """Topologically, and each once."""
        return [self.nodes[index] for index in sorted({self.position[n.name] for n in nodes})]

    def is_constant(self, tensor: str) -> bool:
        """To ORT, an initializer that is also listed as an input is not."""
        return tensor in self.stored and tensor not in self.inputs

    def is_given(self, tensor: str) -> bool:
        """Stored or fed, not computed."""
        return tensor in self.stored or tensor in self.inputs

    def value(self, tensor: str) -> Array | None:
        """A small initializer's value."""
        stored = self.stored.get(tensor)
        return None if stored is None or is_external(stored) else numpy_helper.to_array(stored)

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

    def ancestors(self, tensors: Iterable[str], stop: Container[str] = ()) -> list[int]:
        """The positions of the nodes that compute ``tensors`` from the values in ``stop``."""
        starts = [self.producer_position[name] for name in tensors if name in self.producer]
        open_part = nx.subgraph_view(
            self._upstream, filter_node=lambda item: isinstance(item, int) or item not in stop
        )
        reached = (item for layer in nx.bfs_layers(open_part, starts) for item in layer)
        return sorted({item for item in reached if isinstance(item, int)})

    @cached_property
    def _upstream(self) -> "nx.DiGraph[int | str]":
        """Edges lead from a position to the values that it reads, and on to their producers."""
        graph: nx.DiGraph[int | str] = nx.DiGraph()
        graph.add_edges_from(self.producer_position.items())
        graph.add_edges_from((i, name) for i, names in enumerate(self.reads) for name in names)
        return graph

    def needs(self, nodes: Collection[int]) -> list[str]:
        """What the nodes at these positions read and do not compute."""
        inside = set(nodes)
        used = (name for index in nodes for name in self.reads[index])
        return list(dict.fromkeys(n for n in used if self.producer_position.get(n) not in inside))

    def extract(
        self,
        nodes: Sequence[int],
        outputs: Mapping[str, TypeProto | None],
        fed: Mapping[str, TypeProto] | None = None,
        fixed: Mapping[str, Any] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> ModelProto:
        """A model of the nodes at these positions. External weights stay external.

        Args:
            outputs: With their types, which ORT can do without.
            fed: Tensors that become inputs.
            fixed: Tensors that become initializers, with their values.
            renamed: New names for what the nodes write. Their consumers keep the old ones.
        """
        fed, fixed, renamed = fed or {}, fixed or {}, renamed or {}
        model = ModelProto(
            ir_version=self.model.ir_version,
            opset_import=self.model.opset_import,
            functions=self.model.functions,
        )
        graph = model.graph
        graph.name = "cut"
        for index in nodes:
            graph.node.append(self.nodes[index])
            graph.node[-1].output[:] = [renamed.get(t, t) for t in self.nodes[index].output]
        used = [name for index in nodes for name in self.reads[index]]
        for name in dict.fromkeys([*used, *outputs]):
            if name in fixed:
                graph.initializer.append(numpy_helper.from_array(fixed[name], name))
                if model.ir_version < 4:  # Where every initializer had to be an input.
                    graph.input.add(name=name, type=type_of(fixed[name], fixed[name].shape))
            elif name in fed:
                graph.input.add(name=name, type=fed[name])
            else:
                graph.initializer.extend([self.stored[name]] if name in self.stored else [])
                graph.sparse_initializer.extend(filter(None, [self._sparse.get(name)]))
                graph.input.extend([self.inputs[name]] if name in self.inputs else [])
        for name, kind in outputs.items():
            graph.output.add(name=name, type=kind)
        return model


def scopes(model: ModelProto) -> dict[str, Scope]:
    """Every graph of a model, keyed as by :func:`graphs`."""
    found = [Scope(model)]
    for scope in found:
        found.extend(
            Scope(model, body, f"{node.name}.{name}", scope)
            for node in scope.nodes
            for name, body in subgraphs(node)
        )
    return {scope.key: scope for scope in found}
