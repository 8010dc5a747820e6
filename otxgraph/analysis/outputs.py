"""The one comparison of a value with the baseline's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from otxgraph.capture.records import OutputDifference
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.rows import Row
from otxgraph.common.units import count
from otxgraph.model.graph import Graph

Array = NDArray[Any]

# Relative and absolute. Fusions keep their constants as float32, which limits float64.
_DEFAULTS = {
    "float64": (1e-5, 1e-6),
    "complex128": (1e-5, 1e-6),
    "float32": (1e-3, 1e-4),
    "complex64": (1e-3, 1e-4),
    "float16": (1e-2, 1e-2),
    "bfloat16": (5e-2, 5e-2),
}
_NARROWER_FLOATS = (0.25, 1e-2)
# Below its smallest normal number a type has a fixed step, or is flushed to zero.
_LEAST_ATOL = {"float16": 2.0**-22, "bfloat16": 2.0**-126, "float32": 2.0**-126}
_MASKED = -1e4  # Masks fill with this or less.
# Scores closer than this share of the tolerance may change places. The tolerance of a 16-bit type
# is only some ten of its steps.
_TIE, _COARSE_TIE = 0.025, 0.25
_MOST_SCORE_AXES = 3  # In a tensor of higher rank, the last axis is seldom one of classes.
_COARSEST_FIRST = ("bfloat16", "float16", "float32")
_CHUNK = 2**20  # Elements widened at a time, so that comparing needs little memory.
_SAMPLE = 2**12


@dataclass(frozen=True)
class Tolerance:
    """An element matches if it is off by at most ``atol + rtol * |baseline|``.

    What is None suits the dtype. Integers, booleans and strings must be equal, unless ``integers``
    allows the first to be off by that much. With ``top_class``, and unless ``rtol`` or ``atol`` is
    given, the largest score along the last axis must also stay the largest.

    ``lenient`` is for errors known to be rounding, and also holds only for the defaults. Small
    values get the ``atol`` of values near 1, and it is enough that the whole tensor's error is
    within ``rtol`` of its norm.

    The default ``atol`` follows the size of the values, but not below ``least_atol``.
    """

    rtol: float | None = None
    atol: float | None = None
    integers: int = 0
    top_class: bool = True
    lenient: bool = False
    least_atol: float = 0.0

    def __post_init__(self) -> None:
        flags = {"--rtol": self.rtol, "--atol": self.atol, "--int-atol": self.integers}
        for flag, value in flags.items():
            if value is not None and not 0 <= value < math.inf:
                raise OtxgraphError(f"{flag} {value}: must be a number, 0 or more.")

    def limits(self, want: Array, computed_in: str | None = None) -> tuple[float, float]:
        """``rtol`` and ``atol`` for a tensor, given the coarsest float that it came through."""
        if not _is_float(want):
            return 0, self.integers if want.dtype.kind != "b" else 0
        rtol, atol = max(
            _DEFAULTS.get(name, _NARROWER_FLOATS) for name in (want.dtype.name, computed_in) if name
        )
        if self.atol is None:
            least = _LEAST_ATOL.get(coarsest(want.dtype.name, computed_in) or "", 0)
            scales_down = not self.lenient and want.itemsize > 1
            atol = max(atol * _scale(want), least if scales_down else atol, self.least_atol)
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol

    @property
    def has_defaults(self) -> bool:
        return self.rtol is None and self.atol is None


def _scale(want: Array) -> float:
    """The size of a tensor's values, whose rounding an element near zero carries too.

    It is below 1 only if all of them are, and above 1 only if most are. All zeros have the scale 1.
    """
    # The lower quartile of distinct magnitudes is blind to the huge values that masks leave.
    sample = np.unique(np.abs(_widen(want.reshape(-1)[:: want.size // _SAMPLE + 1])))
    finite = sample[np.isfinite(sample)]
    if finite.size and (quartile := float(finite[(finite.size - 1) // 4])) > 1:
        return quartile
    largest = 0.0
    for chunk in map(_widen, _chunks(want)):
        counted = np.isfinite(chunk) & (chunk.real > _MASKED)
        largest = max(largest, float(np.abs(chunk).max(initial=0, where=counted)))
        if largest >= 1:
            return 1.0
    return largest or 1.0


DEFAULT = Tolerance()
# Near 0, the Sigmoids of two builds agree only to two of float32's steps near 1.
OTHER_BUILD = Tolerance(least_atol=2.0**-22)


class Mismatch(Enum):
    """In what way a value differs from the baseline's, the gravest first."""

    STRUCTURE = auto()  # Its type, shape, length or keys.
    TEXT = auto()
    NOT_FINITE = auto()  # It has NaN or infinity in other places.
    MAGNITUDE = auto()  # Only in that finite numbers are out of tolerance, by up to ``max_abs``.
    TOP_CLASS = auto()  # Every element is within tolerance, but another score is the largest.


