"""Seeded inputs that are valid for a model, or the user's own."""

import io
import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from otxgraph.capture.records import Input
from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.units import abridged
from otxgraph.model.arrays import read_npz
from otxgraph.model.convert import describe_type
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.inputs.generator import Generator
from otxgraph.runtime.inputs.sizes import encoded_length, label_shapes, resolve_shapes
from otxgraph.runtime.inputs.wire import Array, pack

_MAX_RANK = 32  # Of numpy 1.
_STRING_BYTES = 64
_LISTED = 12


@dataclass(frozen=True)
class InputOptions:
    """The flags that shape the inputs. ``given`` is an .npz file or arrays by name."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    given: StrPath | Mapping[str, Any] | None = None
    seed: int = 0


@dataclass(frozen=True)
class Feed:
    """Values for the worker, a description of each, and the sizes that were assumed."""

    values: dict[str, Any]
    inputs: list[Input]
    assumed: dict[str, int]


def make_feed(model: Prepared, options: InputOptions) -> Feed:
    """Take the inputs that were given and generate the others."""
    if options.seed < 0:
        raise OtxgraphError(f"--seed {options.seed}: must be 0 or more.")
    maps = [value for value in model.signature if value.type.HasField("map_type")]
    types = {v.name: _tensor_type(v, model.label) for v in model.signature if v not in maps}
    given, flag = _read_given(options.given)
    fixed = {name: (tuple(shape), "--shape") for name, shape in options.shapes.items()}
    fixed |= {name: (array.shape, flag) for name, array in given.items()}
    # An initializer that is also listed as an input may be overridden.
    optional = {name for name in given.keys() - types.keys() if name in model.overridable}
    for name, (_, source) in fixed.items():
        if name not in types and name not in optional:
            what = "tensor input" if maps else "input"
            raise OtxgraphError(
                f"{source}: {model.label} has no {what} '{name}'. "
                f"It has {abridged(types, _LISTED) or 'none'}."
            )
    declared = {name: describe_type(kind)[1] for name, (kind, _) in types.items()}
    shapes, assumed = resolve_shapes(declared, fixed, options.dims, encoded_length(model.graph))
    generated = {
        name: (shapes[name], helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type))
        for name, (kind, _) in types.items()
        if name not in given
    }
    _check_sizes(generated, model.label)

    generator = Generator(model, label_shapes(declared), shapes, options.seed)
    values: dict[str, Any] = {name: given[name] for name in sorted(optional)}
    inputs = [Input(name, array.dtype.name, array.shape, "given") for name, array in values.items()]
    for name, (kind, is_sequence) in types.items():
        element = kind.tensor_type.elem_type
        if name in given:
            array, how = _cast(given[name], element, f"{flag}: {name}"), "given"
        else:
            array, how = generator.tensor(name, generated[name][1])
        values[name] = pack([array] if is_sequence else array)
        inputs.append(Input(name, describe_type(kind)[0] or "", array.shape, how))
    for each in maps:
        element = each.type.map_type.value_type.tensor_type.elem_type
        made = element and generator.mapping(each.name, helper.tensor_dtype_to_np_dtype(element))
        if not made:
            raise _cannot_feed(each, model.label)
        values[each.name], how = made
        inputs.append(Input(each.name, "map", (len(values[each.name]),), how))
    return Feed(values, inputs, assumed)


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """A file for ``--inputs``. ``numpy.savez`` keeps some names for itself, and pickles strings."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            if array.dtype.type.__module__ != "numpy":
                array = array.astype(np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                plain = array.astype(str) if array.dtype == object else array
                np.lib.format.write_array(file, plain, allow_pickle=False)
    return buffer.getvalue()


def _tensor_type(value: onnx.ValueInfoProto, label: str) -> tuple[onnx.TypeProto, bool]:
    """An input's tensor type, and whether it is a sequence of such, which gets one element."""
    is_optional = value.type.HasField("optional_type")
    kind = value.type.optional_type.elem_type if is_optional else value.type
    is_sequence = kind.HasField("sequence_type")
    kind = kind.sequence_type.elem_type if is_sequence else kind
    if not kind.HasField("tensor_type") or describe_type(kind)[0] is None:
        raise _cannot_feed(value, label)
    return kind, is_sequence


def _cannot_feed(value: onnx.ValueInfoProto, label: str) -> OtxgraphError:
    return OtxgraphError(
        f"{label}: input '{value.name}' is not a tensor, a sequence of tensors or a "
        "DictVectorizer's map, so it cannot be fed. Export the model with tensor inputs."
    )


def _read_given(given: StrPath | Mapping[str, Any] | None) -> tuple[dict[str, Array], str]:
    if given is None or isinstance(given, Mapping):
        return {name: np.asarray(value) for name, value in (given or {}).items()}, "inputs"
    flag = f"--inputs {given}"
    return read_npz(given, flag), flag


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


def _check_sizes(wanted: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]], label: str) -> None:
    sizes = {}
    for name, (shape, dtype) in wanted.items():
        if len(shape) > _MAX_RANK:
            raise OtxgraphError(
                f"{label}: input '{name}' has {len(shape)} axes, and at most {_MAX_RANK} can be "
                "fed. Export the model with fewer."
            )
        # numpy refuses an empty array too if its other sizes are huge.
        elements = math.prod(size or 1 for size in shape)
        sizes[name] = elements * (_STRING_BYTES if dtype.kind == "O" else dtype.itemsize)
    if sum(sizes.values()) > limits.GENERATED_INPUT_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise OtxgraphError(
            f"{label}: its inputs are too large, most of all '{largest}' "
            f"({'x'.join(map(str, wanted[largest][0]))}). At most "
            f"{limits.GENERATED_INPUT_BYTES / 2**30:g} GiB are generated. Use smaller sizes with "
            "--dim or --shape."
        )
