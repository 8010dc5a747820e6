"""Scenes as SVG: inside the page, which styles them, or as files that stand alone."""

import math
import re
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from rich.cells import cell_len

from otxgraph.report.drawing.layout import PADDING, Layout, Point, lay_out
from otxgraph.report.drawing.scene import Box, Member, Scene, neighbourhood
from otxgraph.report.templating import asset, light_colours
from otxgraph.report.text import printable

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 30
_GAP, _HEADING_CHARACTER, _LINE = 24, 7.3, 20


def draw(graph: "nx.MultiDiGraph[str]", members: Sequence[Member]) -> str | None:
    """SVG of some nodes and the tensors around them, or None if Graphviz cannot draw it."""
    return standalone("", [("", neighbourhood(graph, members[:MAX_NODES], width=34))])


def inline(scene: Scene, layout: Layout) -> str:
    """SVG for the page, whose script fills copies with other scenes' words in document order."""
    width, height = f"{layout.width:.0f}", f"{layout.height:.0f}"
    return (
        f'<svg class="drawing" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
        f"{_content(scene, layout)}</svg>"
    )


def standalone(title: str, panes: Sequence[tuple[str, Scene]]) -> str | None:
    """Scenes side by side under their headings, on white. None if Graphviz cannot draw them."""
    layouts = lay_out(scene for _, scene in panes)
    if any(scene.boxes and scene.pattern not in layouts for _, scene in panes):
        return None
    title = printable(title)
    parts = [_heading(title, _GAP / 2, _LINE, "title")] if title else []
    top = _LINE * (bool(title) + any(heading for heading, _ in panes)) + _GAP / 2
    left, bottom = _GAP / 2, top
    for heading, scene in panes:
        width = _HEADING_CHARACTER * cell_len(printable(heading))
        if heading:
            parts.append(_heading(printable(heading), left, top - _GAP / 3, "heading"))
        if layout := layouts.get(scene.pattern):
            place = f"translate({left:.0f} {top:.0f})"
            parts.append(f'<g transform="{place}">{_content(scene, layout)}</g>')
            width, bottom = max(width, layout.width), max(bottom, top + layout.height)
        left += width + _GAP
    right = max(left - _GAP / 2, _HEADING_CHARACTER * cell_len(title) + _GAP)
    size = f"{right:.0f}", f"{bottom + _GAP / 2:.0f}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="drawing alone" width="{size[0]}" '
        f'height="{size[1]}" viewBox="0 0 {" ".join(size)}"><style>{_plain_style()}</style>'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>\n'
    )


def _plain_style() -> str:
    """The drawings' CSS without variables, which editors and converters do not resolve."""
    colours = light_colours()
    style = re.sub(r"var\(--([\w-]+)\)", lambda found: colours[found[1]], asset("drawing.css"))
    return style.replace(".drawing", ".alone")


def _heading(words: str, x: float, y: float, style: str) -> str:
    return f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{escape(words)}</text>'


def _content(scene: Scene, layout: Layout) -> str:
    arrows = "".join(map(_arrow, layout.curves))
    labels = "".join(
        f'<text class="label" x="{x:.0f}" y="{y + 3:.0f}">{escape(label)}</text>'
        for label, (x, y) in zip(scene.labels, layout.labels, strict=True)
    )
    boxes = "".join(_box(box, *at) for box, at in zip(scene.boxes, layout.boxes, strict=True))
    return f'<path class="arrows" d="{arrows}"/>{labels}{boxes}'


def _arrow(curve: list[Point]) -> str:
    x, y = curve[-1]
    before = next((p for p in reversed(curve) if math.dist(p, (x, y)) > 1), (x, y - 1))
    back = math.atan2(before[1] - y, before[0] - x)
    left, right = (
        f"{x + 6 * math.cos(back + turn):.0f} {y + 6 * math.sin(back + turn):.0f}"
        for turn in (-0.5, 0.5)
    )
    start, *rest = (f"{px:.0f} {py:.0f}" for px, py in curve)
    return f"M{start}C{' '.join(rest)}M{left} {rest[-1]} {right}"


def _box(box: Box, left: float, top: float, width: float, height: float) -> str:
    if box.kind == "tensor":
        words = f'<text x="{width / 2:.0f}" y="11">{escape(box.title)}</text>'
    else:
        upper, lower = f"{height / 2 - 2:.0f}", f"{height / 2 + 11:.0f}"
        words = (
            f'<text x="{PADDING}" y="{upper}">{escape(box.title)}</text>'
            f'<text class="figure" x="{width - PADDING:.0f}" y="{upper}">'
            f"{escape(box.figure)}</text>"
            f'<text class="detail" x="{PADDING}" y="{lower}">{escape(box.detail)}</text>'
        )
    data = {"target": box.target, "link": box.link}
    attributes = "".join(f' data-{key}="{escape(value)}"' for key, value in data.items() if value)
    return (
        f'<g class="{box.classes}" transform="translate({left:.0f} {top:.0f})"{attributes}>'
        f'<title>{escape(box.tip)}</title><rect width="{width:.0f}" height="{height:.0f}" '
        f'rx="{2 if box.kind == "module" else 8}"/>{words}</g>'
    )
