"""Which changes to a model pay, from the times of the places that they alter."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from otxgraph.analysis.statistics import Estimate, Floats, estimate
from otxgraph.common.groups import connected, grouped
from otxgraph.fusions.replacements import Replacement
from otxgraph.fusions.rewrites import Match
from otxgraph.fusions.site import Fix

CATALOGUE, REMEDY = "otxgraph", "remedy"
# The least gains: a site's as a share of its own time, and as shares of the latency that of all
# sites of a kind, and of a change that is timed only as a whole.
_OF_SITE, _OF_KIND, _OF_WHOLE = 0.01, 0.002, 0.005


@dataclass(frozen=True)
class Change:
    """The least that the search takes or leaves.

    Attributes:
        edit: A remedy's fixes, one site of the catalogue, or one site of another tool's result.
        name: The same for its repeats.
        by: ``otxgraph``, ``remedy``, or the tool's name.
        nodes: The file's nodes that it replaces. Empty for a remedy, which acts on the whole.
        stage: The catalogue's, for one of its sites.
    """

    edit: tuple[Fix, ...] | Match | Replacement
    name: str = field(compare=False)
    by: str = field(compare=False)
    nodes: frozenset[str] = field(default=frozenset(), compare=False)
    stage: int = 0
    lossy: bool = field(default=False, compare=False)

    @property
    def fixes(self) -> tuple[Fix, ...]:
        """A remedy's own, or else one that only says what is done."""
        if isinstance(self.edit, tuple):
            return self.edit
        if self.lossy:
            return (Fix("lossy", f"Apply '{self.name}'"),)
        if self.by == CATALOGUE:
            return (Fix("rewrite", f"Apply '{self.name}'"),)
        return (Fix("outside", f"Take '{self.name}' from {self.by}"),)

    @property
    def raises_opset(self) -> bool:
        return isinstance(self.edit, Match) and self.edit.opset is not None

    def rivals(self, other: "Change") -> bool:
        """Whether both replace a node at the same stage, so that at most one can be applied."""
        a, b = self.edit, other.edit
        if isinstance(a, tuple) or isinstance(b, tuple) or type(a) is not type(b):
            return False
        return self.stage == other.stage and a != b and not set(a.nodes).isdisjoint(b.nodes)


def without_rivals(changes: Iterable[Change]) -> list[list[Change]]:
    """In sets that can each be applied at once. Earlier changes get into earlier sets."""
    sets: list[list[Change]] = []
    taken: list[set[str]] = []
    for change in changes:
        nodes = () if isinstance(change.edit, tuple) else change.edit.nodes
        free = next((i for i, own in enumerate(taken) if own.isdisjoint(nodes)), len(sets))
        if free == len(sets):
            sets.append([])
            taken.append(set())
        sets[free].append(change)
        taken[free].update(nodes)
    return sets


class TimedPiece(NamedTuple):
    """A pair of pieces that differ.

    Attributes:
        changes: Those that its nodes come from. Empty if that is not known.
        is_shared: It only computes shapes or masks, which any of these changes may need.
        executed: The nodes that ran before.
        likeness: Equal for pieces that do the same work on the same sizes.
        gains: One from each replicate.
    """

    changes: frozenset[Change]
    is_shared: bool
    executed: frozenset[str]
    likeness: Hashable
    before_us: float
    gains: Floats


@dataclass(eq=False)
class TimedSite:
    """Changes that can be timed only together, since they alter the same executed nodes.

    Attributes:
        gains: One from each replicate. Repeats of a site all have their mean.
        benchmark: The same for the sites whose ``gains`` are from the same replicates.
        displaced_us: What the earlier changes had gained that it took the place of.
    """

    changes: tuple[Change, ...]
    executed: frozenset[str]
    before_us: float
    gains: Floats
    gain: Estimate
    benchmark: int
    is_whole: bool = False
    displaced_us: float = 0.0

    @property
    def kind(self) -> tuple[tuple[str, str], ...]:
        return tuple(dict.fromkeys((change.name, change.by) for change in self.changes))

    @property
    def merit_us(self) -> float:
        """Its gain less about one standard error, so that noise does not lead."""
        return self.gain.gain_us - (self.gain.gain_us - self.gain.low_us) / 3

    def pays(self, latency_us: float) -> bool:
        if self.is_whole or self.changes[0].by == REMEDY:
            return self.gain.verdict == "faster" and self.gain.gain_us > _OF_WHOLE * latency_us
        return self.merit_us > 0 and self.gain.gain_us > _OF_SITE * self.before_us

    def overlaps(self, other: "TimedSite") -> bool:
        nodes = {node for change in self.changes for node in change.nodes}
        return not self.executed.isdisjoint(other.executed) or any(
            not nodes.isdisjoint(change.nodes) for change in other.changes
        )


