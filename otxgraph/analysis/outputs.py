"""Whether a level gives the baseline's outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from otxgraph.capture import OutputDifference

# Relative and absolute tolerance, by the bytes of a floating-point element.
_TOLERANCES = {1: (0.25, 1e-2), 2: (1e-2, 1e-2)}
_DEFAULT_TOLERANCE = (1e-3, 1e-4)


def compare_outputs(
    level: str, baseline: Mapping[str, Any], outputs: Mapping[str, Any]
) -> list[OutputDifference]:
    """Compare tensors, sequences and maps. Floats have a tolerance; all else must be equal."""
    return [
        OutputDifference(level, name, *_compare(baseline[name], outputs[name])) for name in baseline
    ]


def _compare(want: Any, got: Any) -> tuple[bool, float | None, str]:
    if isinstance(want, dict) and isinstance(got, dict):
        if want.keys() != got.keys():
            return False, None, "other keys"
        return _compare(np.array(list(want.values())), np.array([got[key] for key in want]))
    if isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            return False, None, f"{len(got)} elements instead of {len(want)}"
        parts = [_compare(a, b) for a, b in zip(want, got, strict=True)]
        errors = [error for _, error, _ in parts if error is not None]
        detail = next((detail for same, _, detail in parts if not same), "")
        return all(same for same, _, _ in parts), max(errors, default=None), detail
    want, got = np.asarray(want), np.asarray(got)
    if want.shape != got.shape:
        return False, None, f"shape {list(got.shape)} instead of {list(want.shape)}"
    if want.dtype != got.dtype:
        return False, None, f"{got.dtype} instead of {want.dtype}"
    if want.dtype.kind in "OUS":
        same = bool(np.array_equal(want, got))
        return same, None, "" if same else "other text"
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    a, b = want.astype(wide), got.astype(wide)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return False, None, "NaN or infinity in other places"
    error = float(np.abs(a[finite] - b[finite]).max(initial=0))
    if "float" in want.dtype.name or want.dtype.kind == "c":
        rtol, atol = _TOLERANCES.get(want.dtype.itemsize, _DEFAULT_TOLERANCE)
        same = bool(np.allclose(b[finite], a[finite], rtol, atol))
    else:
        same = bool(np.array_equal(want, got))
    if not same:
        return False, error, f"off by up to {error:.3g}"
    return True, error, "" if finite.all() else "NaN or infinity at both levels"
