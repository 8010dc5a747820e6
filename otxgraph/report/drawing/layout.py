"""Placing boxes and arrows with Graphviz: each distinct pattern once, all in one process.

Graphviz sees sizes and synthetic ids only, so no name from a model can reach its parser.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from otxgraph.common.groups import grouped
from otxgraph.report.drawing import dot
from otxgraph.report.drawing.scene import Box, Pattern, Scene

PADDING = 8
# These follow the font sizes in drawing.css: a monospace character is 0.6 em wide.
_TITLE_CHARACTER, _DETAIL_CHARACTER = 7.3, 6.1
_HEIGHTS = {"op": 34, "module": 40, "tensor": 16}
_POINTS_PER_INCH = 72
_MARGIN = 4
_LARGE = 300

Point = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    """A pattern's geometry in pixels, from the top left.

    Attributes:
        boxes: Left, top, width and height.
        curves: For each arrow in the pattern's order, the points of a cubic spline.
        labels: The centre of each label.
    """

    width: float
    height: float
    boxes: list[tuple[float, float, float, float]]
    curves: list[list[Point]]
    labels: list[Point]


def lay_out(scenes: Iterable[Scene]) -> dict[Pattern, Layout]:
    """Layouts with room for the words of every scene. Empty if Graphviz cannot be run."""
    repeats = grouped((scene for scene in scenes if scene.boxes), lambda scene: scene.pattern)
    output = dot.run([_source(same) for same in repeats.values()], "plain") if repeats else ""
    placed = output.replace("\r", "").replace("\\\n", "").split("stop\n")[:-1]
    if len(placed) != len(repeats):
        return {}
    return {pattern: _read(pattern, text) for pattern, text in zip(repeats, placed, strict=True)}


def _width(box: Box) -> float:
    if box.kind == "tensor":
        return _DETAIL_CHARACTER * cell_len(box.title) + PADDING
    top = _TITLE_CHARACTER * cell_len(box.title)
    top += _DETAIL_CHARACTER * (cell_len(box.figure) + 2) if box.figure else 0
    return max(top, _DETAIL_CHARACTER * cell_len(box.detail)) + 2 * PADDING


def _source(scenes: Sequence[Scene]) -> str:
    first = scenes[0]
    # Graphviz's search for fewer crossings and straighter edges takes minutes on a whole model.
    effort = "nslimit=1 nslimit1=1 mclimit=0.1" if len(first.boxes) > _LARGE else ""
    lines = [
        f"digraph {{ graph [ranksep={0.16 if first.labels else 0.22} nodesep=0.2 {effort}]",
        'node [shape=box fixedsize=true label=""]',
        "edge [arrowhead=none fontname=Courier fontsize=10]",
    ]
    for place, boxes in enumerate(zip(*(scene.boxes for scene in scenes), strict=True)):
        width = max(map(_width, boxes)) / _POINTS_PER_INCH
        height = _HEIGHTS[boxes[0].kind] / _POINTS_PER_INCH
        lines.append(f"{place} [width={width:.3f} height={height:.3f}]")
    for tail, head, labelled in first.pattern[1]:
        room = max(cell_len(scene.arrows[tail, head]) for scene in scenes) + 2
        lines.append(f"{tail} -> {head}" + (f" [label={'x' * room}]" if labelled else ""))
    return "\n".join([*lines, "}\n"])


def _read(pattern: Pattern, plain: str) -> Layout:
    (_, _, *size), *rows = (line.split() for line in plain.splitlines())
    width, height = (float(value) * _POINTS_PER_INCH for value in size)

    def point(x: str, y: str) -> Point:
        left, up = float(x) * _POINTS_PER_INCH, float(y) * _POINTS_PER_INCH
        return left + _MARGIN, height - up + _MARGIN

    boxes, edges = {}, {}
    for kind, *fields in rows:
        if kind == "node":
            x, y = point(*fields[1:3])
            wide, high = (float(value) * _POINTS_PER_INCH for value in fields[3:5])
            boxes[int(fields[0])] = x - wide / 2, y - high / 2, wide, high
        else:
            end = 3 + 2 * int(fields[2])
            curve = [point(*fields[at : at + 2]) for at in range(3, end, 2)]
            label = point(*fields[end + 1 : end + 3]) if len(fields) > end + 2 else curve[0]
            edges[int(fields[0]), int(fields[1])] = curve, label

    def route(tail: int, head: int) -> tuple[list[Point], Point]:
        """Graphviz leaves out an edge that it fails to route. A straight line stands in."""
        if (tail, head) in edges:
            return edges[tail, head]
        (x0, y0, w0, h0), (x1, y1, w1, _) = boxes[tail], boxes[head]
        start, stop = (x0 + w0 / 2, y0 + h0), (x1 + w1 / 2, y1)
        return [start, start, stop, stop], ((start[0] + stop[0]) / 2, (start[1] + stop[1]) / 2)

    return Layout(
        width + 2 * _MARGIN,
        height + 2 * _MARGIN,
        [boxes[place] for place in range(len(boxes))],
        [route(tail, head)[0] for tail, head, _ in pattern[1]],
        [route(tail, head)[1] for tail, head, labelled in pattern[1] if labelled],
    )
