"""What a drawing shows, before anything is placed: boxes, arrows and their words."""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, Literal

from otxgraph.common.units import duration
from otxgraph.report.text import printable, shape, shorten

if TYPE_CHECKING:
    import networkx as nx

HEAT_STEPS = 5
NAME_WIDTH = 24
_LARGE, _LONGEST_EDGE = 500, 12

Pattern = tuple[tuple[tuple[str, str], ...], tuple[tuple[int, int, bool], ...]]
_Edge = Mapping[str, Any]  # The attributes of a NetworkX edge.


@dataclass(frozen=True)
class Member:
    """A node to draw. ``target``, ``link`` and ``marked`` go to its :class:`Box`."""

    name: str
    op: str
    time_us: float | None = None
    target: str = ""
    link: str = ""
    marked: bool = False


@dataclass
class Box:
    """A node, a tensor at the edge of the drawing, or a folded module. Its words are printable.

    Attributes:
        figure: Its time, beside the title.
        detail: A second line.
        tip: The full name.
        heat: 1 to ``HEAT_STEPS``, or 0 where its time is unknown.
        target: The place on the page that it leads to.
        link: Boxes of one kind with the same link light up together.
        marked: Whether it is singled out, as an anchor or a blocker is.
    """

    kind: Literal["op", "tensor", "module"]
    title: str
    figure: str = ""
    detail: str = ""
    tip: str = ""
    heat: int = 0
    target: str = ""
    link: str = ""
    marked: bool = False

    @property
    def classes(self) -> str:
        return f"{self.kind} h{self.heat}" + (" marked" if self.marked else "")


@dataclass
class Scene:
    """Boxes, and a label for each arrow from one to another, by position."""

    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int], str] = field(default_factory=dict)

    @cached_property
    def pattern(self) -> Pattern:
        """Its ops and arrows, without the names, shapes and times in which layers differ."""
        return (
            tuple((box.kind, box.title if box.kind == "op" else "") for box in self.boxes),
            tuple((*ends, bool(label)) for ends, label in sorted(self.arrows.items())),
        )

    @property
    def labels(self) -> list[str]:
        """The arrows' labels that are not empty, in the pattern's order."""
        return [label for _, label in sorted(self.arrows.items()) if label]

    def blank(self) -> "Scene":
        """The same pattern with no words."""
        arrows = {ends: label and " " for ends, label in self.arrows.items()}
        return Scene([Box(box.kind, "") for box in self.boxes], arrows)


def heat(time_us: float | None, hottest_us: float) -> int:
    if time_us is None:
        return 0
    return min(max(math.ceil(HEAT_STEPS * time_us / (hottest_us or 1)), 1), HEAT_STEPS)


def brief(name: str, prefix: str = "", width: int = NAME_WIDTH) -> str:
    """A name within its module, short enough for a box."""
    short = shorten(printable(name.removeprefix(prefix) or name), width)
    return re.sub(r"^…[^/]{0,7}(?=/.)", "…", short)


def common_module(names: Iterable[str]) -> str:
    """The longest path, with its last slash, that every name starts with."""
    # Names are not file paths, which commonpath would normalize.
    shared = commonprefix(list(names)).rpartition("/")[0]  # noqa: RUF071
    return shared and f"{shared}/"


def neighbourhood(
    graph: "nx.MultiDiGraph[str]",
    members: Sequence[Member],
    hottest_us: float | None = None,
    prefix: str = "",
    width: int = NAME_WIDTH,
    cut: Container[tuple[str, str]] = (),
) -> Scene:
    """Some nodes, and the tensors that enter and leave them. Weights are left out.

    Args:
        hottest_us: The time that gets the strongest colour. Default: the slowest member's.
        prefix: The start of a name that goes without saying.
        width: The most characters of a name to show.
        cut: Pairs of a node and its consumer to join by the tensor's name instead of an arrow.
    """
    if hottest_us is None:
        hottest_us = max((member.time_us or 0 for member in members), default=0)
    members = _canonical(graph, {member.name: member for member in members})
    scene = Scene([op_box(member, hottest_us, prefix, width) for member in members])
    places = {member.name: place for place, member in enumerate(members)}
    ends: dict[tuple[str, str], int] = {}

    def outside(side: str, tensor: str) -> int:
        if (side, tensor) not in ends:
            ends[side, tensor] = len(scene.boxes)
            title, full = brief(tensor, prefix, width), printable(tensor)
            scene.boxes.append(Box("tensor", title, tip=full, link=full))
        return ends[side, tensor]

    def connect(tail: int, head: int, edge: _Edge) -> None:
        scene.arrows.setdefault((tail, head), brief(shape(edge["shape"]), width=width))

    for name, place in places.items():
        node = graph.nodes[name]
        for source, data in _reads(graph, name):
            side = f"in {name}" if (source, name) in cut else "in"
            inner = source in places and side == "in"
            connect(places[source] if inner else outside(side, data["tensor"]), place, data)
        for tensor in node["inputs"]:
            if tensor in graph.graph["inputs"]:
                connect(outside("in", tensor), place, graph.graph["inputs"][tensor])
        edges = graph.out_edges(name, data=True)
        leaving = {d["tensor"]: d for _, to, d in edges if to not in places or (name, to) in cut}
        for tensor in node["outputs"]:
            if found := leaving.get(tensor) or graph.graph["outputs"].get(tensor):
                connect(place, outside("out", tensor), found)
    return scene


def long_edges(graph: "nx.MultiDiGraph[str]") -> set[tuple[str, str]]:
    """A large graph's edges that pass many rows. Graphviz takes very long to route them."""
    import networkx as nx

    if len(graph) <= _LARGE:
        return set()
    depth = {
        name: row for row, names in enumerate(nx.topological_generations(graph)) for name in names
    }
    return {(a, b) for a, b in graph.edges() if depth[b] - depth[a] > _LONGEST_EDGE}


def op_box(member: Member, hottest_us: float, prefix: str, width: int) -> Box:
    return Box(
        "op",
        brief(member.op, width=2 * width),
        "" if member.time_us is None else duration(member.time_us),
        brief(member.name, prefix, max(width, len(member.op) + 10)),
        printable(member.name),
        heat(member.time_us, hottest_us),
        member.target,
        member.link,
        member.marked,
    )


def _reads(graph: "nx.MultiDiGraph[str]", name: str) -> list[tuple[str, _Edge]]:
    edges = [(source, data) for source, _, data in graph.in_edges(name, data=True)]
    return sorted(edges, key=lambda edge: (edge[1]["slot"] is None, edge[1]["slot"] or 0))


def _canonical(graph: "nx.MultiDiGraph[str]", members: Mapping[str, Member]) -> list[Member]:
    """Ordered by depth, op and sources, since ORT saves repeats of one layer in varying orders."""
    import networkx as nx

    # graph.subgraph would list the nodes in the order of a set, which varies between runs.
    inner: nx.DiGraph[str] = nx.DiGraph()
    inner.add_nodes_from(members)
    inner.add_edges_from((s, n) for n in members for s in graph.predecessors(n) if s in members)
    places: dict[str, int] = {}

    def key(name: str) -> tuple[str, list[int], list[str]]:
        sources = [places.get(source, -1) for source, _ in _reads(graph, name)]
        return members[name].op, sources, sorted(members[n].op for n in inner[name])

    try:
        for generation in nx.topological_generations(inner):
            for name in sorted(generation, key=key):
                places[name] = len(places)
    except nx.NetworkXUnfeasible:
        return list(members.values())
    return [members[name] for name in places]
