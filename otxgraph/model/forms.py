"""The forms in which a model may be given, besides the path of a binary ONNX file."""

import hashlib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, Self

import onnx
from google.protobuf.message import EncodeError

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.reading import read_utf8
from otxgraph.model import hub

ORT_MAGIC = b"ORTM"  # From the fifth byte on.


class IrModel(Protocol):
    """An ``onnx_ir.Model``, named without importing that package."""

    graph: Any
    ir_version: Any


AnyModel = StrPath | bytes | bytearray | memoryview | onnx.ModelProto | IrModel


class InMemory(str):
    """A serialized model. It is its own label, and so goes wherever the path of a model does.

    Attributes:
        folder: Where its external data is, if that is known.
    """

    data: bytes
    folder: Path | None

    @classmethod
    def of(cls, kind: str, data: bytes, folder: Path | None = None) -> Self:
        model = cls(f"<{kind} {hashlib.sha256(data).hexdigest()[:8]}>")
        model.data, model.folder = data, folder
        return model


def as_source(model: AnyModel) -> StrPath:
    """A model in any form as an argument for ``open_source``. The caller's is never changed."""
    if isinstance(model, str | os.PathLike):
        return model
    if isinstance(model, bytes | bytearray | memoryview):
        return InMemory.of("bytes", bytes(model))
    if isinstance(model, onnx.ModelProto):
        return InMemory.of("ModelProto", _serialized(model))
    if any(f"{kind.__module__}.{kind.__name__}" == "onnx_ir.Model" for kind in type(model).__mro__):
        return _from_ir(model)
    raise OtxgraphError(
        f"A model cannot be of type {type(model).__name__}. Give a path, an onnx.ModelProto, its "
        "bytes or an onnx_ir.Model."
    )


def as_sources(models: AnyModel | Iterable[AnyModel]) -> list[StrPath]:
    """The same for one model or several."""
    if isinstance(models, str | bytes | bytearray | memoryview) or not isinstance(models, Iterable):
        return [as_source(models)]
    return list(map(as_source, models))


def _from_ir(model: Any) -> InMemory:
    import onnx_ir  # Whoever has such a model has the package.

    weights = (v.const_value for graph in model.graphs() for v in graph.initializers.values())
    folder = next((w.base_dir for w in weights if isinstance(w, onnx_ir.ExternalTensor)), None)
    data = _serialized(onnx_ir.to_proto(model))
    return InMemory.of("onnx_ir.Model", data, None if folder is None else Path(folder))


def _serialized(proto: onnx.ModelProto) -> bytes:
    try:
        return proto.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise OtxgraphError(
            "The model is over 2 GB, which one protobuf message cannot be. Save it with external "
            "data, and give the path."
        ) from error


def is_path(label: str) -> bool:
    """Whether a ``MODEL`` names a local file."""
    named = label.startswith("example:") or hub.is_address(label)
    return not (named or isinstance(label, InMemory))


def text_format(path: Path) -> str | None:
    """The name of the format, if this is a file that ``onnx.load`` would read as text."""
    found = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    if found in (None, "protobuf") or not path.is_file():
        return None
    with path.open("rb") as file:
        return None if file.read(1) == b"\x08" else found  # A binary model, whatever its name.


def text_to_binary(path: Path, form: str, label: str) -> bytes:
    """Raises OtxgraphError if the text is no model."""
    text = read_utf8(path, limits.MODEL_FILE_BYTES).replace(b"\r\n", b"\n")
    try:
        with warnings.catch_warnings(action="ignore"):  # That onnxtxt is experimental.
            proto = onnx.serialization.registry.get(form).deserialize_proto(text, onnx.ModelProto())
        return proto.SerializeToString()
    except MemoryError:
        raise
    except Exception as error:  # Each parser has errors of its own.
        reason = error.args[0] if error.args else error
        reason = " ".join(str(reason.decode() if isinstance(reason, bytes) else reason).split())
        raise OtxgraphError(
            f"{label}: is not an ONNX model in the {form} format ({reason:.200}). Correct it, or "
            "give a binary .onnx file."
        ) from error
