"""Changing a copy of a model.

An edit names its nodes, so the same edit fits the whole model and a subgraph extracted from it.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from otxgraph.model.protos import all_graphs, keep, opset_of, reads
from otxgraph.model.scope import topological_order

Edit = Callable[["EditableModel"], None]


def sort_nodes(graph: GraphProto) -> None:
    """Producers first, and otherwise in the order given."""
    order = topological_order(graph.node)
    if order != sorted(order):
        ordered = GraphProto(node=[graph.node[index] for index in order])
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


class EditableModel:
    """A copy of a model under edit. A node that it does not have raises KeyError.

    Attributes:
        homes: The graph that holds each node.
        written: The values of the constants added, before they were rounded to their types.
    """

    def __init__(self, model: ModelProto) -> None:
        self.proto = deepcopy(model)
        self.graph = self.proto.graph
        self.opset = opset_of(model)
        self.nodes: dict[str, NodeProto] = {}
        self.homes: dict[str, GraphProto] = {}
        self.written: dict[str, Any] = {}
        self._taken: set[str] = set()
        for graph in all_graphs(self.proto):
            self._taken.update(tensor.name for tensor in graph.initializer)
            self._taken.update(value.name for value in graph.input)
            for node in graph.node:
                self.nodes[node.name], self.homes[node.name] = node, graph
                self._taken.update([node.name, *node.output])

    def finish(self) -> ModelProto:
        """The model, sorted and without what the edits left unused."""
        for graph in reversed(all_graphs(self.proto)):
            prune(graph)
        return self.proto

    def fresh(self, stem: str) -> str:
        """A name that the model does not have yet."""
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def beside(self, node: str) -> "Writer":
        return Writer(self, self.nodes[node], self.homes[node])

    def set_attribute(self, node: str, name: str, value: Any) -> None:
        keep(self.nodes[node].attribute, lambda found: found.name != name)
        if value is not None:
            self.nodes[node].attribute.append(helper.make_attribute(name, value))


class Writer:
    """Adds nodes to the graph that holds ``node``, named after it."""

    def __init__(self, model: EditableModel, node: NodeProto, graph: GraphProto) -> None:
        self.model, self.node, self._graph = model, node, graph

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.make(op, inputs, 1, **attributes).output[0]

    def make(self, op: str, inputs: Sequence[str], results: int, **attributes: Any) -> NodeProto:
        name = self.model.fresh(f"{self.node.name}/{op}")
        outputs = [self.model.fresh(f"{name}_output_{index}") for index in range(results)]
        self._graph.node.append(helper.make_node(op, inputs, outputs, name, **attributes))
        self.model.nodes[name], self.model.homes[name] = self._graph.node[-1], self._graph
        return self._graph.node[-1]

    def like(self, node: NodeProto, *inputs: str) -> NodeProto:
        """The same op with the same attributes, on other inputs."""
        made = self.make(node.op_type, inputs, 1, domain=node.domain)
        made.attribute.extend(node.attribute)
        return made

    def store(self, tensor: TensorProto) -> str:
        """Add an initializer, under a new name."""
        self._graph.initializer.append(tensor)
        self._graph.initializer[-1].name = self.model.fresh(f"{self.node.name}/constant")
        return self._graph.initializer[-1].name

    def copy(self, name: str) -> str:
        """A second initializer with the same data. KeyError if there is no first."""
        graphs = all_graphs(self.model.proto)
        return self.store({t.name: t for graph in graphs for t in graph.initializer}[name])

    def constant(self, value: Any, dtype: int = TensorProto.INT64) -> str:
        array = np.asarray(value).astype(helper.tensor_dtype_to_np_dtype(dtype))
        name = self.store(numpy_helper.from_array(array))
        self.model.written[name] = value
        return name

    def fed(self, dtype: int, shape: Sequence[int | str | None] | None) -> str:
        """A new input of the graph."""
        name = self.model.fresh("supposed")
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def declare(self, tensor: str, dtype: int, shape: Sequence[int | str | None] | None) -> None:
        keep(self._graph.value_info, lambda value: value.name != tensor)
        self._graph.value_info.append(helper.make_tensor_value_info(tensor, dtype, shape))

    def along(self, op: str, tensor: str, axes: Sequence[int]) -> str:
        """ReduceMean or Unsqueeze, as the model's opset spells its axes."""
        if self.model.opset >= (18 if op == "ReduceMean" else 13):
            return self.op(op, tensor, self.constant(axes))
        return self.op(op, tensor, axes=axes)

    def replace_with(self, tensor: str) -> None:
        """Let a tensor just made stand for the node's output. What is unused goes at the end."""
        made = next(node for node in reversed(self._graph.node) if tensor in node.output)
        made.output[0] = self.node.output[0]
        self.node.output[0] = tensor
        self.model.nodes[self.node.name] = made


def forget_shapes(model: EditableModel) -> None:
    del model.graph.value_info[:]


def unlist(model: EditableModel, only: str | None = None) -> None:
    """Take one initializer, or by default all, out of the graph's inputs."""
    gone = {tensor.name for tensor in model.graph.initializer if only in (None, tensor.name)}
    keep(model.graph.input, lambda value: value.name not in gone)


def drop_outputs(*names: str) -> Edit:
    return lambda model: keep(model.graph.output, lambda value: value.name not in names)


def swap(*nodes: str) -> Edit:
    """Each node is swapped once, so that two remedies that both ask for it do not cancel."""

    def edit(model: EditableModel) -> None:
        for name in nodes:
            if model.fresh(f"swapped {name}") == f"swapped {name}":
                model.nodes[name].input.reverse()

    return edit


def respell(node: NodeProto, write: Callable[[Writer], str]) -> Edit:
    """Compute a node's output with other nodes."""

    def edit(model: EditableModel) -> None:
        writer = model.beside(node.name)
        writer.replace_with(write(writer))

    return edit


def repoint(node: NodeProto, slot: int, write: Callable[[Writer], str]) -> Edit:
    """Give a node another input, or one more."""

    def edit(model: EditableModel) -> None:
        writer = model.beside(node.name)
        tensor = write(writer)
        writer.node.input.extend([""] * (slot + 1 - len(writer.node.input)))
        writer.node.input[slot] = tensor

    return edit


def with_input(node: NodeProto, slot: int, tensor: str) -> Edit:
    return repoint(node, slot, lambda _: tensor)


def with_constant(node: NodeProto, slot: int, value: Any, dtype: int = TensorProto.INT64) -> Edit:
    return repoint(node, slot, lambda writer: writer.constant(value, dtype))


def with_attribute(node: NodeProto, name: str, value: Any) -> Edit:
    """Set an attribute, or with None remove it."""
    return lambda model: model.set_attribute(node.name, name, value)


def without_attributes(node: NodeProto) -> Edit:
    return lambda model: model.nodes[node.name].ClearField("attribute")


def together(*edits: Edit) -> Edit:
    def edit(model: EditableModel) -> None:
        for each in edits:
            each(model)

    return edit
