"""Cutting runnable pieces out of a model."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from otxgraph.model.protos import nested as nested
from otxgraph.model.protos import reads
from otxgraph.model.weights import embed_weights as embed_weights
from otxgraph.model.weights import external_bytes as external_bytes

# TRANSITIONAL: model/scope.py and model/weights.py replace all of this file.


def type_of(value: Any, shape: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    """The type of a tensor, or of a sequence of tensors that is not empty."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def can_feed(value: Any) -> bool:
    """Whether :func:`type_of` can declare it."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, np.ndarray)


class Body:
    """A model's main graph, indexed. Nodes are known by their positions, producers first."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = _sorted(model.graph.node)
        self.reads = [reads(node) for node in self.nodes]
        self.producer = {t: i for i, node in enumerate(self.nodes) for t in node.output if t}
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._sparse = {sparse.values.name: sparse for sparse in model.graph.sparse_initializer}
        self.inputs = {value.name: value for value in model.graph.input}
        self.outputs = {value.name: value for value in model.graph.output}

    def cone(self, tensors: Iterable[str], stop: Container[str] = ()) -> list[int]:
        """The nodes that compute ``tensors`` from those in ``stop``."""
        found = {self.producer[name] for name in tensors if name in self.producer}
        pending = list(found)
        while pending:
            for name in self.reads[pending.pop()]:
                source = None if name in stop else self.producer.get(name)
                if source is not None and source not in found:
                    found.add(source)
                    pending.append(source)
        return sorted(found)

    def needs(self, nodes: Collection[int]) -> list[str]:
        """What these nodes read and do not compute."""
        inside = set(nodes)
        used = (name for index in nodes for name in self.reads[index])
        return list(dict.fromkeys(n for n in used if self.producer.get(n) not in inside))

    def cut(
        self,
        nodes: Sequence[int],
        outputs: Mapping[str, onnx.TypeProto | None],
        fed: Mapping[str, onnx.TypeProto] | None = None,
        fixed: Mapping[str, Any] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> onnx.ModelProto:
        """A model of some nodes.

        Args:
            outputs: With their types, which ORT can do without.
            fed: Tensors that become inputs.
            fixed: Tensors that become initializers, with their values.
            renamed: New names for what the nodes write. Their readers keep the old ones.
        """
        fed, fixed, renamed = fed or {}, fixed or {}, renamed or {}
        model = onnx.ModelProto(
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


def _sorted(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """In the given order, except that a node waits for those that it reads."""
    unmade = {name for node in nodes for name in node.output if name}
    waiting: dict[str, list[onnx.NodeProto]] = {}
    order = []
    for node in nodes:
        ready = [node]
        for each in ready:
            if missing := next((name for name in reads(each) if name in unmade), None):
                waiting.setdefault(missing, []).append(each)
                continue
            order.append(each)
            unmade.difference_update(each.output)
            ready += [reader for name in each.output for reader in waiting.pop(name, ())]
    return order
