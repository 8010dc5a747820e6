"""What the page's script reads: every site's words, the modules, and each node's lineage.

Rows are lists, and each string is stored once and named by its position, to keep the page small.
``assets/data.js`` names the columns.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otxgraph.analysis.attribution.rows import KernelRow, TimedRewriteRow
from otxgraph.analysis.diff.lives import Life
from otxgraph.common.units import amount, duration
from otxgraph.model.graph import Place
from otxgraph.report.drawing import svg
from otxgraph.report.drawing.layout import Layout
from otxgraph.report.drawing.scene import Pattern, Scene
from otxgraph.report.page.overview import Sheet
from otxgraph.report.page.sites import Site
from otxgraph.report.page.view import View, fate_of
from otxgraph.report.text import percent, printable, shape
from otxgraph.report.words.gains import made_by
from otxgraph.report.words.source import where

_ABSENT, _INPUT, _CONSTANT = -1, -2, -3
_SHORT_PATH = 12
_KERNEL_NOISE = ("void ", "onnxruntime::", "contrib::", "cuda::", "detail::")


class _Node(NamedTuple):
    """A :class:`Life`. ``home`` is the module that draws it, and the last two are tensors."""

    op: int
    name_in_file: int
    reason: int
    fate: int
    scope: int
    line: int
    code: int
    names: list[int | None]
    times: list[int]
    made_by: int | None
    taken_by: int | None
    duplicate: int | None
    sources: list[int]
    into: list[int]
    home: int | None
    inputs: list[int]
    outputs: list[int]


def kernel_cells(op: str, kernel: KernelRow) -> list[str]:
    """Its op, its full name and line, a short name, its time, and Nsight Compute's readings."""
    name = kernel.name
    for noise in _KERNEL_NOISE:
        name = name.replace(noise, "")
    shares = kernel.occupancy_percent, kernel.sm_percent, kernel.dram_percent
    readings = [*(percent(share, 100) for share in shares), amount(kernel.dram_bytes, "B")]
    full = f"{kernel.name} at {where(kernel, code=True)}" if kernel.source else kernel.name
    return [op, full, name, duration(kernel.duration_us), *readings]


