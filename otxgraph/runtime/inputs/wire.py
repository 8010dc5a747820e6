"""ONNX's values in the form that the worker takes and gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from otxgraph.runtime.worker.wire import RawTensor

Array = NDArray[Any]


def pack(value: Any) -> Any:
    """Any of ONNX's values, in the form that the worker takes."""
    if isinstance(value, TensorProto):
        value = numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.dtype.type.__module__ == "numpy":
        return array
    packed = numpy_helper.from_array(array)  # The worker's numpy does not know this type.
    return RawTensor(packed.data_type, array.shape, packed.raw_data)


def from_wire(value: Any) -> Any:
    """Unpack a :class:`RawTensor`; leave any other value as it is."""
    if not isinstance(value, RawTensor):
        return value
    proto = TensorProto(data_type=value.element_type, dims=value.shape, raw_data=value.data)
    return numpy_helper.to_array(proto)
