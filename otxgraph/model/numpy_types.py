"""Making a model's inputs and outputs such that plain numpy can hold them."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper


def use_numpy_types(model: onnx.ModelProto, inputs: dict[str, Any]) -> dict[str, str]:
    """Pass types that numpy lacks as float32, which holds them. Returns the outputs' new names.

    The model and its ``inputs`` are changed in place.
    """
    graph = model.graph

    def exotic(value: onnx.ValueInfoProto) -> bool:
        element = value.type.tensor_type.elem_type
        return bool(element) and helper.tensor_dtype_to_np_dtype(element).type.__module__ != "numpy"

    for value in filter(exotic, graph.input):
        if value.name in inputs:
            tensor, wide = value.type.tensor_type, f"{value.name}_float32"
            graph.node.insert(
                0, helper.make_node("Cast", [wide], [value.name], to=tensor.elem_type)
            )
            inputs[wide] = inputs.pop(value.name).astype(np.float32)
            value.name, tensor.elem_type = wide, TensorProto.FLOAT
    renamed = {}
    for value in filter(exotic, graph.output):
        renamed[value.name] = wide = f"{value.name}_float32"
        graph.node.append(helper.make_node("Cast", [value.name], [wide], to=TensorProto.FLOAT))
        value.name, value.type.tensor_type.elem_type = wide, TensorProto.FLOAT
    return renamed
