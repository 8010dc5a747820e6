"""Recognising what a few arithmetic nodes compute by evaluating them, however they are spelled."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto

from otxgraph.fusions.site import Candidate, by_edit
from otxgraph.model.editable import Edit
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Array, Scope

# One operand of one node. A shared constant may play several roles.
Use = tuple[str, int]

erf = np.vectorize(math.erf, otypes=[np.float64])
REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceL2", "ReduceSumSquare")
_UNARY: dict[str, Callable[[Array], Any]] = {
    "Sqrt": np.sqrt,
    "Reciprocal": lambda x: 1 / x,
    "Neg": np.negative,
    "Exp": np.exp,
    "Erf": erf,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
    "Abs": np.abs,
    "Log": np.log,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Cast": lambda x: x.astype(np.float64),
    "Unsqueeze": lambda x: x,
    # Always over the last axis: a rule looks at the axes itself.
    "ReduceMean": lambda x: x.mean(-1, keepdims=True),
    "ReduceSum": lambda x: x.sum(-1, keepdims=True),
    "ReduceSumSquare": lambda x: (x * x).sum(-1, keepdims=True),
    "ReduceL2": lambda x: np.sqrt((x * x).sum(-1, keepdims=True)),
}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Sum": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
}
# Each takes its node too, and None for an input that is left out.
_PIECEWISE: dict[str, Callable[..., Any]] = {
    "Max": lambda _, *values: reduce(np.maximum, values),
    "Min": lambda _, *values: reduce(np.minimum, values),
    "Where": lambda _, condition, a, b: np.where(condition, a, b),
    "Greater": lambda _, a, b: a > b,
    "GreaterOrEqual": lambda _, a, b: a >= b,
    "Less": lambda _, a, b: a < b,
    "LessOrEqual": lambda _, a, b: a <= b,
    "HardSigmoid": lambda node, x: np.clip(
        attribute(node, "alpha", 0.2) * x + attribute(node, "beta", 0.5), 0, 1
    ),
    "Clip": lambda node, x, low=None, high=None: np.clip(
        x,
        attribute(node, "min", -np.inf) if low is None else low,
        attribute(node, "max", np.inf) if high is None else high,
    ),
}
_MAX_NODES = 24


def operands(node: NodeProto) -> Sequence[str]:
    return node.input[:1] if node.op_type in _UNARY else node.input


def grow(
    scope: Scope, source: str, ops: Sequence[str], is_leaf: Callable[[str], bool]
) -> list[NodeProto]:
    """The arithmetic, and these further ``ops``, that depends only on ``source`` and on leaves."""
    inside, nodes = {source}, list[NodeProto]()
    waiting = sorted(scope.position[node.name] for node in scope.consumers(source))
    while waiting and len(nodes) < _MAX_NODES:
        node = scope.nodes[heapq.heappop(waiting)]
        known = node.op_type in ops or (node.op_type in _BINARY and len(node.input) == 2)
        ready = all(name in inside or is_leaf(name) for name in operands(node) if name)
        if known and ready and node.output[0] not in inside:
            inside.add(node.output[0])
            nodes.append(node)
            for consumer in scope.consumers(node.output[0]):
                heapq.heappush(waiting, scope.position[consumer.name])
    return nodes


def leading_to(nodes: Sequence[NodeProto], last: NodeProto) -> list[NodeProto]:
    needed, found = {last.output[0]}, []
    for node in reversed(nodes):
        if node.output[0] in needed:
            needed.update(node.input)
            found.append(node)
    return found[::-1]


def leaves(nodes: Sequence[NodeProto], source: str) -> dict[Use, str]:
    inside = {source, *(node.output[0] for node in nodes)}
    return {
        (node.name, slot): name
        for node in nodes
        for slot, name in enumerate(operands(node))
        if name and name not in inside
    }


def evaluate(
    nodes: Sequence[NodeProto], source: str, sample: Array, given: Mapping[Use, Any]
) -> Array:
    values = {source: sample}
    with np.errstate(all="ignore"):
        for node in nodes:
            arguments: list[Any] = [
                np.asarray(given[node.name, slot], np.float64)
                if name and name not in values
                else values.get(name)
                for slot, name in enumerate(operands(node))
            ]
            function: Callable[..., Array]
            if node.op_type in _PIECEWISE:
                function = partial(_PIECEWISE[node.op_type], node)
            else:
                function = _UNARY.get(node.op_type) or _BINARY[node.op_type]
            values[node.output[0]] = function(*arguments)
    return values[nodes[-1].output[0]]


def close(got: Array, want: Array, tolerance: float) -> bool:
    return got.shape == want.shape and bool(np.abs(got - want).max() <= tolerance)


def other_spelling(
    nodes: Sequence[NodeProto], usual: str, name: str, edit: Edit, keeps_results: bool = True
) -> Candidate:
    """Say how the nodes differ from the ``usual`` ops, which ``edit`` writes in their place."""
    extra = Counter(node.op_type for node in nodes) - Counter(usual.split())
    lacking = Counter(usual.split()) - Counter(node.op_type for node in nodes)
    foreign = [node for node in nodes if node.op_type not in usual.split()]
    odd = next(iter(foreign), next((node for node in nodes if node.op_type in extra), nodes[-1]))
    parts = [f"with {' and '.join(extra)}"] if extra else []
    if lacking:
        parts.append(f"{'in place of' if extra else 'without the last'} {' and '.join(lacking)}")
    how = " ".join(parts) or "with its steps in another order"
    message = f"This {name} is written {how}. ORT looks for {', '.join(usual.split())}."
    remedy = f"Write the {name} with {', '.join(usual.split())}" if keeps_results else ""
    return replace(by_edit("pattern", nodes[-1], message, edit, remedy, bool(parts)), node=odd.name)
