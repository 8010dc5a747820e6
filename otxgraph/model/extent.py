"""Refusing a model that is past a limit, by what it grows to once ORT has loaded it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.model import protos
from otxgraph.model.shape_growth import check_shape_growth

_GRAPHS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


def too_many_nodes(label: str) -> OtxgraphError:
    return OtxgraphError(
        f"{label}: has more nodes than the limit of {limits.NODES:,}, counting subgraphs and every "
        "call of a function. Cut out a part, as with onnx.utils.extract_model."
    )


def too_deep(label: str) -> OtxgraphError:
    return OtxgraphError(
        f"{label}: nests subgraphs deeper than the limit of {limits.SUBGRAPH_DEPTH}. "
        "Export it with less nested control flow."
    )


def check_extent(model: onnx.ModelProto, label: str) -> None:
    """Raise unless the model is within the limits on nodes, on depth and on its shapes."""
    _Inliner(model, label).measure(model.graph.node, 0, 0)
    check_shape_growth(model, label)


def check_tensors(
    dense: Sequence[onnx.TensorProto], sparse: Sequence[onnx.SparseTensorProto], label: str
) -> None:
    """Raise unless a model's stored tensors are within the limits on rank and on sparse ones."""
    rank = max((len(each.dims) for tensors in (dense, sparse) for each in tensors), default=0)
    if rank > limits.RANK:
        raise OtxgraphError(
            f"{label}: has a tensor of {rank:,} dimensions, and the limit is {limits.RANK}. "
            "Export it again."
        )
    size = sum(abs(math.prod(each.dims)) * protos.item_bytes(each.values) for each in sparse)
    if size > limits.SPARSE_BYTES:
        raise OtxgraphError(
            f"{label}: ORT would expand its sparse tensors past the limit of "
            f"{limits.SPARSE_BYTES:,} bytes. Check their shapes."
        )


@dataclass
class _Extent:
    """Of some nodes, inlined. ``uses`` counts where they put the graphs that a call hands them."""

    nodes: int = 0
    depth: int = 0
    calls: int = 0
    uses: int = 0


class _Inliner:
    """Measures each function once, so that 2^60 calls cost no more than 60."""

    def __init__(self, model: onnx.ModelProto, label: str) -> None:
        self._label = label
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._measured: dict[int, _Extent | None] = {}

    def measure(self, nodes: Iterable[onnx.NodeProto], depth: int, calls: int) -> _Extent:
        """``depth`` and ``calls`` say where the nodes stand, and so bound this recursion."""
        total = _Extent()
        self._check(total, depth, calls)
        for node in nodes:
            total.nodes += 1
            called = _Extent()
            if self._functions:
                function = self._functions.get((node.domain, node.op_type, node.overload))
                called = self._function(function, depth, calls) if function else called
                total.nodes += called.nodes
                total.depth = max(total.depth, called.depth)
                total.calls = max(total.calls, called.calls)
                handed_on = sum(bool(a.ref_attr_name) for a in node.attribute if a.type in _GRAPHS)
                total.uses += handed_on * max(called.uses, 1)
                total.depth = max(total.depth, min(handed_on, 1))
            for _, graph in protos.subgraphs(node):
                self._add_graph(total, graph, called, depth, calls)
        self._check(total, depth, calls)
        return total

    def _add_graph(
        self, total: _Extent, graph: onnx.GraphProto, called: _Extent, depth: int, calls: int
    ) -> None:
        inner, copies = self.measure(graph.node, depth + 1, calls), max(called.uses, 1)
        total.nodes += copies * inner.nodes
        total.uses += copies * inner.uses
        total.depth = max(total.depth, max(called.depth, 1) + inner.depth)
        total.calls = max(total.calls, inner.calls)

    def _function(self, function: onnx.FunctionProto, depth: int, calls: int) -> _Extent:
        key = id(function)
        if key not in self._measured:
            self._measured[key] = None
            body = self.measure(function.node, depth, calls + 1)
            total = _Extent(**vars(body))
            for default in filter(lambda a: a.HasField("g"), function.attribute_proto):
                self._add_graph(total, default.g, body, depth, calls + 1)
            total.calls += 1
            self._measured[key] = total
        found = self._measured[key]
        if found is None:
            raise OtxgraphError(
                f"{self._label}: its function '{function.name}' calls itself, so it "
                "cannot be inlined. Export it with a Loop instead."
            )
        return found

    def _check(self, extent: _Extent, depth: int, calls: int) -> None:
        if extent.nodes > limits.NODES:
            raise too_many_nodes(self._label)
        if depth + extent.depth > limits.SUBGRAPH_DEPTH:
            raise too_deep(self._label)
        if calls + extent.calls > limits.FUNCTION_DEPTH:
            raise OtxgraphError(
                f"{self._label}: nests functions deeper than the limit of "
                f"{limits.FUNCTION_DEPTH}. Export it with its functions inlined."
            )
