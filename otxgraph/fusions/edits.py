"""Changing a copy of a model. An edit names nodes, so it fits the file and an excerpt alike."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from otxgraph.fusions.scope import captured, graphs, opset_of, reads

# Only the shapes of weights decide a fusion, so those of a trial all point at one file of zeros.
ZEROS = "zeros.bin"
SMALL = 256
UPSTREAM = "otxgraph/upstream/"

Edit = Callable[["Draft"], None]


def zeros(name: str, dtype: int, dims: Sequence[int]) -> TensorProto:
    tensor = TensorProto(name=name, data_type=dtype, dims=dims, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=ZEROS)
    return tensor


def filled(name: str, dtype: int, dims: Sequence[int], value: Any = 1) -> TensorProto:
    if math.prod(dims) > SMALL:
        return zeros(name, dtype, dims)
    array = np.broadcast_to(value, tuple(dims)).astype(helper.tensor_dtype_to_np_dtype(dtype))
    return numpy_helper.from_array(array, name)


def keep(field: Any, wanted: Callable[[Any], bool]) -> None:
    """Filter a repeated protobuf field in place."""
    for index in reversed(range(len(field))):
        if not wanted(field[index]):
            del field[index]


def sort_nodes(graph: GraphProto) -> None:
    """Producers first, and otherwise in the order given."""
    nodes = list(graph.node)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = [[maker[name] for name in reads(node) if name in maker] for node in nodes]
    if all(need < index for index, some in enumerate(needs) for need in some):
        return
    order: list[int] = []
    seen: set[int] = set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, ready = stack.pop()
        if ready:
            order.append(index)
        elif index not in seen:
            seen.add(index)
            stack += [(index, True), *((need, False) for need in needs[index])]
    ordered = GraphProto(node=[nodes[index] for index in order])
    del graph.node[:]
    graph.node.extend(ordered.node)


def prune(graph: GraphProto) -> None:
    """Sort, and drop the nodes, initializers and annotations that no output needs."""
    sort_nodes(graph)
    needed = {value.name for value in (*graph.output, *graph.input)}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(reads(graph.node[index]))
    keep(graph.initializer, lambda tensor: tensor.name in needed)
    keep(graph.value_info, lambda value: value.name in needed)


class Draft:
    """A copy of a model under edit. A node that it does not have raises KeyError."""

    def __init__(self, model: ModelProto) -> None:
        self.model = ModelProto()
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        self.opset = opset_of(model)
        self.nodes: dict[str, NodeProto] = {}
        self._homes: dict[str, GraphProto] = {}
        self.written: dict[str, Any] = {}
        self._taken: set[str] = set()
        for graph in graphs(self.model).values():
            self._taken.update(tensor.name for tensor in graph.initializer)
            self._taken.update(value.name for value in graph.input)
            for node in graph.node:
                self.nodes[node.name], self._homes[node.name] = node, graph
                self._taken.update([node.name, *node.output])

    def finish(self) -> ModelProto:
        for graph in reversed(graphs(self.model).values()):
            prune(graph)
        return self.model

    def fresh(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def beside(self, node: str) -> "Writer":
        return Writer(self, self.nodes[node], self._homes[node])

    def forget_shapes(self) -> None:
        del self.graph.value_info[:]

    def unlist(self, names: Iterable[str] | None = None) -> None:
        """Take initializers, by default all, out of the graph's inputs."""
        gone = {tensor.name for tensor in self.graph.initializer}
        gone = gone if names is None else gone.intersection(names)
        keep(self.graph.input, lambda value: value.name not in gone)

    def drop_outputs(self, names: Iterable[str]) -> None:
        gone = set(names)
        keep(self.graph.output, lambda value: value.name not in gone)

    def set_attribute(self, node: str, name: str, value: Any) -> None:
        keep(self.nodes[node].attribute, lambda found: found.name != name)
        if value is not None:
            self.nodes[node].attribute.append(helper.make_attribute(name, value))

    def suppose_shape(self, tensor: str, shape: Sequence[int]) -> None:
        """Give one of an excerpt's inputs or weights another shape."""
        self.forget_shapes()
        for value in self.graph.input:
            if value.name in (tensor, UPSTREAM + tensor):
                dtype = value.type.tensor_type.elem_type
                value.type.CopyFrom(helper.make_tensor_type_proto(dtype, shape))
        for stored in self.graph.initializer:
            if stored.name == tensor:
                inline = stored.data_location != TensorProto.EXTERNAL and all(stored.dims)
                first = numpy_helper.to_array(stored).flat[0] if inline else 2
                stored.CopyFrom(filled(tensor, stored.data_type, shape, first))

    def suppose_constant(self, tensor: TensorProto) -> None:
        """Turn one of an excerpt's values into an initializer."""
        keep(self.graph.input, lambda value: value.name != tensor.name)
        keep(self.graph.value_info, lambda value: value.name != tensor.name)
        for node in self.graph.node:
            if tensor.name in node.output:
                node.output[list(node.output).index(tensor.name)] = self.fresh("unused")
        self.graph.initializer.append(tensor)

    def suppose_float(self, dtypes: set[int], exact: Mapping[str, Any] | None = None) -> None:
        """Turn an excerpt's tensors of these types into float32.

        Args:
            exact: What constants stand for. One that its type has only rounded gets that back.
        """
        meant = {**(exact or {}), **self.written}
        for value in (*self.graph.input, *self.graph.value_info):
            if value.type.tensor_type.elem_type in dtypes:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for stored in self.graph.initializer:
            if stored.data_type in dtypes and stored.data_location == TensorProto.EXTERNAL:
                stored.data_type = TensorProto.FLOAT
            elif stored.data_type in dtypes:
                array, full = numpy_helper.to_array(stored), meant.get(stored.name)
                if full is not None and (np.asarray(full).astype(array.dtype) == array).all():
                    array = np.broadcast_to(full, array.shape)
                stored.CopyFrom(numpy_helper.from_array(array.astype(np.float32), stored.name))
        for node in self.graph.node:
            for found in node.attribute:
                if node.op_type == "Cast" and found.name == "to" and found.i in dtypes:
                    found.i = TensorProto.FLOAT