def timed_sites(
    changes: Sequence[Change], pieces: Sequence[TimedPiece], benchmark: int
) -> list[TimedSite]:
    """The sites of one trial. A change that altered nothing that runs is in none."""
    seen = {change for piece in pieces for change in piece.changes}
    links = (piece.changes for piece in pieces if not piece.is_shared)
    groups = connected([change for change in changes if change in seen], links)
    if pieces and not groups:
        groups = [list(changes)]
    number_of = {change: number for number, group in enumerate(groups) for change in group}
    own: list[list[TimedPiece]] = [[] for _ in groups]
    gains = np.zeros((len(groups), len(pieces[0].gains) if pieces else 0))
    # A higher opset changes what ORT fuses anywhere in the model.
    anywhere = {number for change, number in number_of.items() if change.raises_opset}
    for piece in pieces:
        known = {number_of[change] for change in piece.changes}
        numbers = list(known or anywhere or range(len(groups)))
        gains[numbers] += piece.gains / len(numbers)
        if len(known) == 1:
            own[numbers[0]].append(piece)

    def likeness(number: int) -> Hashable:
        work = sorted(repr(piece.likeness) for piece in own[number] if not piece.is_shared)
        return tuple(change.name for change in groups[number]), tuple(work)

    sites = []
    for repeats in grouped(range(len(groups)), likeness).values():
        mean = gains[repeats].mean(axis=0)
        for number in repeats:
            executed = frozenset(name for piece in own[number] for name in piece.executed)
            before_us = sum(piece.before_us for piece in own[number])
            figures = before_us, mean, estimate(mean), benchmark
            sites.append(TimedSite(tuple(groups[number]), executed, *figures))
    return sites


def paying(sites: Iterable[TimedSite], latency_us: float) -> list[TimedSite]:
    """Those that gain enough to be worth a change."""
    kinds = grouped((site for site in sites if site.pays(latency_us)), lambda site: site.kind)
    enough = (own for own in kinds.values() if _sum_us(own) > _OF_KIND * latency_us)
    return [site for own in enough for site in own]


def _sum_us(sites: Iterable[TimedSite]) -> float:
    return sum(site.gain.gain_us for site in sites)


def best_compatible(sites: Sequence[TimedSite]) -> list[TimedSite]:
    """Those that gain most together without overlapping, as far as a greedy choice finds them."""
    clashes = [(a, b) for i, a in enumerate(sites) for b in sites[:i] if a.overlaps(b)]
    rivals: dict[TimedSite, set[TimedSite]] = {site: set() for site in sites}
    for a, b in clashes:
        rivals[a].add(b)
        rivals[b].add(a)

    def greedy(order: Iterable[TimedSite]) -> list[TimedSite]:
        chosen: list[TimedSite] = []
        for site in order:
            chosen += [site] if rivals[site].isdisjoint(chosen) else []
        return chosen

    found = []
    for group in connected(sites, clashes):
        # One large site may gain more than any of its rivals, and less than they do together.
        largest = sorted(group, key=lambda site: -site.merit_us)
        least_rivalled = sorted(group, key=lambda site: -site.merit_us / (len(rivals[site]) or 1))
        choices = greedy(largest), greedy(least_rivalled)
        found += max(choices, key=lambda chosen: sum(site.merit_us for site in chosen))
    return found


def total_gain(sites: Sequence[TimedSite]) -> Estimate:
    """What some sites gain together. The errors of different benchmarks are independent."""
    gain_us, variance = sum(site.displaced_us for site in sites), 0.0
    for own in grouped(sites, lambda site: site.benchmark).values():
        found = own[0].gain if len(own) == 1 else estimate(np.sum([s.gains for s in own], axis=0))
        gain_us += found.gain_us
        variance += ((found.high_us - found.low_us) / 2) ** 2
    return Estimate(gain_us, gain_us - math.sqrt(variance), gain_us + math.sqrt(variance))
