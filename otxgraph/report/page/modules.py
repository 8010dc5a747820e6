"""The model's modules as a tree with their times, the repeats of a layer folded into one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from otxgraph.analysis.attribution.rows import HotSpotRow
from otxgraph.common.groups import grouped
from otxgraph.model.places import module_path, shared_name, without_indexes
from otxgraph.report.page.sites import places_of
from otxgraph.report.page.view import View

# A module with less than this share of the time, before and after, stays in the one above it.
_NEGLIGIBLE = 0.005

_Item = TypeVar("_Item")
_Path = tuple[str, ...]


class _Scope(NamedTuple):
    """A row of ``modules``, with the ops of its own nodes at the first level."""

    path: _Path
    times_us: tuple[float, float]
    ops: frozenset[str]


class Link(NamedTuple):
    """A row of another table, with how many of its sites are in a module, and the first of them."""

    row: int
    sites: int
    first: int


@dataclass(frozen=True)
class Module:
    """One module, or all repeats of one, with everything below it.

    Attributes:
        times_us: At the first level and the last.
        starts_us: Where it begins in the flame chart of each.
        spots: The hot spots that have nodes in it, each with those nodes.
        rewrites: Into the gains. ``first`` indexes the rewrites.
        misses: Into the missed fusions. ``first`` is one of that row's places.
    """

    label: str
    depth: int
    repeats: int
    times_us: tuple[float, float]
    starts_us: tuple[float, float]
    spots: list[tuple[HotSpotRow, list[str]]]
    rewrites: list[Link]
    misses: list[Link]


def module_tree(view: View) -> list[Module]:
    """Each module before those inside it, the slowest first. Empty if no node is in a module."""
    return _Tree(view).modules if any(row.scope for row in view.result.modules) else []


class _Tree:
    def __init__(self, view: View) -> None:
        self._view, self.modules = view, list[Module]()
        result, first = view.result, view.history.graph(view.first)
        nodes = grouped(first.nodes, lambda node: view.place(view.first, node.name).scope)
        scopes = [
            _Scope(
                tuple(module_path(row.scope)),
                (row.before_us, row.after_us),
                frozenset(node.op for node in nodes.get(row.scope, ())),
            )
            for row in result.modules
        ]
        self._least_us = [_NEGLIGIBLE * time_us for time_us in _sum(scopes)]
        self._separator = "/" if any("/" in row.scope for row in result.modules) else "."
        self._spots = _by_module(
            ((index, name) for index, spot in enumerate(result.hot_spots) for name in spot.nodes),
            lambda item: view.place(view.last, item[1]).scope,
        )
        self._rewrites = _by_module(
            ((row.gain_row, index) for index, row in enumerate(result.rewrites)),
            lambda item: view.history.rewrite_places[item[1]].scope,
        )
        places = [places_of(miss) for miss in result.missed]
        self._misses = _by_module(
            ((index, place) for index, some in enumerate(places) for place in range(len(some))),
            lambda item: view.miss_place(places[item[0]][item[1]]).scope,
        )
        self._add_inner(scopes, 0, 0, (0.0, 0.0))

    def _add_inner(
        self, scopes: Sequence[_Scope], step: int, depth: int, starts_us: tuple[float, float]
    ) -> None:
        """Add the modules in which some scopes differ at a step of their paths."""
        for alike in sorted(_siblings(scopes, step), key=lambda group: -_sum(group)[1]):
            times_us = _sum(alike)
            if times_us[0] > self._least_us[0] or times_us[1] > self._least_us[1]:
                self._add(alike, step, depth, starts_us)
                starts_us = starts_us[0] + times_us[0], starts_us[1] + times_us[1]

    def _add(
        self, scopes: list[_Scope], step: int, depth: int, starts_us: tuple[float, float]
    ) -> None:
        end = step + 1
        # A module that only holds one other shares a row with it.
        while [len(group) for group in _siblings(scopes, end)] == [len(scopes)]:
            end += 1
        paths = list(dict.fromkeys(scope.path[:end] for scope in scopes))
        label = shared_name([self._separator.join(path[step:]) for path in paths])
        spots = grouped(sorted(_within(self._spots, paths)), lambda item: item[0])
        rows = self._view.result.hot_spots
        module = Module(
            label,
            depth,
            len(paths),
            _sum(scopes),
            starts_us,
            [(rows[index], [name for _, name in items]) for index, items in spots.items()],
            _links(_within(self._rewrites, paths)),
            _links(_within(self._misses, paths)),
        )
        self.modules.append(module)
        self._add_inner(scopes, end, depth + 1, starts_us)


def _siblings(scopes: Sequence[_Scope], step: int) -> list[list[_Scope]]:
    """By their module at a step. Numbered ones go together, but not single layers of other ops."""
    inner = grouped((s for s in scopes if len(s.path) > step), lambda scope: scope.path[step])

    def likeness(name: str) -> object:
        holds_others = any(len(scope.path) > step + 1 for scope in inner[name])
        return without_indexes(name), None if holds_others else inner[name][0].ops

    return [[s for n in names for s in inner[n]] for names in grouped(inner, likeness).values()]


def _sum(scopes: Sequence[_Scope]) -> tuple[float, float]:
    return sum(s.times_us[0] for s in scopes), sum(s.times_us[1] for s in scopes)


def _by_module(
    items: Iterable[_Item], scope_of: Callable[[_Item], str]
) -> dict[_Path, list[_Item]]:
    """Each item under its own module, and under every module above that."""
    found: dict[_Path, list[_Item]] = {}
    for scope, together in grouped(items, scope_of).items():
        path = tuple(module_path(scope))
        for end in range(1, len(path) + 1):
            found.setdefault(path[:end], []).extend(together)
    return found


def _within(items: dict[_Path, list[_Item]], paths: Iterable[_Path]) -> list[_Item]:
    return [item for path in paths for item in items.get(path, ())]


def _links(sites: Iterable[tuple[int, int]]) -> list[Link]:
    rows = grouped(sorted(sites), lambda site: site[0])
    return [Link(index, len(found), found[0][1]) for index, found in rows.items()]