class ComparisonRow(Row, frozen=True):
    """One value against the baseline's. Figures are None where they have no meaning.

    Attributes:
        same: Whether it is within tolerance.
        identical: Whether it is exactly equal.
        detail: What differs, in a few words.
        max_abs: The largest error among elements that are finite on both sides.
        max_rel: The largest error relative to the baseline's element, where that is not zero.
        largest: The largest finite magnitude in the baseline.
        mismatched: Elements out of tolerance.
        nan: The number of NaNs, with ``baseline_nan`` for the other side; likewise ``inf``.
        top1: The share of rows along the last axis whose largest element is the same one.
        top_changed: The rows with another top class, and no near tie in the baseline to excuse it.
    """

    same: bool
    identical: bool = False
    detail: str = ""
    dtype: str | None = None
    baseline_dtype: str | None = None
    shape: list[int] | None = None
    baseline_shape: list[int] | None = None
    elements: int = 0
    mismatched: int | None = None
    max_abs: float | None = None
    max_rel: float | None = None
    largest: float | None = None
    cosine: float | None = None
    top1: float | None = None
    nan: int = 0
    baseline_nan: int = 0
    inf: int = 0
    baseline_inf: int = 0
    rtol: float | None = None
    atol: float | None = None
    top_changed: int = 0


class Comparison(ComparisonRow, frozen=True):
    """The same with the ``kind`` of mismatch, which JSON does not have. It is None if ``same``."""

    kind: Mismatch | None = None

    def row(self) -> ComparisonRow:
        return ComparisonRow(*astuple(self)[:-1])


def compare_all(
    baseline: Mapping[str, Any],
    outputs: Mapping[str, Any],
    graph: Graph | None = None,
    tolerance: Tolerance = DEFAULT,
) -> dict[str, Comparison]:
    """Compare every output. ``graph`` tells how precisely each was computed."""
    precision = precisions(graph) if graph else {}
    return {
        name: compare(want, outputs[name], tolerance, precision.get(name))
        for name, want in baseline.items()
    }


def compare_outputs(
    level: str,
    baseline: Mapping[str, Any],
    outputs: Mapping[str, Any],
    graph: Graph | None = None,
    tolerance: Tolerance = DEFAULT,
) -> list[OutputDifference]:
    """:func:`compare_all`, as the records that a capture holds."""
    return [
        OutputDifference(level, name, found.same, found.max_abs, found.detail)
        for name, found in compare_all(baseline, outputs, graph, tolerance).items()
    ]


def precisions(graph: Graph) -> dict[str, str]:
    """The coarsest float type in which anything on the way to each tensor was computed.

    A float16 model with float32 outputs is only as precise as float16.
    """
    found: dict[str, str] = {}
    for node in graph.sorted_nodes:
        dtypes = {found.get(name) for name in node.reads}
        if node.op not in ("Cast", "CastLike", "Constant"):
            dtypes |= {graph.tensors[name].dtype for name in node.writes}
        if precision := coarsest(*dtypes):
            found.update(dict.fromkeys(node.writes, precision))
    return found


def coarsest(*dtypes: str | None) -> str | None:
    """The least precise of bfloat16, float16 and float32 that is among these, if any is."""
    return next((dtype for dtype in _COARSEST_FIRST if dtype in dtypes), None)


