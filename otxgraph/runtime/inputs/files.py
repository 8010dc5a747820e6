"""Reading ``--inputs``: NumPy's files, ONNX's test data and Polygraphy's JSON."""

import base64
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, require_regular_file, unreadable
from otxgraph.common.reading import read_head, read_utf8
from otxgraph.common.units import abridged
from otxgraph.model.arrays import read_npy, read_npz
from otxgraph.model.protos import is_external

_FORMS = (
    "Give an .npz, .npy or .pb file, Polygraphy's JSON, or a folder such as ONNX's test_data_set_0"
)
_NUMBERED = re.compile(r"input_(\d+)\.pb", re.IGNORECASE)
_MESSAGES: dict[str | None, tuple[Any, Any]] = {
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "map_type": (onnx.MapProto, numpy_helper.to_dict),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}

Signature = Sequence[onnx.ValueInfoProto]


class Given(NamedTuple):
    """Arrays, lists and dicts by input name, and how many sets of inputs they are the first of."""

    values: dict[str, Any]
    sets: int = 1


def input_files(path: Path) -> list[Path]:
    """The files that are read for ``--inputs``: itself, or those of a folder."""
    if not path.is_dir():
        return [path]
    folder = path / "test_data_set_0" if (path / "test_data_set_0").is_dir() else path
    try:
        files = sorted(folder.iterdir())
    except OSError as error:
        raise unreadable(folder, error) from error
    # Polygraphy numbers a file for each set of inputs.
    for pattern in (_NUMBERED.pattern, r"[^.].*\.npy", r"0+\.json"):
        if found := [file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE)]:
            return found
    raise OtxgraphError(f"--inputs {path}: holds no input_0.pb and no .npy file. {_FORMS}.")


def read_inputs(path: StrPath, signature: Signature) -> Given:
    """Each format is recognised by content. A value without a name is matched to an input."""
    files, root = input_files(Path(path)), Path(path)
    values: dict[str, Any] = {}
    sets = len([*root.glob("test_data_set_*")] or [*root.glob("[0-9]*.json")]) or 1
    for file in files:
        label = f"--inputs {file}"
        try:
            found = _read_file(file, signature, label)
        except OSError as error:
            raise unreadable(label, error) from error
        for name in found.values.keys() & values.keys():
            raise OtxgraphError(f"{label}: is the second file for '{name}'. Remove one.")
        values |= found.values
        sets = max(sets, found.sets)
    return Given(values, sets)


def _read_file(file: Path, signature: Signature, label: str) -> Given:
    require_regular_file(file)
    suffix = file.suffix.lower()
    with file.open("rb") as stream:
        start = stream.read(6)
    if start.startswith(b"\x93NUMPY"):
        array = _array(_whole(file, label), label)
        return Given({_owner(file, "", signature, label).name: array})
    if start.startswith(b"PK") or suffix == ".npz":
        return Given(_with_sequences(read_npz(file, label), signature))
    if suffix == ".pb":
        return Given(_read_protobuf(file, signature, label))
    if suffix == ".json" or read_head(file).lstrip()[:1] in (b"[", b"{"):
        return _read_json(file, label)
    raise OtxgraphError(f"{label}: is in no format of inputs. {_FORMS}.")


def _whole(file: Path, label: str) -> bytes:
    if (size := file.stat().st_size) > limits.GIVEN_INPUT_BYTES:
        raise OtxgraphError(
            f"{label}: has {size:,} bytes, and the limit is {limits.GIVEN_INPUT_BYTES:,}. "
            "Give smaller inputs."
        )
    return file.read_bytes()


def _array(data: bytes, label: str) -> Any:
    try:
        return read_npy(io.BytesIO(data), "it", len(data))
    except MemoryError:
        raise
    except Exception as error:  # numpy's parser has errors of many kinds.
        raise OtxgraphError(
            f"{label}: holds no plain array ({error!s:.200}). Write it with numpy.save."
        ) from error


