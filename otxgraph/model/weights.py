"""Moving weights between a model and its external data files."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import onnx

from otxgraph.common import limits
from otxgraph.model import protos
from otxgraph.model.spans import Span, span_of

_ALIGNMENT = 64
# ORT and shape inference read shapes, axes and indices, and cannot when they are external.
SMALL, _SMALL_INDICES = 256, 8192


def is_weight(tensor: onnx.TensorProto) -> bool:
    """Whether it has too many elements for ORT to need its values while it optimizes."""
    indices = tensor.data_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
    return math.prod(tensor.dims) > (_SMALL_INDICES if indices else SMALL)


def fits_one_file(weight_bytes: int) -> bool:
    """Whether a model can hold such weights inside it, with room for the rest."""
    return weight_bytes <= limits.MODEL_FILE_BYTES * 15 // 16


def external_bytes(model: onnx.ModelProto) -> int:
    return sum(map(protos.external_length, protos.external_tensors(model)))


def span_in(folder: Path, tensor: onnx.TensorProto) -> Span:
    """The place of an external tensor whose location is relative to ``folder``."""
    location = protos.external_entries(tensor)["location"]
    return span_of(tensor, {location: folder / location})


def embed_weights(model: onnx.ModelProto, folder: Path, most_elements: float = math.inf) -> None:
    """Read a model's external tensors into it, or only those up to a size."""
    for tensor in protos.external_tensors(model):
        if math.prod(tensor.dims) <= most_elements:
            tensor.raw_data = b"".join(span_in(folder, tensor).chunks())
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def append_weight(file: BinaryIO, tensor: onnx.TensorProto, chunks: Iterable[bytes]) -> None:
    """Write a tensor's bytes to a data file beside its model, and point the tensor at them."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    file.writelines(chunks)
    place = {"offset": str(offset), "length": str(file.tell() - offset)}
    protos.set_external(tensor, {"location": Path(file.name).name} | place)
