"""The arithmetic and the memory traffic of one call of a node, from its shapes.

A multiply-add is two operations, whatever the element type. Traffic counts each operand once, as
if caches were perfect. What cannot be worked out is None.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from otxgraph.capture.records import Ceilings
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node


def _each(value: int, names: str) -> dict[str, int]:
    return dict.fromkeys(names.split(), value)


# They return their input's buffer, or read only its shape.
VIEWS = frozenset("Identity Reshape Flatten Squeeze Unsqueeze Dropout Shape Size".split())
# They read only as much of their first input as they write.
_PICKS = frozenset("Gather GatherElements GatherND GatherBlockQuantized Slice".split())
COPIES = _PICKS | frozenset(
    """Transpose Concat Split Expand Tile Pad Cast ConstantOfShape Range ScatterND ScatterElements
    DepthToSpace SpaceToDepth ReorderInput ReorderOutput MemcpyFromHost MemcpyToHost Trilu
    Resize Upsample""".split()
)
# Operations per element of the largest tensor. Fused ops count the primitives that they stand for.
_PER_ELEMENT = (
    dict.fromkeys(ops.ELEMENTWISE, 1)
    | _each(1, "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ArgMax ArgMin CumSum")
    | _each(1, "GlobalAveragePool GlobalMaxPool QLinearGlobalAveragePool")
    | _each(2, "BatchNormalization QuantizeLinear DequantizeLinear ReduceL2 ReduceSumSquare")
    | _each(3, "QuickGelu RotaryEmbedding")
    | _each(4, "SimplifiedLayerNormalization RMSNormalization DynamicQuantizeLinear")
    | _each(5, "Gelu Softmax LogSoftmax SkipSimplifiedLayerNormalization")
    | _each(6, "BiasGelu BiasSoftmax")
    | _each(7, "LayerNormalization InstanceNormalization GroupNormalization")
    | _each(8, "SkipLayerNormalization FastGelu")
)
# Roughly what a vectorized exp, tanh or erf costs for each element, as a polynomial, in operations.
_FUNCTIONS = (
    _each(24, "Exp Log Sin Cos Tanh Sigmoid Softplus Swish QuickGelu FastGelu")
    | _each(24, "Softmax LogSoftmax BiasSoftmax")
    | _each(48, "Erf Gelu BiasGelu Mish")
)
_PRODUCTS = ops.ANCHORS | ops.HEAVY

_Shape = tuple[int, ...]


@dataclass(frozen=True)
class Work:
    """One call of a node, or the sum of several.

    Attributes:
        memory_us: The time that its traffic takes at the device's measured speed.
        compute_us: The same for its arithmetic, with the polynomials behind exp and erf.
        dtype: The element type that its arithmetic is done in.
    """

    flops: float | None
    bytes: float | None
    memory_us: float | None
    compute_us: float | None
    dtype: str | None

    @property
    def intensity(self) -> float | None:
        return self.flops / self.bytes if self.flops is not None and self.bytes else None


def node_work(
    graph: Graph, node: Node, ceilings: Ceilings | None = None, all_weights_bytes: float = 0
) -> Work:
    """Use a graph whose shapes are those really computed.

    Args:
        all_weights_bytes: Of the whole model. All are read before one is read again, so this
            decides the cache that the node's own come from.
    """
    if node.op in VIEWS or node.implicit_inputs:  # A subgraph's nodes count for themselves.
        time_us = 0.0 if ceilings else None
        return Work(0.0, 0.0, time_us, time_us, None)
    read = [_bytes(graph, name) for name in dict.fromkeys(filter(None, node.inputs))]
    written = [_bytes(graph, name) for name in node.writes]
    if node.op in _PICKS:
        read[0] = written[0]
    sizes = [size for size in (*read, *written) if size is not None]
    moved = sum(sizes) if len(sizes) == len(read) + len(written) else None
    try:
        flops: float | None = float(_flops(graph, node))
    except (LookupError, TypeError, ZeroDivisionError):
        flops = None
    dtype, memory_us, compute_us = _dtype(graph, node), None, None
    if ceilings and moved is not None:
        # The largest operand decides the cache that the node works in.
        largest, weights = max([*sizes, 1]), weight_bytes(graph, node)
        memory_us = _traffic_us(ceilings, moved - weights, largest)
        memory_us += _traffic_us(ceilings, weights, max(largest, all_weights_bytes))
    if ceilings and flops is not None:
        peaks = ceilings.flops_per_s
        issued = flops * (1 + _FUNCTIONS.get(node.op, 0) / _PER_ELEMENT.get(node.op, 1))
        compute_us = 1e6 * issued / peaks.get(dtype or "", peaks["float32"])
    return Work(flops, moved, memory_us, compute_us, dtype)


def weight_bytes(graph: Graph, node: Node) -> float:
    """The constants that it reads whole, as far as their sizes are known."""
    names = () if node.op in VIEWS or node.op in _PICKS else set(filter(None, node.inputs))
    return sum(_bytes(graph, name) or 0 for name in names if graph.is_constant(name))


def _traffic_us(ceilings: Ceilings, moved_bytes: float, working_set_bytes: float) -> float:
    measured, speeds = zip(*ceilings.bytes_per_s, strict=True)
    speed = np.interp(math.log(working_set_bytes), np.log(measured), speeds)
    return 1e6 * moved_bytes / float(speed)


def _dtype(graph: Graph, node: Node) -> str | None:
    if node.op in _PRODUCTS and re.search("Integer|Quantize|^Q", node.op):
        return "int8"
    return graph.tensors[node.reads[0]].dtype if node.reads else None


def _shape(graph: Graph, name: str) -> _Shape:
    """Raises LookupError unless every size is known."""
    shape = graph.tensors[name].shape
    sizes = tuple(size for size in shape or () if isinstance(size, int))
    if shape is None or len(sizes) != len(shape):
        raise LookupError(name)
    return sizes


def _bytes(graph: Graph, name: str) -> float | None:
    dtype = graph.tensors[name].dtype or ""
    bits = re.search(r"\d+", "8" if dtype == "bool" else dtype)
    try:
        return math.prod(_shape(graph, name)) * int(bits[0]) / 8 if bits else None
    except LookupError:
        return None


def _flops(graph: Graph, node: Node) -> float:
    def operand(index: int) -> _Shape:
        return _shape(graph, node.inputs[index])

    if node.op in COPIES:
        return 0
    result = _shape(graph, node.writes[0])
    produced, given = math.prod(result), node.attributes
    if node.op in ops.ANCHORS:
        # With both batch and matrix transposed, the summed axis is the first.
        inner = (0 if given.get("transBatchA") else -2) if given.get("transA") else -1
        return 2 * produced * operand(0)[inner]
    if node.op == "ConvTranspose":
        return 2 * math.prod(operand(0)) * math.prod(operand(1)[1:])
    if node.op in ops.CONVOLUTIONS:
        return 2 * produced * math.prod(operand(3 if node.op == "QLinearConv" else 1)[1:])
    if node.op in ("MaxPool", "AveragePool", "NhwcMaxPool", "QLinearAveragePool"):
        return produced * math.prod(given["kernel_shape"])
    if node.op in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"):
        return 2 * math.prod(operand(0)[:2]) * (math.prod(operand(1)) + math.prod(operand(2)))
    if node.op.endswith("Attention"):
        return _attention(graph, node, operand, produced)
    return _PER_ELEMENT[node.op] * max(produced, math.prod(operand(0)))


def _attention(graph: Graph, node: Node, operand: Callable[[int], _Shape], produced: int) -> float:
    """Two products of queries with every key, and the projections where they are inside."""
    projects = node.domain == "com.microsoft" and node.op in ("Attention", "QAttention")
    if len(node.writes) > 1 and len(present := _shape(graph, node.writes[1])) >= 4:
        keys = present[-2]
    elif projects or len(node.inputs) < 2 or not node.inputs[1]:
        keys = operand(0)[1]
    else:
        keys = operand(1)[-2 if len(operand(1)) == 4 else 1]
    return 4 * produced * keys + (2 * math.prod(operand(0)) * operand(1)[-1] if projects else 0)
