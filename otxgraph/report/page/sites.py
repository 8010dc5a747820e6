"""Rewrites and clusters as before-and-after drawings, with repeated layers folded into groups."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from networkx.utils import UnionFind

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import count, duration
from otxgraph.report.drawing.scene import NAME_WIDTH, Member, Scene, common_module, neighbourhood
from otxgraph.report.drawing.svg import MAX_NODES
from otxgraph.report.page.view import Life, View
from otxgraph.report.text import tally

LISTED_SITES = 250
_WHOLE_NAME_WIDTH = 48

Side = tuple[str, str, list[Member]]


@dataclass
class Pane:
    """One side of a site. ``caption`` says what is in it."""

    title: str
    level: str
    caption: str
    scene: Scene
    kernels: list[Record]


@dataclass(eq=False)
class Site:
    """One place in the model.

    Attributes:
        anchor: Its id on the page, and its name for ``--svg`` and ``--dot``.
        row: Its record in the result.
        module: What the names in its drawings are relative to.
        sizes: The number of nodes in each pane, drawn or not.
    """

    anchor: str
    name: str
    row: Record
    module: str
    panes: list[Pane]
    sizes: list[int]


@dataclass
class Group:
    """Repeats of one pattern. ``row`` has their figures together, and their number as ``sites``."""

    anchor: str
    row: Record
    sites: list[Site]

    @property
    def typical(self) -> Site:
        """The one with the median gain, or the first where sites have no gains."""
        timed = [site for site in self.sites if site.row.get("gain_us") is not None]
        timed.sort(key=lambda site: site.row["gain_us"])
        return timed[(len(timed) - 1) // 2] if timed else self.sites[0]


def member(view: View, level: str, life: Life, link: str = "", marked: bool = False) -> Member:
    """A node as :func:`neighbourhood` takes it."""
    name = life.names[level]
    return Member(name, life.op, view.times(level).get(name), life.anchor, link, marked)


def site(
    view: View,
    anchor: str,
    name: str,
    row: Record,
    sides: Sequence[Side],
    whole: bool = False,
) -> Site:
    """``sides`` are a title, a level and members. ``whole`` draws every node, however many."""
    everyone = [node for _, _, members in sides for node in members]
    module = common_module(node.name for node in sides[0][2] or everyone)
    hottest_us = max((node.time_us or 0 for node in everyone), default=0)
    width = _WHOLE_NAME_WIDTH if whole else NAME_WIDTH
    panes = []
    for title, level, members in sides:
        drawn = members
        if len(members) > MAX_NODES and not whole:
            drawn = sorted(members, key=lambda node: not node.marked)[:MAX_NODES]
        scene = neighbourhood(view.graph(level), drawn, hottest_us, module, width)
        kernels = [k | {"op": n.op} for n in members for k in view.kernels(level, n.name)]
        panes.append(Pane(title, level, _caption(members, len(drawn)), scene, kernels))
    return Site(anchor, name, row, module, panes, [len(members) for _, _, members in sides])


def _sum_us(times: Sequence[float | None]) -> float | None:
    """None unless all are known."""
    known = [time_us for time_us in times if time_us is not None]
    return sum(known) if len(known) == len(times) else None


def _caption(members: list[Member], drawn: int) -> str:
    if not members:
        return "no node"
    caption = count(len(members), "node")
    if (time_us := _sum_us([node.time_us for node in members])) is not None:
        caption += f", {duration(time_us)}"
    return caption + (f"; {drawn} are drawn" if drawn < len(members) else "")


def rewrite_site(view: View, index: int, whole: bool = False) -> Site:
    row = view.result["rewrites"][index]
    related: UnionFind[int] = UnionFind()
    for life in view.side(index, "before"):
        related.union(life.index, *(new.index for new in life.into))
    sides = []
    for side, level in (("before", view.previous(row["level"])), ("after", row["level"])):
        # A rewrite's own times are on one scale for both sides, so that they give its gain.
        members = [
            replace(
                member(view, level, life, str(related[life.index])), time_us=node.get("time_us")
            )
            for life, node in zip(view.side(index, side), row[side], strict=True)
        ]
        sides.append((side.capitalize(), level, members))
    name = (row["before"] or row["after"])[-1]["name"]
    found = site(view, f"rewrite-{index}", name, row, sides, whole)
    if not row["after"]:
        fates = dict.fromkeys(life.fate for life in view.side(index, "before") if life.fate)
        found.panes[1].caption = "; ".join(fates) or "no node"
    return found


def fusion_groups(view: View) -> list[Group]:
    """One for each row of ``gains``."""
    groups = [Group(f"fusion-{n}", row, []) for n, row in enumerate(view.result["gains"])]
    for index, rewrite in enumerate(view.result["rewrites"]):
        if len(sites := groups[rewrite["gain_row"]].sites) < LISTED_SITES:
            sites.append(rewrite_site(view, index))
    return groups


def cluster_site(view: View, index: int, whole: bool = False) -> Site:
    row = view.result["clusters"][index]
    lives = [view.life(view.first, name) for name in row["nodes"]]
    anchor = view.life(view.first, row["anchor"])
    ends = {end for life in lives for end in view.fates(life)}
    summary = {
        "fused": _tally(end.op for end in ends if end.made_by is not None),
        "left": _tally(life.op for life in lives if life.taken_by is None and life is not anchor),
        "removed": sum(not view.fates(life) for life in lives),
    }
    sides = _both_ends(view, lives, [anchor])
    return site(view, f"cluster-{index}", row["anchor"], row | summary, sides, whole)


def _both_ends(view: View, lives: list[Life], singled: list[Life]) -> list[Side]:
    """Nodes of the baseline, and those that do their work at the last level."""
    related: UnionFind[int] = UnionFind()
    after: dict[Life, None] = {}
    for life in lives:
        fates = view.fates(life)
        after |= dict.fromkeys(fates)
        related.union(life.index, *(end.index for end in fates))
    marked = {*singled, *(end for life in singled for end in view.fates(life))}

    def members(level: str, chosen: Iterable[Life]) -> list[Member]:
        return [
            member(view, level, life, link=str(related[life.index]), marked=life in marked)
            for life in chosen
        ]

    return [
        ("Unoptimized", view.first, members(view.first, lives)),
        ("Optimized", view.last, members(view.last, after)),
    ]


def _tally(ops: Iterable[str]) -> str:
    found = sorted(ops)
    return tally(found, 5) if found else ""


def shared_name(names: Sequence[str]) -> str:
    """One name for repeats that differ only in their numbers, with ``*`` where they do."""
    pieces = zip(*(re.split(r"(\d+)", name) for name in names), strict=True)
    return "".join(piece[0] if len(set(piece)) == 1 else "*" for piece in pieces)


def cluster_groups(view: View) -> list[Group]:
    """Clusters in the same place of each layer that met the same fate. Most left to fuse first."""
    folded: dict[tuple[object, ...], list[Site]] = {}
    for index, row in enumerate(view.result["clusters"]):
        found = cluster_site(view, index)
        place = tuple(re.split(r"\d+", row["scope"]))
        pattern = row["op"], place, found.row["fused"], found.row["left"]
        folded.setdefault(pattern, []).append(found)
    groups: list[Group] = []
    for sites in folded.values():
        row = {key: sites[0].row[key] for key in ("op", "fused", "left")}
        row |= {"sites": len(sites), "scope": shared_name([s.row["scope"] for s in sites])}
        for key in ("before_us", "after_us", "unfused_us", "removed"):
            values = [found.row[key] for found in sites]
            row[key] = None if None in values else sum(values)
        groups.append(Group(f"clusters-like-{len(groups)}", row, sites[:LISTED_SITES]))
    return sorted(groups, key=lambda g: (-(g.row["unfused_us"] or 0), -(g.row["after_us"] or 0)))


def places_of(miss: Record) -> list[list[str]]:
    return list(miss["places"] or [miss["nodes"]])


def miss_groups(view: View) -> list[Group]:
    """One for each row of ``missed``. Its sites have one pane, in which the blocker is marked."""
    groups = []
    for number, row in enumerate(view.result["missed"]):
        sites = [
            miss_site(view, number, place)
            for place in range(min(len(places_of(row)), LISTED_SITES))
        ]
        groups.append(Group(f"missed-{number}", row, sites))
    return groups


def miss_site(view: View, number: int, place: int, whole: bool = False) -> Site:
    row = view.result["missed"][number]
    names = places_of(row)[place]
    lives = [view.life(view.first, name) for name in names if name in view.graph(view.first)]
    # The blocker is named at the first place only, and may be a reader outside the pattern.
    blockers = [b["node"] for b in (row["blocker"], *row["also"])]
    blockers = [name for name in blockers if name in view.graph(view.first)]
    marked = [] if place else [view.life(view.first, name) for name in blockers]
    before, after = _both_ends(view, list(dict.fromkeys([*lives, *marked])), marked)
    # What runs instead of the fusion, unless the blocker cannot be seen there.
    visible = all(view.fates(view.life(view.first, name)) for name in blockers)
    sides = [after if visible else before]
    return site(view, f"miss-{number}-{place}", names[-1] if names else "", {}, sides, whole)
