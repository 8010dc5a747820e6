"""A few figures from each output: enough to tell that it changed, and small enough to commit."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from otxgraph.analysis.outputs import DEFAULT, Array, compare
from otxgraph.common.bounds import Count, Figure

_SAMPLES, _BLOCKS = 32, 16
_SPREAD = (5**0.5 - 1) / 2  # Multiples of it fall in step with no axis.


class Extract(Struct, omit_defaults=True):
    """One tensor.

    Attributes:
        digest: Of the whole, for anything but floats.
        samples: Floats at fixed places, with 0 for those that are not finite.
        blocks: The root mean square of each sixteenth, so that no element goes unseen.
    """

    dtype: str
    shape: tuple[Count, ...]
    digest: str = ""
    not_finite: Count = 0
    samples: list[float] = []
    blocks: list[float] = []
    rtol: Figure = 0.0
    atol: Annotated[float, Meta(ge=0)] = 0.0


def tensors(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The tensors in a value, which may be a sequence, a map or an absent optional."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from tensors(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        keys = sorted(value)
        values = np.array([value[key] for key in keys])
        yield f"{name}.keys", np.array(keys)
        yield f"{name}.values", values.astype(np.float32) if values.dtype.kind == "f" else values
    elif value is not None:
        yield name, np.asarray(value)


def digest(array: Array) -> str:
    data = repr(array.tolist()).encode() if array.dtype.kind in "OUS" else array.tobytes()
    return hashlib.sha256(data).hexdigest()[:16]


def extract_all(outputs: Mapping[str, Any], precision: Mapping[str, str]) -> dict[str, Extract]:
    return {
        part: _extract(array, precision.get(name))
        for name, value in outputs.items()
        for part, array in tensors(name, value)
    }


def _extract(array: Array, computed_in: str | None) -> Extract:
    dtype = "string" if array.dtype.kind in "OUS" else array.dtype.name
    if not array.size or ("float" not in dtype and "complex" not in dtype):
        return Extract(dtype, array.shape, digest(array))
    rtol, atol = DEFAULT.limits(array, computed_in)
    flat = np.ascontiguousarray(array).reshape(-1)
    flat = (flat.view(flat.real.dtype) if array.dtype.kind == "c" else flat).astype(np.float64)
    finite = np.isfinite(flat)
    flat[~finite] = 0
    places = (np.arange(_SAMPLES) * _SPREAD % 1 * flat.size).astype(int)
    small = flat.size <= _SAMPLES
    blocks = [] if small else np.array_split(flat, _BLOCKS)
    return Extract(
        dtype,
        array.shape,
        not_finite=int(flat.size - finite.sum()),
        samples=rounded(flat if small else flat[places], 7),
        blocks=rounded([np.hypot.reduce(b / np.sqrt(b.size)) for b in blocks], 7),
        rtol=rtol,
        atol=rounded([atol], 3)[0],
    )


def rounded(values: Any, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def extract_difference(want: Extract, got: Extract) -> str | None:
    """How two extracts differ beyond the looser one's tolerance, if they do."""
    if want.shape != got.shape:
        return f"shape {list(got.shape)} instead of {list(want.shape)}"
    if want.dtype != got.dtype:
        return f"{got.dtype} instead of {want.dtype}"
    if want.not_finite != got.not_finite:
        return f"{got.not_finite} NaNs or infinities instead of {want.not_finite}"
    old, new = np.array(want.samples + want.blocks), np.array(got.samples + got.blocks)
    if want.digest != got.digest or old.shape != new.shape:
        return "other values"
    error = np.abs(old - new)
    if (error > max(want.atol, got.atol) + max(want.rtol, got.rtol) * np.abs(old)).any():
        return f"off by at least {error.max():.3g}"
    return None


def pair_outputs(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, str | None]:
    """B's name for each output of A: its own, or by position among those that were renamed."""
    gone, new = [name for name in a if name not in b], [name for name in b if name not in a]
    renamed = dict(zip(gone, new, strict=True)) if len(gone) == len(new) else {}
    return {name: name if name in b else renamed.get(name) for name in a}


def full_differences(
    a: Mapping[str, Any], b: Mapping[str, Any], precision: Mapping[str, str]
) -> dict[str, str]:
    """By output of A that B does not reproduce: how it differs."""
    found = {}
    for name, other in pair_outputs(a, b).items():
        if other is None:
            found[name] = "B does not have it"
        elif not (result := compare(a[name], b[other], DEFAULT, precision.get(name))).same:
            found[name] = result.detail
    return found


def extract_differences(a: Mapping[str, Extract], b: Mapping[str, Extract]) -> dict[str, str]:
    """Likewise, as far as extracts show."""
    found = {
        name: "B does not have it" if other is None else extract_difference(a[name], b[other])
        for name, other in pair_outputs(a, b).items()
    }
    return {name: detail for name, detail in found.items() if detail}
