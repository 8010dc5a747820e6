"""Counterfactual edits: what if an extracted subgraph had another shape, type or constant?

They need not keep the results. They only show whether ORT would fuse the subgraph then.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from otxgraph.model.editable import (
    Edit,
    EditableModel,
    drop_outputs,
    forget_shapes,
    respell,
    together,
)
from otxgraph.model.protos import is_external, keep
from otxgraph.model.weights import SMALL

# Only the shapes of weights decide a fusion, so those of a trial all point at one file of zeros.
ZEROS = "zeros.bin"
# The stand-ins for the nodes around an extracted subgraph have names that start with these.
UPSTREAM, DOWNSTREAM = "otxgraph/upstream/", "otxgraph/downstream/"


def zeros(name: str, dtype: int, dims: Sequence[int]) -> TensorProto:
    tensor = TensorProto(name=name, data_type=dtype, dims=dims, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=ZEROS)
    return tensor


def filled(name: str, dtype: int, dims: Sequence[int], value: Any = 1) -> TensorProto:
    if math.prod(dims) > SMALL:
        return zeros(name, dtype, dims)
    array = np.broadcast_to(value, tuple(dims)).astype(helper.tensor_dtype_to_np_dtype(dtype))
    return numpy_helper.from_array(array, name)


def suppose_shape(tensor: str, shape: Sequence[int]) -> Edit:
    """Give an input or a weight another shape."""

    def edit(model: EditableModel) -> None:
        forget_shapes(model)
        for value in model.graph.input:
            if value.name in (tensor, UPSTREAM + tensor):
                dtype = value.type.tensor_type.elem_type
                value.type.CopyFrom(helper.make_tensor_type_proto(dtype, shape))
        for stored in model.graph.initializer:
            if stored.name == tensor:
                inline = not is_external(stored) and all(stored.dims)
                first = numpy_helper.to_array(stored).flat[0] if inline else 2
                stored.CopyFrom(filled(tensor, stored.data_type, shape, first))

    return edit


def suppose_shapes(tensors: Iterable[str], *shapes: Sequence[int]) -> Edit:
    """Give each of these tensors the next of the shapes."""
    return together(*map(suppose_shape, tensors, shapes))


def suppose_constant(tensor: TensorProto) -> Edit:
    """Turn the value of that name into this initializer."""

    def edit(model: EditableModel) -> None:
        keep(model.graph.input, lambda value: value.name != tensor.name)
        keep(model.graph.value_info, lambda value: value.name != tensor.name)
        for node in model.graph.node:
            if tensor.name in node.output:
                node.output[list(node.output).index(tensor.name)] = model.fresh("unused")
        model.graph.initializer.append(tensor)

    return edit


def suppose_float(dtypes: set[int], exact: Mapping[str, Any] | None = None) -> Edit:
    """Turn the tensors of these types into float32.

    Args:
        exact: What constants stand for. One that its type has only rounded gets that back.
    """

    def edit(model: EditableModel) -> None:
        meant = {**(exact or {}), **model.written}
        for value in (*model.graph.input, *model.graph.value_info):
            if value.type.tensor_type.elem_type in dtypes:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for stored in model.graph.initializer:
            if stored.data_type in dtypes and is_external(stored):
                stored.data_type = TensorProto.FLOAT
            elif stored.data_type in dtypes:
                array, full = numpy_helper.to_array(stored), meant.get(stored.name)
                if full is not None and (np.asarray(full).astype(array.dtype) == array).all():
                    array = np.broadcast_to(full, array.shape)
                stored.CopyFrom(numpy_helper.from_array(array.astype(np.float32), stored.name))
        for node in model.graph.node:
            for found in node.attribute:
                if node.op_type == "Cast" and found.name == "to" and found.i in dtypes:
                    found.i = TensorProto.FLOAT

    return edit


def suppose_unread(tensors: Iterable[str]) -> Edit:
    """Remove the consumers that these values have outside the subgraph."""
    return drop_outputs(*(DOWNSTREAM + name for name in tensors))


def bypass(node: NodeProto) -> Edit:
    """Pass a node's first input on in place of its result."""
    return together(forget_shapes, respell(node, lambda w: w.op("Identity", node.input[0])))


def without_bias(node: NodeProto) -> Edit:
    """Take a Conv's or Gemm's third input away."""

    def edit(model: EditableModel) -> None:
        del model.nodes[node.name].input[2:]

    return edit
