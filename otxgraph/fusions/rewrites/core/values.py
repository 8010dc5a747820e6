"""The values of small tensors that follow from constants and shapes alone.

A value with an open size among its elements is an array of objects.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper
from onnx.reference import ReferenceEvaluator

from otxgraph.fusions.rewrites.core.sizes import (
    Size,
    Symbols,
    canonical,
    is_open,
    never_negative,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Array

# These move elements without looking at them. The number is that of the inputs that are moved.
_MOVES = dict.fromkeys("Gather Slice Squeeze Unsqueeze Reshape Transpose Identity".split(), 1)
_MOVES |= {"Expand": 1, "Concat": 1 << 30}
_COMPUTES = frozenset(
    """Add Sub Mul Div Neg Sqrt Pow Reciprocal Cast CastLike Equal Less Greater Not And Where Min
    Max Mod Floor Ceil ReduceProd ConstantOfShape""".split()
)


def run(node: NodeProto, inputs: Sequence[Array | None], opset: int) -> list[Array]:
    """A standard op's outputs, by ONNX's reference implementation."""
    names = ["" if value is None else str(slot) for slot, value in enumerate(inputs)]
    outputs = [f"output{index}" for index in range(len(node.output))]
    bare = NodeProto(op_type=node.op_type, input=names, output=outputs, attribute=node.attribute)
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    with np.errstate(all="ignore"):
        results = _evaluator(bare.SerializeToString(), opset).run(None, feeds)
    return [np.asarray(result) for result in results]


@functools.lru_cache(maxsize=512)
def _evaluator(serialized: bytes, opset: int) -> Any:
    node = NodeProto.FromString(serialized)
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (node.input, node.output)
    )
    return ReferenceEvaluator(helper.make_graph([node], "", inputs, outputs), opsets={"": opset})


def of_sizes(sizes: Any) -> Array:
    """As int64 if none is open."""
    array = np.array(sizes, object)
    return array if any(map(is_open, array.flat)) else array.astype(np.int64)


def evaluate(
    node: NodeProto, inputs: Sequence[Array | None], opset: int, symbols: Symbols
) -> Array | None:
    """The node's first output, given all its inputs, or None if it is not one to work out."""
    op = node.op_type
    is_symbolic = [value is not None and value.dtype == object for value in inputs]
    if not any(is_symbolic):
        return run(node, inputs, opset)[0] if op in _MOVES or op in _COMPUTES else None
    given = [value for value in inputs if value is not None]
    if op in _MOVES and not any(is_symbolic[_MOVES[op] :]):
        moved = given[: _MOVES[op]]
        pool = np.concatenate([value.astype(object).ravel() for value in moved])
        places = np.split(np.arange(pool.size), np.cumsum([value.size for value in moved])[:-1])
        shaped = [place.reshape(value.shape) for place, value in zip(places, moved, strict=True)]
        return of_sizes(pool[run(node, [*shaped, *inputs[len(moved) :]], opset)[0]])
    if op == "Cast" and attribute(node, "to") in (TensorProto.INT64, TensorProto.INT32):
        return given[0] if attribute(node, "to") == TensorProto.INT64 else None
    if op == "Where" and not is_symbolic[0]:
        return of_sizes(np.where(*given))
    if op == "Equal":
        answers = _each(_equal, given)
        return None if answers is None else answers.astype(bool)
    arithmetic: dict[str, Callable[..., Size | None]] = {
        "Add": lambda a, b: canonical(a + b),
        "Sub": lambda a, b: canonical(a - b),
        "Mul": lambda a, b: canonical(a * b),
        "Neg": lambda a: canonical(-a),
        "Div": lambda a, b: symbols.floor(a, b) if all(map(never_negative, (a, b))) else None,
    }
    results = _each(arithmetic[op], given) if op in arithmetic else None
    return None if results is None else of_sizes(results)


def _each(function: Callable[..., Any], operands: Sequence[Array]) -> Array | None:
    """Element by element. None if any element is."""
    apply = np.frompyfunc(function, len(operands), 1)
    results = np.array(apply(*(operand.astype(object) for operand in operands)), object)
    return None if any(result is None for result in results.flat) else results


def _equal(first: Size, second: Size) -> bool | None:
    if first == second:
        return True
    gaps = (canonical(first - second - 1), canonical(second - first - 1))
    return False if any(map(never_negative, gaps)) else None
