"""The fusions that one side has and the other lacks.

A fusion is lost only if the other side still does its work, in pieces. So it is no loss when a
layer is removed, when the exporter writes the fused op itself, or when ORT renames an optimizer or
moves it to another level. Names are evidence where they hold, and counts of ops where they do not.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from otxgraph.analysis.compare.sides import BLOCKED, Side, Unit
from otxgraph.analysis.diff.topology import match_files
from otxgraph.capture.misses import NO_OPTIMIZER, Blocker, Miss
from otxgraph.common.groups import grouped
from otxgraph.model.graph import Graph

_LEVEL_SUFFIX = re.compile(r"L\d$")


@dataclass(frozen=True)
class Change:
    """One fused place, and what the side that lacks it runs instead.

    Attributes:
        nodes: The place on that side, as far as it is known.
        miss: What that side's search for missed fusions found there.
        certain: False where only counts show it, so that the place may be another like it.
        beside: Nodes on the site's own side that share work with the pieces.
    """

    site: Unit
    pieces: list[Unit]
    nodes: list[str]
    miss: Miss | None
    certain: bool
    beside: tuple[Unit, ...] = ()


def same_nodes(a: Graph | None, b: Graph | None) -> dict[str, str] | None:
    """B's name for nodes of A, or None if there is nothing to go by but the names themselves."""
    if a is None or b is None or a.nodes == b.nodes:
        return None
    matching = match_files(a, b)
    found = {old: new for new, old in ((matching.paired or {}) | matching.kept).items()}
    taken = set(found.values())
    return {name: name for name in a.by_name if name in b.by_name and name not in taken} | found


class _Search:
    """One side's fusions, looked for on the other side."""

    def __init__(self, own: Side, other: Side, names: dict[str, str] | None) -> None:
        self.own, self._other, self._names = own, other, names
        self._holder = {name: unit for unit in other.units for name in unit.nodes}
        self._op = {n: op for u in other.units for n, op in zip(u.nodes, u.ops, strict=False)}
        self._places = [
            (miss, place)
            for miss in other.missed
            if miss.optimizer != NO_OPTIMIZER
            for place in miss.places or [miss.nodes]
        ]
        self._surplus = _loose(other) - _loose(own)
        self._deficit = Counter(u.op for u in own.units) - Counter(u.op for u in other.units)
        self._new_misses = _miss_counts(other) - _miss_counts(own)
        self.open = dict.fromkeys(unit for unit in own.units if unit.fused)

    def there(self, site: Unit) -> list[str]:
        """The site's nodes by the other side's names; none unless most of them are found."""
        names = (n if self._names is None else self._names.get(n, "") for n in site.nodes)
        found = [name for name, op in zip(names, site.ops, strict=True) if self._op.get(name) == op]
        return found if 2 * len(found) >= len(site.nodes) else []

    def holders(self, nodes: list[str]) -> list[Unit]:
        return list(dict.fromkeys(self._holder[name] for name in nodes if name in self._holder))

    def is_split(self, site: Unit) -> bool:
        nodes = self.there(site)
        holders = self.holders(nodes)
        if site.blocked and holders and not any(unit.blocked for unit in holders):
            return True
        return bool(nodes) and not any(set(nodes) <= set(unit.nodes) for unit in holders)

    def is_whole(self, site: Unit) -> bool:
        """Whether one node there does all of its work, and perhaps more."""
        return len(self.there(site)) == len(site.nodes) and not self.is_split(site)

    def miss_at(self, site: Unit) -> tuple[Miss, list[str]] | None:
        """A miss there by one of the site's optimizers, or else a new one within the site."""
        nodes = set(self.there(site))
        ranked = [
            (made_by(site, miss), len(nodes.intersection(place)), miss, place)
            for miss, place in self._places
            if nodes.intersection(place)
            and (made_by(site, miss) or (_miss_key(miss) in self._new_misses and nodes >= {*place}))
        ]
        best = max(ranked, key=lambda found: found[:2], default=None)
        return best[2:] if best else None

    def changes(self, unpaired: Iterable[Unit]) -> list[Change]:
        """For the sites that found no partner, given the other side's that found none."""
        elsewhere = {op for unit in unpaired for op in unit.ops}
        split = [site for site in self.open if self.is_split(site)]
        found = [self._by_name(site) for site in split]
        taken = {id(piece) for change in found for piece in change.pieces}
        for site in self.open:
            if site not in split and (change := self._by_count(site, taken, elsewhere)):
                found.append(change)
                taken.update(map(id, change.pieces))
        return found

    def _by_name(self, site: Unit) -> Change:
        miss, place = self.miss_at(site) or (None, [])
        nodes = list(dict.fromkeys([*place, *self.there(site)]))
        return self._spend(Change(site, self.holders(nodes), nodes, miss, True))

    def _by_count(self, site: Unit, taken: set[int], elsewhere: set[str]) -> Change | None:
        unblocked = [f"Fused{site.op.removeprefix(BLOCKED)}"] if site.blocked else []
        wanted = [op for op in (*site.ops, *unblocked) if self._surplus[op]]
        # The file itself may hold the fused op, and then the other side runs no fewer of them.
        if site.kind == site.op and not self._deficit[site.op]:
            return None
        miss, place = next(
            (
                (miss, place)
                for miss, place in self._places
                if self._new_misses[_miss_key(miss)]
                and made_by(site, miss)
                and taken.isdisjoint(map(id, self.holders(place)))
            ),
            (None, []),
        )
        # A spare Add or two does not show that the site's work is still being done.
        ops = set(site.ops)
        if miss is None and 2 * len(ops & {*wanted, *elsewhere}) <= len(ops):
            return None
        pieces = self.holders(place)
        # What the miss does not cover is some of the surplus, though which is not known.
        covered = Counter(op for piece in pieces for op in piece.ops or [piece.op])
        spare = self._surplus - Counter(piece.op for piece in pieces)
        for op, count in ((Counter(wanted) - covered) & spare).items():
            free = (u for u in self._other.units if u.op == op and id(u) not in taken)
            pieces += [u for u in free if _is_loose(u) and u not in pieces][:count]
        return self._spend(Change(site, pieces, list(place), miss, False)) if pieces else None

    def _spend(self, change: Change) -> Change:
        """No surplus node is evidence twice."""
        self._surplus -= Counter(piece.op for piece in change.pieces if _is_loose(piece))
        self._deficit -= Counter([change.site.op])
        self._new_misses -= Counter([_miss_key(change.miss)] if change.miss else [])
        return change