class PageData:
    """Collects the data. ``blanks`` has one SVG for each pattern, for the script to fill in."""

    def __init__(self, view: View, layouts: Mapping[Pattern, Layout]) -> None:
        self._view, self._layouts = view, layouts
        self._strings: dict[str, int] = {}
        self._patterns: dict[Pattern, int] = {}
        self.blanks: list[str] = []

    def build(self, sites: Iterable[Site], sheets: list[Sheet], homes: dict[str, int]) -> object:
        view = self._view
        tensors = self._tensors()
        places = {name: place for place, name in enumerate(tensors)}
        data = {
            "levels": view.levels,
            "sites": {site.anchor: self._site(site) for site in sites},
            "modules": [
                [*self._all([sheet.label, sheet.summary]), sheet.parent, self._figure(sheet.scene)]
                for sheet in sheets
            ],
            "nodes": [self._node(life, places, homes) for life in view.lives.all],
            "tensors": list(tensors.values()),
            "rewrites": list(map(self._rewrite, view.result.rewrites)),
            "loaded": self._loaded(),
        }
        return data | {"strings": self._packed()}

    def _packed(self) -> list[object]:
        """A name is stored as the position of its module's path, and the rest."""
        paths: dict[str, int] = {}
        packed: list[object] = []
        for string in map(printable, self._strings):
            path, slash, rest = string.rpartition("/")
            if len(path) < _SHORT_PATH:
                packed.append(string)
            else:
                place = paths.setdefault(path + slash, len(self._strings) + len(paths))
                packed.append([place, rest])
        return [*packed, *paths]

    def _all(self, strings: Iterable[str]) -> list[int]:
        return list(map(self._one, strings))

    def _one(self, string: str) -> int:
        return self._strings.setdefault(string, len(self._strings))

    def _figure(self, scene: Scene) -> list[object] | None:
        """Without a layout the boxes are still given, and the script lists them."""
        if not scene.boxes:
            return None
        if (layout := self._layouts.get(scene.pattern)) and scene.pattern not in self._patterns:
            self._patterns[scene.pattern] = len(self.blanks)
            self.blanks.append(svg.inline(scene.blank(), layout))
        boxes = [
            self._all([b.classes, b.target, b.link, b.tip, b.title, b.figure, b.detail])
            for b in scene.boxes
        ]
        return [self._patterns.get(scene.pattern), self._all(scene.labels), boxes]

    def _site(self, site: Site) -> list[object]:
        panes = [
            [
                self._one(pane.caption),
                self._figure(pane.scene),
                [self._all(kernel_cells(*kernel)) for kernel in pane.kernels],
            ]
            for pane in site.panes
        ]
        return [self._one(site.name), *self._source(site.place), panes]

    def _source(self, place: Place) -> list[int]:
        """Its class, file and line, and the code there. Both are empty if it has none."""
        return self._all([where(place), place.source.code] if place.source else ["", ""])

    def _node(self, life: Life, tensors: dict[str, int], homes: dict[str, int]) -> _Node:
        view = self._view
        level, name = [*life.names.items()][-1]
        node = view.graph(level).nodes[name]
        times = [view.times(at).get(life.names.get(at, "")) for at in view.levels]
        first = life.names.get(view.first, name)
        place = view.place(level, name)
        line, code = self._source(place)
        return _Node(
            op=self._one(life.op),
            name_in_file=self._one(view.in_file.get(first, first)),
            reason=self._one(life.reason),
            fate=self._one(fate_of(life)),
            scope=self._one(place.scope),
            line=line,
            code=code,
            names=[self._one(life.names[at]) if at in life.names else None for at in view.levels],
            times=self._all("" if time_us is None else duration(time_us) for time_us in times),
            made_by=life.made_by,
            taken_by=life.taken_by,
            duplicate=life.duplicate.index if life.duplicate else None,
            sources=[source.index for source in life.sources],
            into=[made.index for made in life.into],
            home=homes.get(name) if level == view.last else None,
            inputs=[tensors[tensor] for tensor in node["inputs"] if tensor in tensors],
            outputs=[tensors[tensor] for tensor in node["outputs"] if tensor in tensors],
        )

    def _tensors(self) -> dict[str, list[object]]:
        """Each tensor's type, and at each level the node that makes it or a negative code."""
        view = self._view
        types: dict[str, str] = {}
        sources: dict[str, list[int]] = {}
        for number, level in enumerate(view.levels):
            graph = view.graph(level)
            made = {
                tensor: view.life(level, name).index
                for name, node in graph.nodes(data=True)
                for tensor in node["outputs"]
                if tensor
            }
            described = [data for _, _, data in graph.edges(data=True)]
            for kind, code in (("outputs", None), ("inputs", _INPUT), ("initializers", _CONSTANT)):
                described += graph.graph[kind].values()
                if code:
                    made |= {data["tensor"]: code for data in graph.graph[kind].values()}
            for data in described:
                if not types.get(data["tensor"]):
                    types[data["tensor"]] = f"{data['dtype'] or ''} {shape(data['shape'])}".strip()
            for tensor, source in made.items():
                sources.setdefault(tensor, [_ABSENT] * len(view.levels))[number] = source
        return {
            name: [*self._all([name, types.get(name, "")]), makers]
            for name, makers in sources.items()
        }

    def _rewrite(self, row: TimedRewriteRow) -> list[object]:
        return [*self._all([row.kind, made_by(row.optimizers)]), row.gain_row]

    def _loaded(self) -> list[list[object]]:
        """Nodes of the file that ORT replaced or dropped as it loaded it."""
        view = self._view
        rows: list[list[object]] = []
        for node in view.result.lineage.nodes:
            if node.steps and (step := node.steps[0]).level == view.first:
                words = self._all([node.name, node.op, f"{step.fate} {step.detail}".strip()])
                rows.append([*words, [view.life(view.first, name).index for name in step.into]])
        return rows
