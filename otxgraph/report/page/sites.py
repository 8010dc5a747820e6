"""One rewrite, cluster or missed fusion, drawn before and after."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from networkx.utils import UnionFind

from otxgraph.analysis.attribution.rows import ClusterRow, KernelRow, TimedRewriteRow
from otxgraph.analysis.diff.lives import Life
from otxgraph.capture.misses import Miss
from otxgraph.common.units import count, duration
from otxgraph.model.graph import Place
from otxgraph.report.drawing.scene import NAME_WIDTH, Member, Scene, common_module, neighbourhood
from otxgraph.report.drawing.svg import MAX_NODES
from otxgraph.report.page.view import Graphs, View, anchor_of, fate_of

_WHOLE_NAME_WIDTH = 48


@dataclass(frozen=True)
class Pane:
    """One side of a site.

    Attributes:
        caption: What is in it.
        size: The number of its nodes, drawn or not.
        kernels: Each with the op of the node that launched it.
    """

    title: str
    level: str
    caption: str
    size: int
    scene: Scene
    kernels: list[tuple[str, KernelRow]]


@dataclass(frozen=True, eq=False)
class Site:
    """One place in the model.

    Attributes:
        anchor: Its id on the page, and its name for ``--svg`` and ``--dot``.
        row: Its figures in the result, if it has any.
        certain: Whether it is known which node became which.
    """

    anchor: str
    name: str
    panes: list[Pane]
    place: Place
    row: TimedRewriteRow | ClusterRow | None = None
    certain: bool = True


class _Side(NamedTuple):
    title: str
    level: str
    members: list[Member]


def member(view: Graphs, level: str, life: Life, link: str = "", marked: bool = False) -> Member:
    name = life.names[level]
    return Member(name, life.op, view.times(level).get(name), anchor_of(life), link, marked)


def complete_sum(values: Sequence[float | None]) -> float | None:
    """The sum, or None if any value is unknown."""
    known = [value for value in values if value is not None]
    return sum(known) if len(known) == len(values) else None


def rewrite_site(
    view: Graphs, index: int, row: TimedRewriteRow | None = None, whole: bool = False
) -> Site:
    """A rewrite, with the times in ``row`` if given. ``whole`` draws every node, however many."""
    step, rewrite, before, after = view.lives.transitions[index]
    link = _links((life, life.into) for life in before)
    sides = [
        _Side(title, level, [member(view, level, life, str(link[life.index])) for life in lives])
        for title, level, lives in (("Before", step.source, before), ("After", step.target, after))
    ]
    # A rewrite's own times are on one scale for both sides, so that they give its gain.
    for side, nodes in zip(sides, (row.before, row.after) if row else (), strict=False):
        timed = zip(side.members, nodes, strict=True)
        side.members[:] = [replace(drawn, time_us=node.time_us) for drawn, node in timed]
    panes = _panes(view, sides, whole)
    if not after:
        fates = dict.fromkeys(filter(None, map(fate_of, before)))
        panes[1] = replace(panes[1], caption="; ".join(fates) or "no node")
    name = (rewrite.before or rewrite.after)[-1].name
    place = view.history.rewrite_places[index]
    return Site(f"rewrite-{index}", name, panes, place, row, rewrite.certain)


def cluster_site(view: View, index: int, whole: bool = False) -> Site:
    row = view.result.clusters[index]
    lives = [view.life(view.first, name) for name in row.nodes]
    sides = _both_ends(view, lives, [view.life(view.first, row.anchor)])
    place = view.place(view.first, row.anchor)
    return Site(f"cluster-{index}", row.anchor, _panes(view, sides, whole), place, row)


def places_of(miss: Miss) -> list[list[str]]:
    return miss.places or [miss.nodes]


def miss_site(view: View, number: int, place: int, whole: bool = False) -> Site:
    """One place of a missed fusion, as a single pane in which the blocker is marked."""
    miss = view.result.missed[number]

    def lives_of(names: Iterable[str]) -> list[Life]:
        return [view.life(view.first, name) for name in names if name in view.graph(view.first)]

    names = places_of(miss)[place]
    # The blocker is named at the first place only, and may be a consumer outside the pattern.
    blockers = lives_of(blocker.node for blocker in (miss.blocker, *miss.also))
    marked = [] if place else blockers
    before, after = _both_ends(view, list(dict.fromkeys([*lives_of(names), *marked])), marked)
    # What runs instead of the fusion, unless the blocker cannot be seen there.
    side = after if all(map(view.lives.fates, blockers)) else before
    written = view.miss_place(names) if place else Place(miss.scope, miss.module_class, miss.source)
    return Site(f"miss-{number}-{place}", names[-1], _panes(view, [side], whole), written)


def _links(counterparts: Iterable[tuple[Life, list[Life]]]) -> "UnionFind[int]":
    """By a life's index, a number that it shares with those that light up with it."""
    related: UnionFind[int] = UnionFind()
    for life, others in counterparts:
        related.union(life.index, *(other.index for other in others))
    return related


def _both_ends(view: Graphs, lives: list[Life], singled: list[Life]) -> list[_Side]:
    """Nodes of the baseline, and those that do their work at the last level."""
    fates = {life: view.lives.fates(life) for life in lives}
    link = _links(fates.items())
    marked = {*singled, *(end for life in singled for end in fates[life])}

    def side(title: str, level: str, chosen: Iterable[Life]) -> _Side:
        members = [member(view, level, n, str(link[n.index]), n in marked) for n in chosen]
        return _Side(title, level, members)

    after = dict.fromkeys(end for ends in fates.values() for end in ends)
    first, last = ("A", "B") if view.history.pair else ("Unoptimized", "Optimized")
    return [side(first, view.first, lives), side(last, view.last, after)]


def _panes(view: Graphs, sides: Sequence[_Side], whole: bool) -> list[Pane]:
    everyone = [node for side in sides for node in side.members]
    module = common_module(node.name for node in sides[0].members or everyone)
    hottest_us = max((node.time_us or 0 for node in everyone), default=0)
    width = _WHOLE_NAME_WIDTH if whole else NAME_WIDTH
    panes = []
    for title, level, members in sides:
        drawn = members
        if len(members) > MAX_NODES and not whole:
            drawn = sorted(members, key=lambda node: not node.marked)[:MAX_NODES]
        scene = neighbourhood(view.graph(level), drawn, hottest_us, module, width)
        kernels = [(node.op, each) for node in members for each in view.kernels(level, node.name)]
        caption = _caption(members, len(drawn))
        panes.append(Pane(title, level, caption, len(members), scene, kernels))
    return panes


def _caption(members: list[Member], drawn: int) -> str:
    if not members:
        return "no node"
    caption = count(len(members), "node")
    if (time_us := complete_sum([node.time_us for node in members])) is not None:
        caption += f", {duration(time_us)}"
    return caption + (f"; {drawn} are drawn" if drawn < len(members) else "")