def compare(
    want: Any, got: Any, tolerance: Tolerance = DEFAULT, computed_in: str | None = None
) -> Comparison:
    """Compare two tensors, sequences, maps or absent optionals."""
    if _noun(want) != _noun(got):
        detail = f"{_noun(got)} instead of {_noun(want)}"
        return Comparison(False, detail=detail, kind=Mismatch.STRUCTURE)
    if want is None:
        return Comparison(True, True)
    if isinstance(want, dict):
        if want.keys() != got.keys():
            found = Comparison(False, detail="other keys", kind=Mismatch.STRUCTURE)
        else:
            found = compare(_map_values(want, want), _map_values(got, want), tolerance, computed_in)
        return replace(found, dtype="map", baseline_dtype="map")
    if isinstance(want, list):
        parts = [compare(a, b, tolerance, computed_in) for a, b in zip(want, got, strict=False)]
        return _join(parts, len(want), len(got))
    return _compare_tensors(np.asarray(want), np.asarray(got), tolerance, computed_in)


def sqnr_db(reference: Array, got: Array) -> float | None:
    """A tensor's signal-to-quantization-noise ratio: the reference's power over the error's, in dB.

    The two may have different types. Elements with the same NaN or infinity on both sides are left
    out. It is ``inf`` if there is no error, and ``-inf`` if NaN or infinity is in other places or
    only the reference is all zeros. It is None for other shapes, and for text.
    """
    if reference.shape != got.shape or "string" in (_dtype(reference), _dtype(got)):
        return None
    signal = noise = 0.0
    with np.errstate(all="ignore"):
        for a, b in zip(map(_widen, _chunks(reference)), map(_widen, _chunks(got)), strict=True):
            finite = np.isfinite(a) & np.isfinite(b)
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return -math.inf
            signal += float(np.sum(np.abs(a) ** 2, where=finite))
            noise += float(np.sum(np.abs(a - b) ** 2, where=finite))
        return float(10 * (np.log10(signal) - np.log10(noise))) if noise else math.inf


def _noun(value: Any) -> str:
    nouns = {dict: "a map", list: "a sequence", type(None): "no value"}
    return nouns.get(type(value), "a tensor")


def _map_values(values: Mapping[Any, Any], order: Mapping[Any, Any]) -> Array:
    """ORT hands a map's float32 values over as Python floats."""
    array = np.array([values[key] for key in order])
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _join(parts: Sequence[Comparison], wanted: int, length: int) -> Comparison:
    """A sequence is as bad as its worst element."""
    whole = Comparison(False, False, "", "sequence", "sequence", [length], [wanted])
    if wanted != length:
        detail = f"{length} elements instead of {wanted}"
        return replace(whole, detail=detail, kind=Mismatch.STRUCTURE)

    def known(name: str) -> list[Any]:
        return [value for part in parts if (value := getattr(part, name)) is not None]

    counts = ("elements", "mismatched", "nan", "baseline_nan", "inf", "baseline_inf", "top_changed")
    peaks = ("max_abs", "max_rel", "largest", "rtol", "atol")
    wrong = (f"element {i}: {part.detail}" for i, part in enumerate(parts) if not part.same)
    return replace(
        whole,
        same=all(part.same for part in parts),
        identical=all(part.identical for part in parts),
        detail=next(wrong, ""),
        kind=next((kind for kind in Mismatch if kind in known("kind")), None),
        cosine=min(known("cosine"), default=None),
        top1=float(np.mean(known("top1"))) if known("top1") else None,
        **{name: sum(known(name)) for name in counts},
        **{name: max(known(name), default=None) for name in peaks},
    )


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))


