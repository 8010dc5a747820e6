"""The optimized model as a tree of small drawings: one for each module, its submodules folded."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from otxgraph.common.units import count, duration
from otxgraph.model.places import module_path
from otxgraph.report.drawing.scene import Box, Scene, brief, common_module, heat
from otxgraph.report.page.view import Graphs, anchor_of
from otxgraph.report.text import percent, printable, tally

MAX_BOXES = 16
_BLOCK, _FEW_BOXES, _DOMINANT, _SHOWN_ENDS = 10, 6, 0.4, 4


@dataclass
class Part:
    """A module, a stretch of one that is too long to draw, or one node, which has no ``parts``."""

    label: str
    nodes: list[str]
    parts: list["Part"] = field(default_factory=list)
    stretch: bool = False


@dataclass
class Sheet:
    """The drawing of one part. ``parent`` is a position among the sheets."""

    label: str
    parent: int | None
    summary: str
    scene: Scene


def sheets(view: Graphs) -> tuple[list[Sheet], dict[str, int]]:
    """Every drawing, the whole model's first, and the one that shows each node by itself."""
    graph, timed = view.graph(view.last), view.times(view.last)
    total_us = sum(timed.values())
    root = _Folder(view).module("", list(graph), 0)
    parts = [root] if len(root.nodes) == 1 else root.parts
    waiting: list[tuple[Part, int | None]] = [(Part("Whole model", root.nodes, parts), None)]
    found, homes = [], {}

    def time_of(part: Part) -> float | None:
        return view.time_of(view.last, part.nodes) if timed else None

    def contents(part: Part) -> str:
        made = sum(view.life(view.last, name).made_by is not None for name in part.nodes)
        return count(len(part.nodes), "node") + (f", {made:,} rewritten" if made else "")

    for number, (whole, parent) in enumerate(waiting):
        parts = _opened(whole)
        hottest_us = max((time_of(part) or 0 for part in parts), default=0)
        module = common_module(part.nodes[0] for part in parts if not part.parts)
        scene = Scene()
        for part in parts:
            if part.parts:
                box = Box("module", brief(part.label, width=40), detail=contents(part))
                box.tip, box.target = printable(part.label), f"module-{len(waiting)}"
                waiting.append((part, number))
            else:
                box = _node_box(view, part.nodes[0], module)
                homes[part.nodes[0]] = number
            if (time_us := time_of(part)) is not None:
                box.figure, box.heat = duration(time_us), heat(time_us, hottest_us)
            scene.boxes.append(box)
        _connect(view, scene, parts, ends=parent is None)
        summary = contents(whole)
        if (time_us := time_of(whole)) is not None:
            summary += f", taking {duration(time_us)}"
            summary += "" if parent is None else f" ({percent(time_us, total_us)})"
        found.append(Sheet(printable(whole.label), parent, summary, scene))
    return found, homes


def _node_box(view: Graphs, name: str, module: str) -> Box:
    life = view.life(view.last, name)
    made = life.made_by is not None
    origins = len(view.lives.origins(life))
    detail = f"from {count(origins, 'node')}" if made and origins else brief(name, module)
    title = brief(life.op, width=40)
    return Box("op", title, detail=detail, tip=printable(name), target=anchor_of(life), marked=made)


def _connect(view: Graphs, scene: Scene, parts: list[Part], ends: bool) -> None:
    """Add the arrows between parts, and with ``ends`` the model's inputs and outputs."""
    graph = view.graph(view.last)
    owner = {name: place for place, part in enumerate(parts) for name in part.nodes}
    for name, place in owner.items():
        for consumer in graph.successors(name):
            if owner.get(consumer, place) != place:
                scene.arrows[place, owner[consumer]] = ""
    for side in ("inputs", "outputs") if ends else ():
        tensors = list(graph.graph[side])
        groups = [[tensor] for tensor in tensors] if len(tensors) <= _SHOWN_ENDS else [tensors]
        for group in groups:
            title = brief(group[0]) if len(group) == 1 else f"{len(group)} {side}"
            here, chosen = len(scene.boxes), set(group)
            scene.boxes.append(Box("tensor", title, tip=printable(", ".join(group))))
            for name, place in owner.items():
                if not chosen.isdisjoint(graph.nodes[name][side]):
                    scene.arrows[(here, place) if side == "inputs" else (place, here)] = ""


