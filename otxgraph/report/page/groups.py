"""The rows of the page's tables, into which the repeats of each layer are folded."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from otxgraph.analysis.attribution.rows import GainRow
from otxgraph.capture.misses import Miss
from otxgraph.model.places import shared_name, without_indexes
from otxgraph.report.page import sites
from otxgraph.report.page.sites import Site, complete_sum
from otxgraph.report.page.view import View
from otxgraph.report.text import tally

LISTED_SITES = 250

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Group(Generic[_Row]):
    """Repeats of one pattern. ``row`` has their figures together, and their number as ``sites``."""

    anchor: str
    row: _Row
    sites: list[Site]

    @property
    def typical(self) -> Site:
        """The one with the median gain, or the first where sites have no gains."""
        gains = {s: s.row.gain_us for s in self.sites if s.row and s.row.gain_us is not None}
        ranked = sorted(gains, key=gains.__getitem__)
        return ranked[(len(ranked) - 1) // 2] if ranked else self.sites[0]


class ClusterSum(NamedTuple):
    """Clusters that fared alike: the ops that were made, those left, and how many were removed."""

    op: str
    scope: str
    sites: int
    fused: str
    left: str
    removed: int
    before_us: float | None
    after_us: float | None
    unfused_us: float | None


def fusion_groups(view: View) -> list[Group[GainRow]]:
    """One for each row of ``gains``."""
    groups = [Group(f"fusion-{n}", row, []) for n, row in enumerate(view.result.gains)]
    for index, rewrite in enumerate(view.result.rewrites):
        if len(found := groups[rewrite.gain_row].sites) < LISTED_SITES:
            found.append(sites.rewrite_site(view, index, rewrite))
    return groups


def miss_groups(view: View) -> list[Group[Miss]]:
    """One for each row of ``missed``."""
    groups = []
    for number, miss in enumerate(view.result.missed):
        places = range(min(len(sites.places_of(miss)), LISTED_SITES))
        found = [sites.miss_site(view, number, place) for place in places]
        groups.append(Group(f"missed-{number}", miss, found))
    return groups


def cluster_groups(view: View) -> list[Group[ClusterSum]]:
    """Clusters in the same place of each layer that met the same fate. Most left to fuse first."""
    clusters, removed = view.result.clusters, []
    alike: dict[tuple[str, tuple[str, ...], str, str], list[int]] = {}
    for index, row in enumerate(clusters):
        lives = {name: view.life(view.first, name) for name in row.nodes}
        fates = [view.lives.fates(life) for life in lives.values()]
        made = {end for ends in fates for end in ends if end.made_by is not None}
        del lives[row.anchor]
        left = _ops(life.op for life in lives.values() if life.taken_by is None)
        place = without_indexes(row.scope)
        alike.setdefault((row.op, place, _ops(end.op for end in made), left), []).append(index)
        removed.append(fates.count([]))
    groups = []
    for number, ((op, _, fused, left), indexes) in enumerate(alike.items()):
        rows = [clusters[index] for index in indexes]
        summed = ClusterSum(
            op,
            shared_name([row.scope for row in rows]),
            len(rows),
            fused,
            left,
            sum(removed[index] for index in indexes),
            complete_sum([row.before_us for row in rows]),
            complete_sum([row.after_us for row in rows]),
            complete_sum([row.unfused_us for row in rows]),
        )
        found = [sites.cluster_site(view, index) for index in indexes[:LISTED_SITES]]
        groups.append(Group(f"clusters-like-{number}", summed, found))
    return sorted(groups, key=lambda g: (-(g.row.unfused_us or 0), -(g.row.after_us or 0)))


def _ops(ops: Iterable[str]) -> str:
    found = sorted(ops)
    return tally(found, 5) if found else ""
