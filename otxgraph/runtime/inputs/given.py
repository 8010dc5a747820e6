"""The user's own values, converted to the types of the model's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from otxgraph.common.errors import OtxgraphError
from otxgraph.runtime.inputs.wire import Array


def conform(value: Any, kind: TypeProto, what: str) -> Any:
    """An array, a list, a dict or None, as the type asks. ``what`` names the value in errors."""
    match kind.WhichOneof("value"):
        case "optional_type":
            return None if value is None else conform(value, kind.optional_type.elem_type, what)
        case "sequence_type":
            element = kind.sequence_type.elem_type
            items = value if _is_sequence(value, element) else [value]
            return [conform(item, element, f"{what}[{n}]") for n, item in enumerate(items)]
        case "map_type":
            return _map(value, kind.map_type, what)
    return _cast(as_array(value, what), kind.tensor_type.elem_type, what)


def as_array(value: Any, what: str) -> Array:
    """Raises OtxgraphError unless it is a tensor of numbers or of text."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise OtxgraphError(f"{what} is not one tensor ({error!s:.100}). Give an array.") from error
    if array.dtype.kind == "O":
        odd = next((type(x) for x in array.flat if not isinstance(x, str | bytes)), None)
        if odd:
            raise OtxgraphError(f"{what} holds a {odd.__name__}, but is a tensor. Give an array.")
    return array


def _is_sequence(value: Any, element: TypeProto) -> bool:
    """An array, or a list that spells out one tensor, stands for a sequence of one."""
    if not isinstance(value, list | tuple):
        return False
    if not value or hasattr(value[0], "shape") or not element.HasField("tensor_type"):
        return True
    depth, first = 0, value
    while isinstance(first, list | tuple) and first:
        depth, first = depth + 1, first[0]
    tensor = element.tensor_type
    return depth > (len(tensor.shape.dim) if tensor.HasField("shape") else 1)


def _map(value: Any, kind: TypeProto.Map, what: str) -> dict[Any, Any]:
    if not isinstance(value, Mapping) or not value:
        raise OtxgraphError(
            f"{what} is a map. Give a dict that is not empty, or an object in a JSON file."
        )
    try:  # JSON has only text for keys.
        keys = [
            (key.decode() if isinstance(key, bytes) else str(key))
            if kind.key_type == TensorProto.STRING
            else int(key)
            for key in value
        ]
    except (ValueError, TypeError) as error:
        raise OtxgraphError(f"{what} has a key of the wrong type ({error}). Correct it.") from error
    values = conform(list(value.values()), kind.value_type, what)
    if values.size != len(keys):
        raise OtxgraphError(f"{what} has several values for a key. Give one for each.")
    return dict(zip(keys, values.ravel().tolist(), strict=True))


def _cast(array: Array, element: int, what: str) -> Array:
    """Convert a given array to the model's type, if that only rounds floats."""
    dtype = helper.tensor_dtype_to_np_dtype(element)
    if (element == TensorProto.STRING) == (array.dtype.kind in "OUS"):
        with np.errstate(invalid="ignore", over="ignore"):
            converted = array if element == TensorProto.STRING else array.astype(dtype)
        if "float" in dtype.name or dtype.kind == "c" or np.array_equal(converted, array):
            return converted
    wanted = "string" if element == TensorProto.STRING else dtype.name
    raise OtxgraphError(f"{what} holds {array.dtype} values that do not fit {wanted}. Convert it.")
