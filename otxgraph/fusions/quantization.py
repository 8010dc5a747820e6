"""Reading and editing QuantizeLinear and DequantizeLinear nodes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from otxgraph.fusions.counterfactuals import filled
from otxgraph.model.editable import (
    Edit,
    EditableModel,
    Writer,
    forget_shapes,
    repoint,
    with_constant,
)
from otxgraph.model.ops import QDQ
from otxgraph.model.protos import all_graphs, is_external, keep
from otxgraph.model.scope import Scope

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
EIGHT_BITS = (TensorProto.UINT8, TensorProto.INT8)


def integers(node: NodeProto) -> str:
    """The quantized value that a QuantizeLinear writes or a DequantizeLinear reads."""
    return node.output[0] if node.op_type == QUANTIZE else node.input[0]


def type_name(dtype: int) -> str:
    return helper.tensor_dtype_to_np_dtype(dtype).name if dtype else "of unknown type"


def integer_range(dtype: int) -> tuple[int, int] | None:
    """None for a float8 type, and for one that is unknown."""
    found = re.fullmatch(r"(u?)int(\d+)", type_name(dtype))
    if not found:
        return None
    count = 1 << int(found[2])
    return (0, count - 1) if found[1] else (-count // 2, count // 2 - 1)


def zero_point(scope: Scope, node: NodeProto) -> float | None:
    """None unless it is stored, and the same for every channel."""
    return scope.scalar(node.input[2]) if any(node.input[2:]) else 0


def is_per_tensor(scope: Scope, node: NodeProto) -> bool:
    return scope.size(node.input[1]) in (1, None)


def quantize_result(node: NodeProto, like: NodeProto) -> Edit:
    """Pass a node's result through a Q/DQ pair with the scale and zero point of ``like``."""

    def edit(model: EditableModel) -> None:
        writer, parameters = model.beside(node.name), model.nodes[like.name].input[1:]
        result = writer.node.output[0]
        writer.node.output[0] = model.fresh(f"{result}_float")
        quantized = writer.op(QUANTIZE, writer.node.output[0], *parameters, domain=like.domain)
        writer.make(DEQUANTIZE, [quantized, *parameters], 1, domain=like.domain).output[0] = result

    return edit


def signed_values(scope: Scope) -> list[str]:
    """The int8 values that :func:`store_unsigned` can turn. A Conv's or MatMul's weights stay."""
    found = []
    for name in dict.fromkeys(node.input[0] for node in scope.of_type(DEQUANTIZE)):
        quantize, users = scope.made_by(name, QUANTIZE), _users(scope, name)
        private = name not in scope.outputs and all(node.op_type in QDQ for node in users)
        known = private and all(scope.value(node.input[-1]) is not None for node in users)
        if scope.dtype(name) != TensorProto.INT8 or not known:
            continue
        source = quantize.input[0] if quantize else name
        is_weights = source in scope.stored and _is_weights(scope, users)
        if (quantize or scope.is_constant(name)) and not is_weights:
            found.append(name)
    return found


def _users(scope: Scope, tensor: str) -> list[NodeProto]:
    return [*filter(None, [scope.producer.get(tensor)]), *scope.consumers(tensor)]


def _is_weights(scope: Scope, users: list[NodeProto]) -> bool:
    return any(scope.consumers(node.output[0], "Conv", "MatMul", "Gemm") for node in users)


def store_unsigned(scope: Scope, tensors: Sequence[str]) -> Edit:
    """Turn int8 values into uint8. They fit exactly, with every zero point 128 higher."""

    def shifted(name: str, w: Writer) -> str:
        wide = w.op("Cast", name, to=TensorProto.INT32)  # ORT folds these three.
        return w.op(
            "Cast", w.op("Add", wide, w.constant(128, TensorProto.INT32)), to=TensorProto.UINT8
        )

    def edit(model: EditableModel) -> None:
        for name in tensors:
            for node in _users(scope, name):
                zero = np.asarray(scope.value(node.input[-1]), np.float64)
                if not any(node.input[2:]):  # Then that was the scale, whose shape it has.
                    zero = np.zeros_like(zero)
                with_constant(node, 2, zero + 128, TensorProto.UINT8)(model)
                if node.op_type == QUANTIZE:
                    model.set_attribute(node.name, "output_dtype", None)
                elif name in scope.stored:
                    repoint(node, 0, partial(shifted, name))(model)
        changed = set(tensors)
        for graph in all_graphs(model.proto):
            keep(graph.value_info, lambda value: value.name not in changed)

    return edit


def _quantizers(model: EditableModel, wanted: Callable[[str], bool]) -> Iterator[NodeProto]:
    return (node for node in model.graph.node if node.op_type in QDQ and wanted(integers(node)))


def suppose_integers(dtype: int, wanted: Callable[[str], bool]) -> Edit:
    """Give the wanted quantized values of an extracted subgraph an 8-bit type. int32 stays."""

    def edit(model: EditableModel) -> None:
        forget_shapes(model)
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        fed = {value.name: value.type.tensor_type for value in model.graph.input}
        for node in _quantizers(model, wanted):
            name, writer = integers(node), model.beside(node.name)
            if name in stored and stored[name].data_type == TensorProto.INT32:
                continue
            if name in stored:
                stored[name].CopyFrom(filled(name, dtype, stored[name].dims))
            if name in fed:
                fed[name].elem_type = dtype
            scale = stored.get(node.input[1])
            zero = _moved_zero(stored.get(node.input[2]) if any(node.input[2:]) else None, dtype)
            node.input[2:] = [writer.constant(np.full(scale.dims if scale else [], zero), dtype)]
            model.set_attribute(node.name, "output_dtype", None)

    return edit


def _moved_zero(zero: TensorProto | None, dtype: int) -> int:
    """A zero point that lies in an 8-bit type's range where the old one lay in its own."""
    old = integer_range(zero.data_type) if zero and not is_external(zero) else None
    if zero is None or old is None:
        return 0
    share = (int(numpy_helper.to_array(zero).flat[0]) - old[0]) / (old[1] - old[0])
    return round(255 * share) - (128 if dtype == TensorProto.INT8 else 0)


def suppose_per_tensor(scope: Scope, node: NodeProto) -> Edit:
    """Give a quantized value of an extracted subgraph one scale and one zero point."""
    tensor = integers(node)

    def edit(model: EditableModel) -> None:
        for each in _quantizers(model, lambda name: name == tensor):
            writer = model.beside(each.name)
            scale = writer.constant(0.5, scope.dtype(node.input[1]))
            each.input[1:] = [scale, writer.constant(0, scope.dtype(tensor))]
            keep(each.attribute, lambda found: found.name not in ("axis", "block_size"))

    return edit
