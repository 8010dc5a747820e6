"""The difference between two engines, by group of aligned layers and by kind."""

from collections.abc import Iterable

import numpy as np

from otxgraph.analysis.attribution.gains import Site, attribute, largest_first, total_gain
from otxgraph.analysis.attribution.uncertainty import Sampling
from otxgraph.trt.analysis.align import Group
from otxgraph.trt.analysis.origins import Origin
from otxgraph.trt.analysis.summary import kind_of
from otxgraph.trt.rows import AlignedShares, Change, GainRow, GroupRow


def change(a_us: float, b_us: float) -> Change:
    return Change(a_us, b_us, a_us - b_us)


def known_change(a_us: float | None, b_us: float | None) -> Change | None:
    return None if a_us is None or b_us is None else change(a_us, b_us)


def group_row(group: Group) -> GroupRow:
    """A group is named after its slowest working layer, in A if it has any there."""
    a, b = group.sides
    main = max(a or b, key=lambda origin: (origin.role == "compute", origin.layer.time_us or 0))
    name, kind, evidence = main.main_member or main.node.name, kind_of(a or b), group.evidence
    gain_us = _total_us(a) - _total_us(b)
    return GroupRow(name, kind, bool(evidence), evidence, *_side(a), *_side(b), gain_us=gain_us)


def _side(origins: list[Origin]) -> tuple[list[str], list[str], str | None, float, float]:
    """One engine's layers, nodes, precision, time and overhead in a group."""
    working = [origin.layer for origin in origins if origin.role == "compute"]
    return (
        [origin.node.name for origin in origins],
        list(dict.fromkeys(name for origin in origins for name in origin.members)),
        "+".join(dict.fromkeys(layer.precision for layer in working if layer.precision)) or None,
        _total_us(origins),
        _total_us(origin for origin in origins if origin.role != "compute"),
    )


def _total_us(origins: Iterable[Origin]) -> float:
    return sum(origin.layer.time_us or 0.0 for origin in origins)


def aligned_shares(groups: list[GroupRow]) -> AlignedShares:
    alone = [group for group in groups if not group.aligned]
    return AlignedShares(
        1 - sum(group.a_us for group in alone) / sum(group.a_us for group in groups),
        1 - sum(group.b_us for group in alone) / sum(group.b_us for group in groups),
    )


def gain_rows(groups: list[GroupRow]) -> list[GainRow]:
    """Disjoint rows that add up to the whole difference, the largest first."""
    sites: list[tuple[str, float, float]] = []
    for group in groups:
        overhead = group.a_overhead_us, group.b_overhead_us
        work = group.a_us - overhead[0], group.b_us - overhead[1]
        only = "" if group.aligned else f", only in {'A' if group.a_layers else 'B'}"
        if any(work):
            sites.append((group.kind + only, *work))
        if any(overhead):
            sites.append(("reformats and Q/DQ", *overhead))
    # Each engine has one sample, the profile's means, and each site is one column.
    a, b = np.array([[site[1] for site in sites]]), np.array([[site[2] for site in sites]])
    found = attribute(
        a,
        b,
        [Site(kind, [column], [column]) for column, (kind, _, _) in enumerate(sites)],
        total_gain(Sampling.RUNS, a.sum(axis=1), b.sum(axis=1)),
        row_of=lambda kind: kind,
    )
    return [
        GainRow(row.before_us, row.after_us, row.gain_us, row.changes[0], len(row.sites))
        for row in largest_first(found.measured)
    ]
