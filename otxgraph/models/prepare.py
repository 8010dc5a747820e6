"""Turning a model into the copy that ORT is given: named nodes, weights out of the way."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import onnx
from onnx import TensorProto, numpy_helper

from otxgraph.errors import OtxgraphError
from otxgraph.files import StrPath
from otxgraph.graph import Graph, Tensor
from otxgraph.models import protos
from otxgraph.models.convert import name_nodes, short_hash, to_graph
from otxgraph.models.sources import Source, open_source

_WEIGHTS_FILE = "weights.bin"
_ALIGNMENT = 64
# ORT and shape inference read shapes, axes and indices, and cannot when they are external.
_INLINE_ELEMENTS = 256
_INLINE_INDICES = 8192
_PLAIN_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.DOUBLE: "double_data",
    TensorProto.INT64: "int64_data",
    TensorProto.INT32: "int32_data",
    TensorProto.INT8: "int32_data",
    TensorProto.UINT8: "int32_data",
    TensorProto.FLOAT16: "int32_data",
}


@dataclass(frozen=True)
class Prepared:
    """A model ready for the worker.

    Attributes:
        path: The copy that ORT loads.
        data_folder: Where its external data is, if not beside it.
        graph: The file's graph, with inferred shapes.
        signature: The inputs that must be fed.
        overridable: Initializers that are inputs too, and so may be fed.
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


def load_graph(model: StrPath) -> Graph:
    """The graph of a file as it is, without ORT and without writing anything."""
    proto = open_source(model).proto
    for tensor, data in _take_weights(proto):
        protos.set_external(tensor, {"location": short_hash(data)})
    return _inferred_graph(proto, name_nodes(proto))


def prepare(model: StrPath, folder: Path, move_weights: bool = True) -> Prepared:
    """Write ORT's copy of a model into ``folder``. The user's files are only read."""
    source = open_source(model)
    proto = source.proto
    renamed = name_nodes(proto)
    path = folder / "model.onnx"
    try:
        data_folder = _point_at_real_files(source) if source.external else None
        data_files = set(source.external.values())
        if move_weights and not data_files:
            _move_weights(proto, folder / _WEIGHTS_FILE)
            data_files.add(folder / _WEIGHTS_FILE)
        path.write_bytes(proto.SerializeToString())
    except OSError as error:
        raise OtxgraphError(
            f"{source.label}: its working copy cannot be written to {folder.parent} "
            f"({error.strerror}). Free space there or set TMPDIR."
        ) from error
    graph = _inferred_graph(proto, renamed)
    fed = [value for value in proto.graph.input if value.name in graph.inputs]
    return Prepared(
        label=source.label,
        path=path,
        data_folder=data_folder,
        graph=graph,
        # Copies, because any part of a message keeps the memory of all of it alive.
        signature=[onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in fed],
        overridable=frozenset(value.name for value in proto.graph.input) - set(graph.inputs),
        opset=max(
            (o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=0
        ),
        ir_version=proto.ir_version,
        weight_bytes=sum(file.stat().st_size for file in (path, *data_files)),
    )


def read_optimized(path: Path, original: Graph) -> Graph:
    """Read and delete a graph that ORT saved, filling in what it drops from ``original``."""
    proto = onnx.ModelProto.FromString(path.read_bytes())
    path.unlink()
    _fill_defaults(proto)
    graph = to_graph(proto, name_nodes(proto))
    for key, tensor in graph.tensors.items():
        known = original.tensors.get(key)
        if known and tensor.dtype is None:
            graph.tensors[key] = msgspec.structs.replace(
                tensor, dtype=known.dtype, shape=known.shape
            )
    for index, node in enumerate(graph.nodes):
        twin = original.by_name.get(node.name)
        if twin and twin.scope != node.scope:
            graph.nodes[index] = msgspec.structs.replace(node, scope=twin.scope)
    return graph


def _fill_defaults(proto: onnx.ModelProto) -> None:
    """ORT writes out default attributes only once it has changed a graph. Make both alike."""
    versions = {opset.domain: opset.version for opset in proto.opset_import}

    @functools.cache
    def defaults(op: str, domain: str) -> list[onnx.AttributeProto]:
        try:
            schema = onnx.defs.get_schema(op, versions.get(domain, 1), domain)
        except onnx.defs.SchemaError:
            return []
        return [a.default_value for a in schema.attributes.values() if a.default_value.name]

    for graph in protos.all_graphs(proto):
        for node in graph.node:
            present = {attribute.name for attribute in node.attribute}
            node.attribute.extend(
                a for a in defaults(node.op_type, node.domain) if a.name not in present
            )


def _take_weights(proto: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, bytes]]:
    """Empty each large inline tensor, and yield it with its bytes."""
    for tensor in protos.stored_tensors(proto):
        indices = tensor.data_type in (TensorProto.INT64, TensorProto.INT32)
        limit = _INLINE_INDICES if indices else _INLINE_ELEMENTS
        if protos.is_external(tensor) or math.prod(tensor.dims) <= limit:
            continue
        if tensor.HasField("raw_data"):
            data = tensor.raw_data
            tensor.ClearField("raw_data")
        elif len(getattr(tensor, _PLAIN_FIELDS.get(tensor.data_type, ""), ())) == math.prod(
            tensor.dims
        ):
            data = numpy_helper.to_array(tensor).tobytes()
            del getattr(tensor, _PLAIN_FIELDS[tensor.data_type])[:]
        else:
            continue
        yield tensor, data


def _move_weights(proto: onnx.ModelProto, path: Path) -> None:
    """With weights external, ORT maps them, and saves optimized graphs without copying them."""
    with path.open("wb") as file:
        for tensor, data in _take_weights(proto):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": path.name, "offset": str(file.tell()), "length": str(len(data))}
            protos.set_external(tensor, place)
            file.write(data)


def _point_at_real_files(source: Source) -> Path:
    """ORT takes one folder and refuses links that leave it, as the Hub cache's do."""
    folder = Path(os.path.commonpath([file.parent for file in source.external.values()]))
    for tensor in protos.external_tensors(source.proto):
        entries = protos.external_entries(tensor)
        real = source.external[entries["location"]].relative_to(folder)
        protos.set_external(tensor, entries | {"location": real.as_posix()})
    return folder


def _inferred_graph(proto: onnx.ModelProto, renamed: dict[str, str]) -> Graph:
    # Shapes are a convenience here; whether the model is valid is for ORT to say.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    graph = to_graph(proto, renamed)
    declared = {size for name in graph.inputs for size in graph.tensors[name].shape or ()}

    def invented(size: int | str | None) -> bool:
        return isinstance(size, str) and size.startswith("unk__") and size not in declared

    for key, tensor in graph.tensors.items():
        if tensor.shape and any(map(invented, tensor.shape)):
            shape = tuple(None if invented(size) else size for size in tensor.shape)
            graph.tensors[key] = Tensor(tensor.name, tensor.dtype, shape)
    return graph
