"""Turning a model into the copy that ORT is given: named nodes, weights out of the way."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from otxgraph.common.files import StrPath, unwritable
from otxgraph.model import convert, protos
from otxgraph.model.graph import Graph, Tensor
from otxgraph.model.sources import Source, open_source
from otxgraph.model.spans import OWN_FILE, Span, in_own_file, span_of
from otxgraph.model.weights import append_weight, is_weight, span_in

_WEIGHTS_FILE = "weights.bin"
# Outside of raw_data, these types are stored as one number for each element.
_UNPACKED = "float16 float32 float64 int8 uint8 int32 int64".split()


@dataclass(frozen=True)
class Prepared:
    """A model ready for the worker.

    Attributes:
        path: The copy that ORT loads.
        data_folder: Where its external data is, if not beside it.
        graph: The file's graph, with inferred shapes.
        signature: The inputs that must be fed.
        overridable: Initializers that are inputs too, and so may be fed.
        places: Where each external tensor of the copy is, by its digest.
        file: The user's own file, if there is one.
        unchanged: A model that has no file, as it was read. A pipe cannot be read again.
        ort_file: A model in ORT's own format, which sessions load in place of ``path``. That is
            then the same graph as ONNX, to be read.
    """

    label: str
    path: Path
    data_folder: Path | None
    graph: Graph
    signature: list[onnx.ValueInfoProto]
    overridable: frozenset[str]
    opset: int
    ir_version: int
    weight_bytes: int
    places: dict[str, Span] = field(repr=False)
    file: Path | None
    unchanged: Source | None = field(repr=False)
    ort_file: Path | None = None

    @property
    def session_path(self) -> Path:
        """The file that a session of this model loads."""
        return self.ort_file or self.path


def load_graph(model: StrPath) -> Graph:
    """The graph of a file as it is, without ORT and without writing anything."""
    return hashed_graph(open_source(model, weights=False, pipe_ok=True).proto)


def hashed_graph(proto: onnx.ModelProto) -> Graph:
    """The graph with inferred shapes. The model's inline weights give way to their hashes."""
    for tensor, data in _take_weights(proto):
        protos.set_external(tensor, {convert.CONTENT_HASH: convert.short_hash(data)})
    return _inferred_graph(proto, convert.name_nodes(proto))


def prepare(model: StrPath, folder: Path, move_weights: bool = True) -> Prepared:
    """Write ORT's copy of a model into ``folder``. The user's files are only read."""
    return _prepare(open_source(model, not move_weights, pipe_ok=True), folder, move_weights)


def prepare_inline(model: Prepared, folder: Path) -> Prepared:
    """Write another copy, which keeps the weights inline that the user's file has inline."""
    if model.ort_file:
        return model
    return _prepare(deepcopy(model.unchanged) or open_source(model.label), folder, False)


def _prepare(source: Source, folder: Path, move_weights: bool) -> Prepared:
    unchanged = None if source.file else deepcopy(source)
    proto = source.proto
    renamed = convert.name_nodes(proto)
    path = folder / "model.onnx"
    try:
        data_folder = _point_at_real_files(source) if source.external else None
        data_files = set(source.external.values())
        if move_weights and not data_files:
            _move_weights(source, folder / _WEIGHTS_FILE)
            data_files.add(folder / _WEIGHTS_FILE)
        external = filter(protos.is_external, protos.stored_tensors(proto))
        places = {convert.place_digest(t): span_in(data_folder or folder, t) for t in external}
        data_files.update(span.file for span in places.values())
        path.write_bytes(proto.SerializeToString())
    except OSError as error:
        raise unwritable(path, error) from error
    graph = _inferred_graph(proto, renamed)
    needed = set(graph.inputs)
    fed = [value for value in proto.graph.input if value.name in needed]
    return Prepared(
        label=source.label,
        path=path,
        data_folder=data_folder,
        graph=graph,
        # Copies, because any part of a message keeps the memory of all of it alive.
        signature=[onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in fed],
        overridable=frozenset(value.name for value in proto.graph.input) - needed,
        opset=protos.opset_of(proto),
        ir_version=proto.ir_version,
        weight_bytes=sum(file.stat().st_size for file in (path, *data_files)),
        places=places,
        file=source.file and source.file.absolute(),
        unchanged=unchanged,
    )


def named_dimensions(inputs: Iterable[onnx.ValueInfoProto]) -> list[str]:
    """The symbolic dimensions of these inputs, by their whole names."""
    dims = (dim for value in inputs for dim in value.type.tensor_type.shape.dim)
    return list(dict.fromkeys(dim.dim_param for dim in dims if dim.dim_param))


def write_with_own_names(model: Prepared, path: Path) -> None:
    """Write, beside ORT's copy, another in which the nodes have the names that the file gave."""
    proto = onnx.ModelProto.FromString(model.path.read_bytes())
    for node in protos.nested(proto.graph.node):
        if (name := model.graph.by_name[node.name].original_name) is not None:
            node.name = name
    path.write_bytes(proto.SerializeToString())


def _take_weights(proto: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, bytes]]:
    """Empty each large inline tensor, and yield it with its bytes."""
    for tensor in protos.stored_tensors(proto):
        if protos.is_external(tensor) or not is_weight(tensor):
            continue
        if tensor.HasField("raw_data"):
            data = tensor.raw_data
            tensor.ClearField("raw_data")
            yield tensor, data
        elif convert.dtype_name(tensor.data_type) in _UNPACKED:
            values = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
            if len(values) == math.prod(tensor.dims):
                data = numpy_helper.to_array(tensor).tobytes()
                del values[:]
                yield tensor, data


def _move_weights(source: Source, path: Path) -> None:
    """With weights external, ORT maps them, and saves optimized graphs without copying them."""
    files = source.files
    unread = filter(in_own_file, protos.stored_tensors(source.proto))
    with path.open("wb") as file:
        for tensor in unread:
            append_weight(file, tensor, span_of(tensor, files).chunks())
        for tensor, data in _take_weights(source.proto):
            append_weight(file, tensor, [data])


def _point_at_real_files(source: Source) -> Path:
    """ORT takes one folder and refuses links that leave it, as the Hub cache's do.

    Large inline weights are pointed at where they lie in the model's own file.
    """
    tensors = protos.external_tensors(source.proto)
    files = source.files
    if not any(map(in_own_file, tensors)):
        files.pop(OWN_FILE, None)
    folder = Path(os.path.commonpath([file.parent for file in files.values()]))
    locations = {name: file.relative_to(folder).as_posix() for name, file in files.items()}
    for tensor in tensors:
        entries = protos.external_entries(tensor)
        protos.set_external(tensor, entries | {"location": locations[entries["location"]]})
    return folder


def _inferred_graph(proto: onnx.ModelProto, renamed: dict[str, str]) -> Graph:
    """The graph with the shapes that ONNX can infer. Take the weights out first."""
    # Shapes are a convenience here; whether the model is valid is for ORT to say.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    graph = convert.to_graph(proto, renamed)
    declared = {size for name in graph.inputs for size in graph.tensors[name].shape or ()}

    def invented(size: int | str | None) -> bool:
        return isinstance(size, str) and size.startswith("unk__") and size not in declared

    for key, tensor in graph.tensors.items():
        if tensor.shape and any(map(invented, tensor.shape)):
            shape = tuple(None if invented(size) else size for size in tensor.shape)
            graph.tensors[key] = Tensor(tensor.name, tensor.dtype, shape)
    return graph