def _owner(file: Path, name: str, signature: Signature, label: str) -> onnx.ValueInfoProto:
    """The input that a file's one value is for: by its name, the file's name or its number."""
    by_name = {value.name: value for value in signature}
    number = _NUMBERED.fullmatch(file.name)
    if name in by_name:
        return by_name[name]
    # Keras calls its first input input_1, so a number is read before the name.
    if number and int(number[1]) < len(signature):
        return signature[int(number[1])]
    if file.stem in by_name:
        return by_name[file.stem]
    if len(signature) == 1 and not number:
        return signature[0]
    raise OtxgraphError(
        f"{label}: does not say which input it is. The model has "
        f"{abridged(by_name, 12) or 'none'}. Name the file after one, or give all in an .npz."
    )


def _with_sequences(arrays: dict[str, Any], signature: Signature) -> dict[str, Any]:
    """An .npz holds the elements of a sequence as ``NAME[0]``, ``NAME[1]`` and so on."""
    names = {value.name for value in signature}
    for name in sorted(names - arrays.keys()):
        elements: list[Any] = []
        while (key := f"{name}[{len(elements)}]") in arrays and key not in names:
            elements.append(arrays.pop(key))
        if elements:
            arrays[name] = elements
    return arrays


def _read_protobuf(file: Path, signature: Signature, label: str) -> dict[str, Any]:
    """The file does not say which message it is. The type of its input does."""
    data = _whole(file, label)

    def parse(value: onnx.ValueInfoProto | None) -> tuple[Any, Any]:
        kind = value.type.WhichOneof("value") if value else None
        message, convert = _MESSAGES.get(kind, (onnx.TensorProto, numpy_helper.to_array))
        return message.FromString(data), convert

    def is_named(value: onnx.ValueInfoProto) -> bool:
        try:
            return bool(parse(value)[0].name == value.name)
        except DecodeError:
            return False

    kinds = {value.type.WhichOneof("value") for value in signature}
    try:
        if kinds <= {"tensor_type"}:
            name = parse(None)[0].name
        else:
            name = next((value.name for value in signature if is_named(value)), "")
        owner = _owner(file, name, signature, label)
        message, convert = parse(owner)
        if _has_external_data(message):
            raise ValueError("its data is in another file")
        return {owner.name: convert(message)}
    except (OtxgraphError, MemoryError):
        raise
    except Exception as error:  # onnx's converters have errors of many kinds.
        raise OtxgraphError(
            f"{label}: is not a value of the input's type as ONNX saves one ({error!s:.200}). "
            "Write a tensor with onnx.save_tensor."
        ) from error


def _has_external_data(message: Any) -> bool:
    if isinstance(message, onnx.TensorProto):
        return is_external(message)
    parts = (value for field, value in message.ListFields() if field.message_type)
    inner = (each for part in parts for each in ([part] if hasattr(part, "ListFields") else part))
    return any(map(_has_external_data, inner))


def _read_json(file: Path, label: str) -> Given:
    """A list of feeds, or one. A value is an array as Polygraphy encodes it, or plain JSON."""

    def decode(found: dict[str, Any]) -> Any:
        kind = found.get("polygraphy_class") or (found.get("ndarray") and "array" in found)
        if not kind:
            return found
        if "array" not in found:
            raise OtxgraphError(
                f"{label}: holds Polygraphy's {kind!s:.50}, and not NumPy's arrays. Write it with "
                "`polygraphy run --save-inputs`."
            )
        return _array(base64.b64decode(found["array"], validate=True), label)

    try:
        content = json.loads(read_utf8(file, limits.GIVEN_INPUT_BYTES), object_hook=decode)
    except (ValueError, TypeError, RecursionError) as error:
        raise OtxgraphError(f"{label}: is not valid JSON ({error!s:.200}). {_FORMS}.") from error
    feeds = content if isinstance(content, list) else [content]
    if not feeds or not isinstance(feeds[0], Mapping):
        raise OtxgraphError(f"{label}: holds no values by input name. {_FORMS}.")
    return Given(dict(feeds[0]), len(feeds))