def _opened(whole: Part) -> list[Part]:
    """Its parts, with the largest unfolded while they would hide nearly everything."""
    parts = list(whole.parts)
    while parts:
        place, largest = max(enumerate(parts), key=lambda pair: len(pair[1].nodes))
        stems = [re.sub(r"\d+", "", part.label) for part in parts]
        fits = largest.parts and len(parts) + len(largest.parts) <= MAX_BOXES + 1
        hides = len(parts) < _FEW_BOXES or len(largest.nodes) >= _DOMINANT * len(whole.nodes)
        if not (fits and hides) or stems.count(stems[place]) > 1:  # Repeated layers stay alike.
            break
        parts[place : place + 1] = [_within(largest, inner) for inner in largest.parts]
    return parts


def _within(outer: Part, inner: Part) -> Part:
    if outer.stretch or not outer.label or not inner.parts:
        return inner
    return replace(inner, label=f"{outer.label}/{inner.label}")


def module_paths(view: Graphs, level: str) -> dict[str, list[str]]:
    """Each node's module. One that ORT made belongs where its origins, or its neighbours, do."""
    return {name: module_path(place.scope) for name, place in view.history.places(level).items()}


class _Folder:
    """Builds the tree of parts."""

    def __init__(self, view: Graphs) -> None:
        self.graph, self.paths = view.graph(view.last), module_paths(view, view.last)

    def module(self, label: str, nodes: list[str], depth: int) -> Part:
        if len(nodes) == 1:
            return Part(self.graph.nodes[nodes[0]]["op"], nodes)
        inside: dict[tuple[str, str], list[str]] = {}
        for name in nodes:
            path = self.paths[name]
            key = (path[depth], "") if depth < len(path) else ("", name)
            inside.setdefault(key, []).append(name)
        parts = [self.module(step, names, depth + 1) for (step, _), names in inside.items()]
        whole = Part(label, nodes, parts)
        if len(parts) == 1:
            return _within(whole, parts[0])
        if len(parts) > MAX_BOXES and any(part.parts for part in parts):
            runs = ((folded, list(run)) for folded, run in groupby(parts, lambda p: bool(p.parts)))
            parts = [p for folded, run in runs for p in (run if folded else [self._stretch(run)])]
        whole.parts = self._shortened(parts)
        return whole

    def _stretch(self, parts: list[Part]) -> Part:
        if len(parts) == 1:
            return parts[0]
        modules = [part for part in parts if part.parts and not part.stretch]
        nodes = [name for part in parts for name in part.nodes]
        if modules:
            label = " … ".join(dict.fromkeys([modules[0].label, modules[-1].label]))
        else:
            ops = Counter(self.graph.nodes[name]["op"] for name in nodes)
            label = tally((op for op, repeats in ops.most_common() for _ in range(repeats)), 2)
        return Part(label, nodes, self._shortened(parts), stretch=True)

    def _shortened(self, parts: list[Part]) -> list[Part]:
        """Too many parts become stretches of about one length, cut where few tensors cross."""
        if len(parts) <= MAX_BOXES:
            return parts
        owner = {name: place for place, part in enumerate(parts) for name in part.nodes}
        crossing = [0] * (len(parts) + 1)
        for name, place in owner.items():
            farthest = max((owner.get(n, place) for n in self.graph.successors(name)), default=0)
            for cut in range(place + 1, farthest + 1):
                crossing[cut] += 1
        pieces = min(math.ceil(len(parts) / _BLOCK), _BLOCK)
        length = len(parts) / pieces
        cuts = [0]
        for piece in range(1, pieces):
            middle, reach = round(piece * length), int(length / 3)
            near = range(middle - reach, middle + reach + 1)
            cuts.append(min((crossing[cut], abs(cut - middle), cut) for cut in near)[2])
        return [self._stretch(parts[a:b]) for a, b in pairwise([*cuts, len(parts)])]
