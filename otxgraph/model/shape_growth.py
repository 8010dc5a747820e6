"""Refusing a graph whose shapes grow until shape inference runs out of memory.

ONNX's shape inference holds every dimension of every tensor, and every element of a 1-D tensor that
may be a shape. A node can double either. The counts here are lower bounds, so that no model is
refused for a size that it does not reach.
"""

from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from typing import NamedTuple

import onnx

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.model import protos
from otxgraph.model.ops import ELEMENTWISE

_SAME_SHAPE = ELEMENTWISE | {"Cast", "Identity", "Transpose"}
_SHAPE_INPUT = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}


class _Size(NamedTuple):
    """``length`` is that of a 1-D tensor, and ``value`` that of a constant with one integer."""

    rank: int = 0
    length: int = 0
    value: int | None = None


_UNKNOWN = _Size()
_Sizes = MutableMapping[str, _Size]


def check_shape_growth(model: onnx.ModelProto, label: str) -> None:
    """Raise if the model's shapes pass ``limits.SHAPE_ELEMENTS``. Check its depth first."""
    _Counter(model, label).add_graph(model.graph, {})


class _Counter:
    def __init__(self, model: onnx.ModelProto, label: str) -> None:
        self._label = label
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._elements = 0

    def add_graph(self, graph: onnx.GraphProto, sizes: _Sizes) -> None:
        for value in graph.input:
            sizes[value.name] = _given([dim.dim_value for dim in value.type.tensor_type.shape.dim])
        sizes.update((tensor.name, _stored(tensor)) for tensor in graph.initializer)
        self._add_nodes(graph.node, sizes)

    def _add_nodes(self, nodes: Iterable[onnx.NodeProto], sizes: _Sizes) -> None:
        for node in nodes:
            inputs = [sizes.get(name, _UNKNOWN) for name in node.input]
            for _, graph in protos.subgraphs(node):
                self.add_graph(graph, ChainMap({}, sizes))
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                inner = dict(zip(function.input, inputs, strict=False))
                self._add_nodes(function.node, inner)
                results = (inner.get(name, _UNKNOWN) for name in function.output)
                sizes.update(zip(node.output, results, strict=False))
            elif node.output and (size := _output(node, inputs)) != _UNKNOWN:
                sizes[node.output[0]] = size
                self._count(node, max(size.rank, size.length))

    def _count(self, node: onnx.NodeProto, elements: int) -> None:
        self._elements += max(elements - limits.RANK, 0)
        if self._elements > limits.SHAPE_ELEMENTS:
            raise OtxgraphError(
                f"{self._label}: its shapes grow from node to node, to {elements:,} elements at "
                f"the {node.op_type} that writes '{node.output[0]}', and past the limit of "
                f"{limits.SHAPE_ELEMENTS:,} in all. Shape inference would run out of memory. "
                "Check the code that computes that tensor, and export again."
            )


def _given(dims: Sequence[int]) -> _Size:
    """A long input or weight has not grown, so only the start of it counts."""
    return _Size(len(dims), min(dims[0], limits.RANK) if len(dims) == 1 else 0)


def _stored(tensor: onnx.TensorProto) -> _Size:
    size = _given(tensor.dims)
    if size.length == 1 and tensor.data_type == onnx.TensorProto.INT64:
        raw = int.from_bytes(tensor.raw_data[:8], "little", signed=True)
        return _Size(1, 1, next(iter(tensor.int64_data), raw))
    return size


def _output(node: onnx.NodeProto, inputs: list[_Size]) -> _Size:
    op = node.op_type
    if op == "Constant" and node.attribute:
        return _stored(node.attribute[0].t)
    if not inputs:
        return _UNKNOWN
    if op in _SAME_SHAPE or op == "Concat":
        rank, lengths = max(size.rank for size in inputs), [size.length for size in inputs]
        length = sum(lengths) if op == "Concat" else max(lengths)
        return _Size(rank, length if rank == 1 else 0)
    if op == "Shape" and not node.attribute:
        return _Size(1, inputs[0].rank)
    if op in _SHAPE_INPUT and len(inputs) > _SHAPE_INPUT[op]:
        return _Size(inputs[_SHAPE_INPUT[op]].length)
    if op == "Gather" and len(inputs) == 2:
        data, indices = inputs
        return _Size(max(data.rank + indices.rank - 1, 0), indices.length if data.rank == 1 else 0)
    if op == "Slice" and len(inputs) > 2 and None not in (inputs[1].value, inputs[2].value):
        data, start, end, *rest = inputs
        if all(step.value == 1 for step in rest[1:]):
            return _Size(data.rank, len(range(data.length)[start.value : end.value]))
    return _UNKNOWN