def find_changes(
    a: Side, b: Side, names: dict[str, str] | None
) -> tuple[list[Change], list[Change]]:
    """The fusions that B lost, and those that it gained."""
    back = None if names is None else {new: old for old, new in names.items()}
    old, new = _Search(a, b, names), _Search(b, a, back)
    for site in list(old.open):
        for unit in old.holders(old.there(site)):
            if site in old.open and unit in new.open and unit.kind == site.kind:
                # Either may hold more nodes of the same ops, such as a second Add.
                if len(site.ops) <= len(unit.ops) or not old.is_split(site):
                    del old.open[site]
                if len(unit.ops) <= len(site.ops) or not new.is_split(unit):
                    del new.open[unit]
    for search in (old, new):
        search.open = {site: None for site in search.open if not search.is_whole(site)}
    _pair_alike(old, new)
    lost, gained = old.changes(new.open), new.changes(old.open)
    return _net(lost, gained), _net(gained, lost)


def _net(changes: list[Change], opposite: list[Change]) -> list[Change]:
    """A small fusion that gave way to a larger one is part of that change, and none of its own."""

    def yields(small: Change, large: Change) -> bool:
        return len(small.site.ops) < len(large.site.ops) and small.site in large.pieces

    return [
        replace(change, beside=tuple(p for o in opposite if yields(o, change) for p in o.pieces))
        for change in changes
        if not any(yields(change, other) for other in opposite)
    ]


def _pair_alike(old: _Search, new: _Search) -> None:
    """Pair what is left by kind, since names may have changed or shifted onto other nodes."""

    def unconfirmed(search: _Search) -> dict[str, list[Unit]]:
        sites = (s for s in search.open if not (search.is_split(s) and search.miss_at(s)))
        return grouped(sorted(sites, key=search.is_split), lambda site: site.kind)

    theirs = unconfirmed(new)
    for kind, sites in unconfirmed(old).items():
        for site, unit in zip(sites, theirs.get(kind, ()), strict=False):
            if not (old.is_split(site) and new.is_split(unit)):
                del old.open[site], new.open[unit]


def _is_loose(unit: Unit) -> bool:
    """A FusedConv counts, being what is left of a convolution that loses NCHWc."""
    return not unit.fused or unit.op == "FusedConv"


def _loose(side: Side) -> Counter[str]:
    return Counter(unit.op for unit in side.units if _is_loose(unit))


def made_by(site: Unit, miss: Miss) -> bool:
    return _LEVEL_SUFFIX.sub("", miss.optimizer) in {
        _LEVEL_SUFFIX.sub("", name) for name in site.optimizers
    }


def _miss_key(miss: Miss) -> tuple[str, str]:
    return miss.optimizer, miss.blocker.code


def _miss_counts(side: Side) -> Counter[tuple[str, str]]:
    return Counter(_miss_key(miss) for miss in side.missed for _ in range(miss.sites))


def blocker_of(change: Change, fusing: Side, lacking: Side) -> Blocker:
    """Why ``lacking`` does not fuse a place: as diagnosed, or else from how the sides differ."""
    miss, nodes = change.miss, change.nodes or list(change.site.nodes)
    if miss and miss.blocker.code != "unknown":
        # A miss names the node at its first place. The others are repeats of the same pattern.
        place = next((p for p in miss.places if p == nodes[: len(p)]), miss.nodes)
        if place == miss.nodes:
            return miss.blocker
        twins = dict(zip(miss.nodes, place, strict=False))
        node = twins.get(miss.blocker.node, place[0])
        return Blocker(
            miss.blocker.code, node, f"As at {miss.blocker.node}: {miss.blocker.message}"
        )
    here, there = lacking.environment, fusing.environment
    if here.provider != there.provider:
        message = f"{there.provider} fuses these nodes, and {here.provider} does not."
        return Blocker("provider", nodes[0], message)
    if reason := _switched_off(change.site, fusing, lacking):
        return Blocker("session", nodes[0], reason)
    if lacking.failure:
        return Blocker("unknown", nodes[0], f"Level {lacking.failure.level} fails.")
    message = miss.blocker.message if miss else "No blocker was found in the model."
    if here.ort_version != there.ort_version:
        message = (
            f"ONNX Runtime {there.ort_version} fuses these nodes and {here.ort_version} does not; "
            "no blocker was found in the model."
        )
    return Blocker("unknown", miss.blocker.node if miss else nodes[0], message)


def _switched_off(site: Unit, fusing: Side, lacking: Side) -> str | None:
    """How a side's session keeps the optimizers of a fusion from running, if it does."""
    here, there = lacking.environment.session, fusing.environment.session
    if lacking.model.lower().endswith(".ort"):
        return "A file in ORT's format has the fusions of the level that it was saved at."
    if disabled := [name for name in site.optimizers if name in here.without]:
        return f"Its session disables {', '.join(disabled)}."
    if here.level != there.level:
        return f"Its session is at level {here.level}, and the other at {there.level}."
    return None