class Writer:
    """Adds nodes to the graph that holds ``node``, named after it."""

    def __init__(self, draft: Draft, node: NodeProto, graph: GraphProto) -> None:
        self.draft, self.node, self._graph = draft, node, graph

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.make(op, inputs, 1, **attributes).output[0]

    def make(self, op: str, inputs: Sequence[str], results: int, **attributes: Any) -> NodeProto:
        name = self.draft.fresh(f"{self.node.name}/{op}")
        outputs = [self.draft.fresh(f"{name}_output_{index}") for index in range(results)]
        self._graph.node.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return self._graph.node[-1]

    def constant(self, value: Any, dtype: int = TensorProto.INT64) -> str:
        name = self.draft.fresh(f"{self.node.name}/constant")
        array = np.asarray(value).astype(helper.tensor_dtype_to_np_dtype(dtype))
        self.draft.written[name] = value
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def fed(self, dtype: int, shape: Sequence[int | str | None] | None) -> str:
        """A new input. Only for excerpts."""
        name = self.draft.fresh("supposed")
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def along(self, op: str, tensor: str, axes: Sequence[int]) -> str:
        """ReduceMean or Unsqueeze, as the model's opset spells its axes."""
        if self.draft.opset >= (18 if op == "ReduceMean" else 13):
            return self.op(op, tensor, self.constant(axes))
        return self.op(op, tensor, axes=axes)

    def replace_with(self, tensor: str) -> None:
        """Let a tensor just made stand for the node's output. What is unused goes at the end."""
        made = next(node for node in reversed(self._graph.node) if tensor in node.output)
        made.output[0] = self.node.output[0]
        self.node.output[0] = tensor
        self.draft.nodes[self.node.name] = made


def swap(*nodes: str) -> Edit:
    """Each node is swapped once, so that two remedies that both ask for it do not cancel."""

    def edit(draft: Draft) -> None:
        for name in nodes:
            if draft.fresh(f"swapped {name}") == f"swapped {name}":
                draft.nodes[name].input.reverse()

    return edit


def respell(node: NodeProto, write: Callable[[Writer], str]) -> Edit:
    """Compute a node's output with other nodes."""

    def edit(draft: Draft) -> None:
        writer = draft.beside(node.name)
        writer.replace_with(write(writer))

    return edit


def repoint(node: NodeProto, slot: int, write: Callable[[Writer], str]) -> Edit:
    """Give a node another input, or one more."""

    def edit(draft: Draft) -> None:
        writer = draft.beside(node.name)
        tensor = write(writer)
        writer.node.input.extend([""] * (slot + 1 - len(writer.node.input)))
        writer.node.input[slot] = tensor

    return edit


def bypass(node: NodeProto) -> Edit:
    """Suppose that a node of an excerpt were not there."""

    def edit(draft: Draft) -> None:
        draft.forget_shapes()
        respell(node, lambda writer: writer.op("Identity", node.input[0]))(draft)

    return edit


def together(*edits: Edit) -> Edit:
    def edit(draft: Draft) -> None:
        for each in edits:
            each(draft)

    return edit


def read_inside(graph: GraphProto) -> set[str]:
    """Names that cannot be changed from here, as a subgraph or the caller refers to them."""
    inner = {name for node in graph.node for name in captured(node)}
    return inner | {value.name for value in graph.output}
