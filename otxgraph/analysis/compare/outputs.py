"""Whether B gives A's outputs, which it may have renamed and reordered."""

import re
from collections.abc import Callable, Collection
from functools import cache, partial

from otxgraph.analysis.compare.extracts import extract_difference
from otxgraph.analysis.compare.rows import OutputsRow
from otxgraph.analysis.compare.sides import Side
from otxgraph.analysis.outputs import coarsest, compare

_NAMED = 3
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
    elif a.values and b.values:
        found = _differences(a.values, b.values, partial(_of_values, a, b), warnings)
        message = "Outputs match."
    else:
        found = _differences(a.extracts, b.extracts, partial(_of_extracts, a, b), warnings)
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


def _of_values(a: Side, b: Side, name: str, other: str) -> str | None:
    computed_in = coarsest(a.precision.get(name), b.precision.get(other))
    found = compare(a.values[name], b.values[other], computed_in=computed_in)
    return None if found.same else found.detail


def _of_extracts(a: Side, b: Side, name: str, other: str) -> str | None:
    # Each element of a sequence has its own extract, and must keep its place in the sequence.
    if len({index[0] for index in map(_INDEX.search, (name, other)) if index}) > 1:
        return "another element of a sequence"
    return extract_difference(a.extracts[name], b.extracts[other])


def _differences(
    a: Collection[str],
    b: Collection[str],
    difference: Callable[[str, str], str | None],
    warnings: list[str],
) -> dict[str, str]:
    """How each output of A differs in B. Renamed ones are paired by value where position fails."""
    difference, pairs = cache(difference), pair_names(a, b)
    gone, new = [name for name in a if name not in b], [name for name in b if name not in a]
    if new and any(name not in pairs or difference(name, pairs[name]) for name in gone):
        from scipy.optimize import linear_sum_assignment

        # As many equal pairs as there can be; among such pairings, the nearest to B's order.
        costs = [
            [(len(a) + 1 if difference(n, o) else 0) + (o != pairs.get(n)) for o in new]
            for n in gone
        ]
        moved = []
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            name, other = gone[row], new[column]
            if other != pairs.get(name) and not difference(name, other):
                moved.append(f"{name} with {other}")
            if len(gone) == len(new) or not difference(name, other):
                pairs[name] = other
        if moved:
            warnings.append(f"Renamed outputs were paired by value: {', '.join(moved)}.")
    found = {n: difference(n, pairs[n]) if n in pairs else "B does not have it" for n in a}
    return {name: detail for name, detail in found.items() if detail}
