"""Whether B gives A's outputs, which it may have renamed and reordered."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from otxgraph.analysis.compare.extracts import extract_difference
from otxgraph.analysis.compare.rows import OutputsRow
from otxgraph.analysis.compare.sides import Side
from otxgraph.analysis.outputs import Comparison, coarsest, compare

_NAMED = 3
_FAR = 1.2  # Two outputs whose cosine is under 0.8.
_INDEX = re.compile(r"(\[\d+\])+(?=(\.keys|\.values)?$)")


def pair_names(a: Collection[str], b: Collection[str]) -> dict[str, str]:
    """B's name for each of A's that has one: the same, or by position among the renamed."""
    gone, new = [name for name in a if name not in b], [name for name in b if name not in a]
    renamed = dict(zip(gone, new, strict=True)) if len(gone) == len(new) else {}
    return {name: renamed.get(name, name) for name in a if name in b or name in renamed}


def judge_outputs(a: Side, b: Side, warnings: list[str]) -> OutputsRow:
    """Hold B's outputs against A's, and against its own unoptimized ones."""
    unknown = None
    if not (a.deterministic and b.deterministic):
        unknown = "they vary from run to run"
    elif a.inputs_digest is None or b.inputs_digest is None:
        unknown = "a capture holds none"
    elif a.inputs_digest != b.inputs_digest:
        unknown = "the sides had different inputs"
    if unknown:
        found, message = {}, f"Outputs were not compared: {unknown}."
    else:
        found, message = _differences(a, b, warnings), "Outputs match."
        if not (a.values and b.values):
            message = "Outputs match in the figures that the baseline keeps."
    faults = [f"Output {name} differs: {detail}." for name, detail in found.items()][:_NAMED]
    if b.failure and not a.failure:
        faults.append(f"B fails at level {b.failure.level}: {b.failure.message}.")
    if b.wrong and not a.wrong:
        faults.append(f"Optimization changes B's output {b.wrong}.")
    if a.deterministic and not b.deterministic:
        faults.append("B's outputs vary from run to run, and A's do not.")
    if faults:
        return OutputsRow("differs", " ".join(faults), found)
    return OutputsRow("unknown" if unknown else "same", message, found)


def compare_paired(
    a: Mapping[str, Any],
    b: Mapping[str, Any],
    a_precision: Mapping[str, str],
    b_precision: Mapping[str, str],
    warnings: list[str],
) -> dict[str, tuple[str, Comparison]]:
    """For each output of A that B has, B's name for it and how it compares.

    A float output of another width is the same output, at the narrower one's tolerance.
    """

    @cache
    def compared(name: str, other: str) -> Comparison:
        want, got = a[name], b[other]
        types = [getattr(value, "dtype", np.dtype(object)).name for value in (want, got)]
        computed_in = coarsest(a_precision.get(name), b_precision.get(other), *types)
        if all("float" in name for name in types):
            got = got.astype(want.dtype) if got.itemsize <= want.itemsize else got
            want = want.astype(got.dtype)
        return compare(want, got, computed_in=computed_in)

    def distance(name: str, other: str) -> float:
        found = compared(name, other)
        if found.same or found.cosine is None:
            return 0.0 if found.same else _FAR + (found.shape != found.baseline_shape)
        return min(2 - found.cosine, _FAR)

    pairs = _paired(a, b, distance, warnings)
    return {name: (other, compared(name, other)) for name, other in pairs.items()}


def _of_extracts(a: Side, b: Side, name: str, other: str) -> str | None:
    # Each element of a sequence has its own extract, and must keep its place in the sequence.
    if len({index[0] for index in map(_INDEX.search, (name, other)) if index}) > 1:
        return "another element of a sequence"
    return extract_difference(a.extracts[name], b.extracts[other])


def _paired(
    a: Collection[str],
    b: Collection[str],
    distance: Callable[[str, str], float],
    warnings: list[str],
) -> dict[str, str]:
    """B's name for A's outputs. Renamed ones are paired by value where position fails.

    Args:
        distance: 0 for equal outputs, and from 1 on for others. Under ``_FAR`` they are alike.
    """
    pairs = pair_names(a, b)
    gone, new = [name for name in a if name not in b], [name for name in b if name not in a]
    if new and any(name not in pairs or distance(name, pairs[name]) for name in gone):
        from scipy.optimize import linear_sum_assignment

        # The nearest values; among equally near ones, the nearest to B's order.
        costs = [[distance(n, o) + 1e-6 * (o != pairs.get(n)) for o in new] for n in gone]
        moved = []
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            name, other = gone[row], new[column]
            if other != pairs.get(name) and distance(name, other) < _FAR:
                moved.append(f"{name} with {other}")
            if len(gone) == len(new) or distance(name, other) < _FAR:
                pairs[name] = other
        if moved:
            warnings.append(f"Renamed outputs were paired by value: {', '.join(moved)}.")
    return pairs


def _differences(a: Side, b: Side, warnings: list[str]) -> dict[str, str]:
    """How each output of A differs in B: as a whole where both are known, or else by extracts."""
    names: Collection[str] = a.values or a.extracts
    details: dict[str, str | None]
    if a.values and b.values:
        found = compare_paired(a.values, b.values, a.precision, b.precision, warnings)
        details = {name: None if c.same else c.detail for name, (_, c) in found.items()}
    else:
        names, difference = a.extracts, cache(partial(_of_extracts, a, b))
        pairs = _paired(names, b.extracts, lambda *n: _FAR * bool(difference(*n)), warnings)
        details = {name: difference(name, other) for name, other in pairs.items()}
    return {name: detail for name in names if (detail := details.get(name, "B does not have it"))}
