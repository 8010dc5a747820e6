"""One executed graph as matching sees it: which nodes compute values, and which only move them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Protocol

import numpy as np

from otxgraph.analysis.diff.values import operator
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node
from otxgraph.model.scope import Array, Scope
from otxgraph.model.weights import SMALL

_CARRIERS = ops.GLUE | ops.QDQ | {"Identity", "Flatten", "Squeeze", "Unsqueeze"}
_KEEP_SCALE = _CARRIERS | {"MaxPool", "NhwcMaxPool", "Slice", "Split", "Pad", "Resize", "Relu"}
_INTEGERS = ("int8", "uint8", "int16", "uint16")


class Tensors(Protocol):
    """Numeric tensors by name."""

    def describe(self, name: str) -> tuple[str, tuple[int, ...]] | None: ...

    def __getitem__(self, name: str) -> Array: ...

    def __contains__(self, name: object) -> bool: ...


class Role(Enum):
    COMPUTES = auto()
    CARRIES = auto()  # It hands its first input on in another shape, layout, type or place.
    SHAPES = auto()  # Arithmetic on shapes, masks and positions, without weights.
    CONSTANT = auto()  # It depends on no input, and was not folded.


@dataclass(frozen=True, eq=False)
class Step:
    """A node that ran.

    Attributes:
        node: As the level's graph has it. None for the result of an inlined branch.
        inputs: As the saved file names them, with what its subgraphs read. So are ``outputs``.
        constants: For each input, its content if it is stored.
        nested: The nodes of its subgraphs.
    """

    node: Node | None
    op: str
    role: Role
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: tuple[Hashable, ...]
    nested: tuple[Node, ...]
    operator: Hashable


class Flow:
    """The nodes that ran, in order.

    Args:
        graph: The level's own, in which equal weights have equal digests.
        scope: The same graph as ORT saved it.
        positions: Where ``graph`` has each node of ``scope``.
        tensors: What each node computed.

    Attributes:
        root: For each value that is fed or computed from data, the first of its forms.
        forms: For each root, itself and what carriers make of it.
    """

    def __init__(
        self, graph: Graph, scope: Scope, positions: Sequence[int | None], tensors: Tensors
    ) -> None:
        self.graph, self.scope, self._positions, self.tensors = graph, scope, positions, tensors
        self.inputs = [name for name in scope.inputs if name not in scope.stored]
        self.outputs = list(scope.outputs)
        self.steps = self._steps(shapes_from_inputs=True)
        self.producer = {name: step for step in self.steps for name in step.outputs}
        if any(self.role(name) is Role.SHAPES for name in self.outputs):
            self.steps = self._steps(shapes_from_inputs=False)
            self.producer = {name: step for step in self.steps for name in step.outputs}
        self.root = {name: name for name in self.inputs}
        self.forms = {name: [name] for name in self.inputs}
        self.consumers: dict[str, list[Step]] = {}
        for step in self.steps:
            for name in dict.fromkeys(step.inputs):
                self.consumers.setdefault(name, []).append(step)
            for name in step.outputs if step.role in (Role.COMPUTES, Role.CARRIES) else ():
                self.root[name] = self.root[step.inputs[0]] if step.role is Role.CARRIES else name
                self.forms.setdefault(self.root[name], []).append(name)

    def role(self, name: str) -> Role | None:
        return self.producer[name].role if name in self.producer else None

    def _steps(self, shapes_from_inputs: bool) -> list[Step]:
        graph, scope = self.graph, self.scope
        indices = [name for name in self.inputs if shapes_from_inputs and self._is_index(name)]
        roles = dict.fromkeys(self.inputs, Role.COMPUTES) | dict.fromkeys(indices, Role.SHAPES)
        inside: dict[str | None, list[Node]] = {}
        for child in reversed(graph.nodes):
            inside.setdefault(child.parent, []).extend([child, *inside.get(child.name, ())])
        steps = []
        for proto, position, reads in zip(scope.nodes, self._positions, scope.reads, strict=True):
            node = None if position is None else graph.nodes[position]
            inputs = (*proto.input, *(name for name in reads if name not in proto.input))
            sources = {roles[name] for name in inputs if name in roles} - {Role.CONSTANT}
            stored = [scope.stored[name].dims for name in inputs if name in scope.stored]
            has_weights = any(math.prod(dims) > SMALL and len(dims) > 1 for dims in stored)
            if proto.op_type in ops.RANDOM_OPS:
                role = Role.COMPUTES
            elif not sources:
                role = Role.CONSTANT
            elif proto.op_type in ("Shape", "Size") or (
                sources == {Role.SHAPES} and not has_weights and not self._unpacks(inputs, roles)
            ):
                role = Role.SHAPES
            elif proto.op_type in _CARRIERS and roles.get(inputs[0]) in _DATA:
                role = Role.CARRIES
            else:
                role = Role.COMPUTES
            roles |= dict.fromkeys(proto.output, role)
            nested = tuple(reversed(inside.get(node.name, ()))) if node else ()
            keys = node.inputs if node else ()
            constants = tuple(content(graph, key) for key in keys)
            constants += (None,) * (len(inputs) - len(constants))
            does = (operator(node), *(signature(graph, each) for each in nested)) if node else ()
            outputs = tuple(filter(None, proto.output))
            steps.append(Step(node, proto.op_type, role, inputs, outputs, constants, nested, does))
        return steps

    def _is_index(self, name: str) -> bool:
        dtype, _ = self.tensors.describe(name) or ("", ())
        return dtype in ("int32", "int64", "bool")

    def _unpacks(self, inputs: tuple[str, ...], roles: Mapping[str, Role]) -> bool:
        """Whether it reads a weight that the model casts or dequantizes as it runs."""
        described = (self.tensors.describe(n) for n in inputs if roles.get(n) is Role.CONSTANT)
        return any(found and math.prod(found[1]) > SMALL for found in described)

    def data_inputs(self, step: Step) -> list[str]:
        """The roots of what a node reads, but for constants, shapes and masks."""
        return [self.root[name] for name in step.inputs if name in self.root]

    def users(self, name: str) -> list[Step]:
        """The nodes that compute something from a value, or from what carriers make of it."""
        found, forms = [], [name]
        for form in forms:
            for step in self.consumers.get(form, ()):
                if step.role is Role.CARRIES and step.inputs[0] == form:
                    forms += step.outputs
                elif step.role is not Role.SHAPES:
                    found.append(step)
        return found

    @cached_property
    def quantization(self) -> dict[str, tuple[float, float]]:
        """The scale and zero point of each statically quantized tensor."""
        found: dict[str, tuple[float, float]] = {}
        for step in reversed(self.steps):
            reads_quantized = step.op.startswith(("QLinear", "QGemm", "DequantizeLinear"))
            for slot, name in enumerate(step.inputs):
                if (self.tensors.describe(name) or ("",))[0] not in _INTEGERS:
                    continue
                if reads_quantized and (given := self._scale(step.inputs[slot + 1 : slot + 3])):
                    found[name] = given
                elif step.op in _KEEP_SCALE and not slot and step.outputs[0] in found:
                    found.setdefault(name, found[step.outputs[0]])
        return found

    def _scale(self, names: tuple[str, ...]) -> tuple[float, float] | None:
        scope = self.scope
        scale, zero = (scope.value(name) for name in (*names, "", "")[:2])
        if scale is None or scale.size != 1 or "float" not in scale.dtype.name:
            return None
        return float(scale.item()), 0.0 if zero is None else float(np.ravel(zero)[0])


_DATA = Role.COMPUTES, Role.CARRIES


def content(graph: Graph, key: str) -> Hashable:
    """Equal for equal stored tensors of any two graphs. None for any other."""
    tensor = graph.tensors.get(key)
    return (tensor.digest[5:], tensor.dtype, tensor.shape) if tensor and tensor.digest else None


def signature(graph: Graph, node: Node) -> Hashable:
    """Equal for nodes with the same op, attributes and weights."""
    return operator(node), tuple(content(graph, key) for key in node.inputs)