def _widen(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _dtype(array: Array) -> str:
    return "string" if array.dtype.kind in "OUS" else array.dtype.name


def _compare_tensors(
    want: Array, got: Array, tolerance: Tolerance, computed_in: str | None
) -> Comparison:
    shapes = list(got.shape), list(want.shape)
    head = Comparison(
        False, False, "", _dtype(got), _dtype(want), *shapes, want.size, kind=Mismatch.STRUCTURE
    )
    if want.shape != got.shape:
        return replace(head, detail=f"shape {head.shape} instead of {head.baseline_shape}")
    if head.dtype != head.baseline_dtype:
        return replace(head, detail=f"{head.dtype} instead of {head.baseline_dtype}")
    if head.dtype == "string":
        if wrong := int(np.count_nonzero(want != got)):
            detail = f"other text in {wrong} of {want.size} elements"
            return replace(head, mismatched=wrong, detail=detail, kind=Mismatch.TEXT)
        return replace(head, same=True, identical=True, mismatched=0, kind=None)
    rtol, atol = tolerance.limits(want, computed_in)
    with np.errstate(all="ignore"):
        found = _measure(head, want, got, rtol, atol)
        by_norm = tolerance.lenient and tolerance.has_defaults and found.kind is Mismatch.MAGNITUDE
        if by_norm and rtol and (sqnr_db(want, got) or 0) >= -20 * math.log10(rtol):
            found = replace(found, same=True, kind=None, detail="")
        return _with_top_classes(found, want, got, tolerance.top_class and tolerance.has_defaults)


def _measure(head: Comparison, want: Array, got: Array, rtol: float, atol: float) -> Comparison:
    counts = np.zeros(6, np.int64)
    peaks, products = np.zeros(3), np.zeros(3)
    for old, new in zip(_chunks(want), _chunks(got), strict=True):
        a, b = _widen(old), _widen(new)
        finite = np.isfinite(a) & np.isfinite(b)
        if not finite.all():
            unlike = ~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))
            masks = unlike, np.isnan(b), np.isnan(a), np.isinf(b), np.isinf(a)
            counts[1:] += [np.count_nonzero(mask) for mask in masks]
            a, b = a[finite], b[finite]
        size, error = np.abs(a), np.abs(a - b)
        if want.dtype.kind in "iu":  # float64 cannot tell large neighbours apart.
            high, low = np.maximum(old, new), np.minimum(old, new)
            error = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
        counts[0] += np.count_nonzero(error > atol + rtol * size)
        relative = np.divide(error, size, out=np.zeros_like(error), where=size > 0)
        peaks = np.maximum(peaks, [each.max(initial=0) for each in (error, relative, size)])
        # Not np.dot, which would start BLAS threads beside ORT's.
        products += [np.sum(x * y.conj()).real for x, y in ((a, b), (a, a), (b, b))]
    beyond, misplaced, nan, baseline_nan, inf, baseline_inf = map(int, counts)
    max_abs, max_rel, largest = map(float, np.nan_to_num(peaks))
    cosine = float(products[0] / np.sqrt(products[1]) / np.sqrt(products[2]))
    kind, detail = None, ""
    if misplaced:
        kind = Mismatch.NOT_FINITE
        detail = f"NaN or infinity in other places ({misplaced} of {want.size} elements)"
    elif beyond:
        kind, detail = Mismatch.MAGNITUDE, f"off by up to {max_abs:.3g}"
    elif nan or inf:
        detail = "NaN or infinity at both levels"
    return replace(
        head,
        kind=kind,
        detail=detail,
        same=not beyond + misplaced,
        identical=not misplaced and not max_abs,
        mismatched=beyond + misplaced,
        max_abs=None if misplaced == want.size > 0 else max_abs,
        max_rel=None if misplaced == want.size > 0 or max_abs > max_rel == 0 else max_rel,
        largest=largest,
        cosine=float(np.clip(cosine, -1, 1)) if np.isfinite([cosine, *products]).all() else None,
        nan=nan,
        baseline_nan=baseline_nan,
        inf=inf,
        baseline_inf=baseline_inf,
        rtol=rtol,
        atol=atol,
    )


def _with_top_classes(found: Comparison, want: Array, got: Array, counted: bool) -> Comparison:
    """Add which rows keep their largest element, and fail those that lose it if ``counted``."""
    if "float" not in want.dtype.name or not want.size or want.shape[-1:] < (2,):
        return found
    if want.dtype.kind != "f":
        want, got = want.astype(np.float32), got.astype(np.float32)
    old, new = want.argmax(-1, keepdims=True), got.argmax(-1, keepdims=True)
    found = replace(found, top1=float(np.mean(old == new)))
    if not counted or want.ndim > _MOST_SCORE_AXES:
        return found
    best, rival = (_widen(np.take_along_axis(want, index, -1)) for index in (old, new))
    rtol, atol = found.rtol or 0, found.atol or 0
    tie = (_COARSE_TIE if rtol > _DEFAULTS["float32"][0] else _TIE) * (atol + rtol * np.abs(best))
    changed = int(np.count_nonzero(best - rival > tie))
    found = replace(found, top_changed=changed)
    if not (changed and found.same):
        return found
    detail = f"led by another class in {changed:,} of {count(old.size, 'row')}"
    return replace(found, same=False, kind=Mismatch.TOP_CLASS, detail=detail)
