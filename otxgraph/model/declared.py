"""The shapes that a file declares in ``value_info``, against those that its tensors really have."""

from collections.abc import Container, Mapping, Sequence
from copy import deepcopy

import onnx

from otxgraph.common.rows import Row
from otxgraph.model import protos
from otxgraph.model.convert import describe_type
from otxgraph.model.graph import Shape

Sizes = tuple[int, ...]


class StaleShape(Row, frozen=True):
    """A declared shape that is wrong for the inputs that were run.

    Attributes:
        output: Whether it is declared as a graph's output, and not in ``value_info``.
    """

    tensor: str
    declared: Shape
    actual: Sizes
    output: bool


def stale_shapes(
    model: onnx.ModelProto, inputs: Mapping[str, Sizes], results: Mapping[str, Sequence[Sizes]]
) -> list[StaleShape]:
    """Those in ``value_info`` first. ``results`` has the shapes of each node's outputs."""
    named: dict[str, int] = {}
    for value in model.graph.input:
        _fits(describe_type(value.type)[1] or (), inputs.get(value.name, ()), named)
    found = []
    for graph in protos.all_graphs(model):
        actual: dict[str, Sizes] = {}
        for node in graph.node:
            written = list(filter(None, node.output))
            if len(written) == len(shapes := results.get(node.name, ())):
                actual.update(zip(written, shapes, strict=True))
        for output, values in ((False, graph.value_info), (True, graph.output)):
            for value in (value for value in values if value.name in actual):
                declared = describe_type(value.type)[1]
                if declared is not None and not _fits(declared, actual[value.name], named):
                    found.append(StaleShape(value.name, declared, actual[value.name], output))
    return sorted(found, key=lambda stale: stale.output)


def _fits(declared: Shape, actual: Sizes, named: dict[str, int]) -> bool:
    """A name must have one size everywhere. Its first is added to ``named``."""
    if len(declared) != len(actual):
        return False
    fitting = [
        size == (named.setdefault(want, size) if isinstance(want, str) else want)
        for want, size in zip(declared, actual, strict=True)
        if want not in (None, "?")
    ]
    return all(fitting)


def without_declared(
    model: onnx.ModelProto, names: Container[str] | None = None
) -> onnx.ModelProto:
    """A copy that declares no shape for these tensors, or by default has no ``value_info``."""
    copy = deepcopy(model)
    for graph in protos.all_graphs(copy):
        protos.keep(graph.value_info, lambda value: names is not None and value.name not in names)
        for value in graph.output:
            if names and value.name in names and value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return copy
