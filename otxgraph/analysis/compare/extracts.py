"""A few figures from each output: enough to tell that it changed, and small enough to commit."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from otxgraph.analysis.outputs import DEFAULT, Array, Tolerance, compare
from otxgraph.capture.baseline import Extract

_SAMPLES, _BLOCKS = 32, 16
_SPREAD = (5**0.5 - 1) / 2  # Multiples of it fall in step with no axis.


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The tensors in a value, which may be a sequence, a map or an absent optional."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        keys = sorted(value)
        values = np.array([value[key] for key in keys])
        yield f"{name}.keys", np.array(keys)
        yield f"{name}.values", values.astype(np.float32) if values.dtype.kind == "f" else values
    elif value is not None:
        yield name, np.asarray(value)


def _digest(array: Array) -> str:
    data = repr(array.tolist()).encode() if array.dtype.kind in "OUS" else array.tobytes()
    return hashlib.sha256(data).hexdigest()[:16]


def digest_inputs(values: list[Any]) -> str:
    """A hash of inputs by their numbers alone, so that int32 and int64 token ids count as one."""
    arrays = (v.astype(np.int64) if v.dtype.kind in "iu" else v for _, v in _tensors("", values))
    return _digest(np.array(sorted(f"{array.shape}{_digest(array)}" for array in arrays)))


def extract_all(outputs: Mapping[str, Any], precision: Mapping[str, str]) -> dict[str, Extract]:
    return {
        part: _extract(array, precision.get(name))
        for name, value in outputs.items()
        for part, array in _tensors(name, value)
    }


def _extract(array: Array, computed_in: str | None) -> Extract:
    dtype = "string" if array.dtype.kind in "OUS" else array.dtype.name
    if not array.size or ("float" not in dtype and "complex" not in dtype):
        return Extract(dtype, array.shape, _digest(array))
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


def rounded(values: Iterable[float], digits: int) -> list[float]:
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
    rtol, atol = max(want.rtol, got.rtol), max(want.atol, got.atol)
    if largest := float(np.abs(old).max(initial=0)):  # Or tiny outputs would match anything.
        atol = min(atol, rtol * largest)
    found = compare(old, new, Tolerance(rtol, atol))
    return None if found.same else f"off by at least {found.max_abs:.3g}"
