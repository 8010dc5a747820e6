"""Seeded inputs that are valid for a model, or the user's own."""

import io
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from otxgraph.capture.records import Input
from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.units import abridged
from otxgraph.model.convert import describe_type
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.inputs.files import read_inputs
from otxgraph.runtime.inputs.generator import Generator
from otxgraph.runtime.inputs.given import as_array, conform
from otxgraph.runtime.inputs.sizes import (
    channels_last,
    encoded_length,
    label_shapes,
    resolve_shapes,
)
from otxgraph.runtime.inputs.wire import Array, pack

GIVEN = "given"
_MAX_RANK = 32  # Of numpy 1.
_STRING_BYTES = 64
_LISTED = 12


@dataclass(frozen=True)
class InputOptions:
    """The flags that shape the inputs. ``given`` is a file, a folder or values by name."""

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
    given, flag, how_given = _read_given(options.given, model)
    # An initializer that is also listed as an input may be overridden.
    kinds = {value.name: value.type for value in model.signature}
    optional = sorted((given.keys() - kinds.keys()) & model.overridable)
    for source, names in (("--shape", options.shapes), (flag, given)):
        for name in names:
            if name not in kinds and name not in optional:
                raise OtxgraphError(
                    f"{source}: {model.label} has no input '{name}'. "
                    f"It has {abridged(kinds, _LISTED) or 'none'}."
                )
    values: dict[str, Any] = {name: as_array(given[name], f"{flag}: {name}") for name in optional}
    inputs = [Input(name, a.dtype.name, a.shape, how_given) for name, a in values.items()]

    maps = [value for value in model.signature if _holds_maps(value.type)]
    types = {v.name: _tensor_type(v, model.label) for v in model.signature if v not in maps}
    given = {n: conform(v, kinds[n], f"{flag}: {n}") for n, v in given.items() if n in kinds}
    declared = {name: describe_type(kind)[1] for name, (kind, _) in types.items()}
    for name in options.shapes.keys() & kinds.keys() - types.keys():
        raise OtxgraphError(f"--shape {name}: that input is a map. Give it with --inputs.")
    fixed = {name: (tuple(shape), "--shape") for name, shape in options.shapes.items()}
    for name in (name for name in types if name in given):
        # The elements of a sequence may differ in size. The first stands for them.
        first = next(iter(given[name]), None) if isinstance(given[name], list) else given[name]
        if first is None:
            declared[name] = None
        fixed[name] = () if first is None else first.shape, flag
    last = channels_last(model.graph, declared)
    encoded = encoded_length(model.graph)
    shapes, assumed = resolve_shapes(declared, fixed, options.dims, encoded, last)
    generated = {
        name: (shapes[name], helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type))
        for name, (kind, _) in types.items()
        if name not in given
    }
    _check_sizes(generated, model.label)

    generator = Generator(model, label_shapes(declared), shapes, options.seed)
    for name, (kind, is_sequence) in types.items():
        if name in given:
            value, how = given[name], how_given
        else:
            array, how = generator.tensor(name, generated[name][1])
            value = [array] if is_sequence else array
        if value is not None:  # ORT takes an optional input that is left out as empty.
            values[name] = pack(value)
        inputs.append(Input(name, describe_type(kind)[0] or "", shapes[name], how))
    for each in maps:
        element = each.type.map_type.value_type.tensor_type.elem_type
        if each.name in given:
            values[each.name], how = given[each.name], how_given
        elif made := generator.mapping(each.name, element):
            values[each.name], how = made
        else:
            raise OtxgraphError(
                f"{model.label}: input '{each.name}' holds maps whose keys the model does not "
                "tell. Give it with --inputs, in a JSON file."
            )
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
        raise OtxgraphError(
            f"{label}: input '{value.name}' is not a tensor, a map or a sequence of either, so it "
            "cannot be fed. Export the model with tensor inputs."
        )
    return kind, is_sequence


def _holds_maps(kind: onnx.TypeProto) -> bool:
    return kind.HasField("map_type") or kind.sequence_type.elem_type.HasField("map_type")


def _read_given(
    given: StrPath | Mapping[str, Any] | None, model: Prepared
) -> tuple[dict[str, Any], str, str]:
    """The values, the flag that gave them, and the words for where they came from."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {}), "inputs", GIVEN
    if not isinstance(given, str | os.PathLike):
        raise OtxgraphError(
            f"inputs: is of type {type(given).__name__}. Give a path, or a dict by input name."
        )
    values, sets = read_inputs(given, model.signature)
    return values, f"--inputs {given}", GIVEN if sets == 1 else f"{GIVEN}, the first of {sets} sets"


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
