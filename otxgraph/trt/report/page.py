"""Engines as one page, with no script and no request, and as SVG coloured by precision."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import graphviz

from otxgraph.common.files import write_atomically
from otxgraph.common.groups import grouped
from otxgraph.common.units import duration
from otxgraph.model.graph import Graph
from otxgraph.report.drawing import dot, svg
from otxgraph.report.drawing.scene import Member
from otxgraph.report.templating import REPORT_FILE, plain_page
from otxgraph.report.text import printable, shape, shorten, times
from otxgraph.trt import rows
from otxgraph.trt.analysis.origins import Mapped
from otxgraph.trt.engine import Port
from otxgraph.trt.report import words

# Fill and line. The precision is also written in each box.
_COLOURS: dict[str | None, tuple[str, str]] = {
    "float32": ("#fbdcc4", "#b94a00"),
    "float16": ("#d3e9f8", "#0b62b8"),
    "bfloat16": ("#e0e0fa", "#4b46b0"),
    "int8": ("#c9eedf", "#007a59"),
    "float8": ("#f4dbe9", "#a84a7f"),
}
_OTHER = ("#eeeeee", "#666666")
_NAME_WIDTH, _MEMBERS, _BAR = 44, 5, 12
# dot takes minutes over edges that pass hundreds of layers, as an attention mask's do, and over
# a frame around as many. Such an edge becomes a tag that names its source.
_LONGEST_EDGE, _LARGEST_FRAME = 16, 60
_DRAWN_KINDS = 20
_Panes = dict[str, str | None]  # Drawings by their titles.


class _Side(NamedTuple):
    label: str
    engine: rows.EngineRow
    svg: str | None
    kinds: dict[str, _Panes]


def write_engines(
    result: rows.LayersResult | rows.EngineComparisonResult,
    sides: list[tuple[str, rows.EngineRow, Mapped]],
    directory: Path,
) -> None:
    """Write the page of one or two labelled engines. What it lacks is added to the warnings."""
    drawn = [
        _Side(label, engine, draw_engine(engine, mapped.graph), _draw_kinds(engine, mapped))
        for label, engine, mapped in sides
    ]
    if any(side.svg is None for side in drawn):
        result.warnings.append(dot.not_drawn_warning())
    page = plain_page("trt.html.j2", result=result, sides=drawn, words=words)
    write_atomically(directory / REPORT_FILE, page)


def _draw_kinds(engine: rows.EngineRow, mapped: Mapped) -> dict[str, _Panes]:
    """Where the model is known, the first site of each kind of rewrite, by its heading."""
    if not mapped.model:
        return {}
    model, graph = mapped.model.to_networkx(), mapped.graph.to_networkx()
    time_us = {layer.name: layer.time_us for layer in engine.layers}
    rewrites = (rewrite for rewrite in engine.rewrites if rewrite.before and rewrite.after)
    drawn = {}
    for kind, sites in list(grouped(rewrites, lambda rewrite: rewrite.kind).items())[:_DRAWN_KINDS]:
        before = [Member(node.name, node.op) for node in sites[0].before]
        after = [Member(node.name, node.op, time_us[node.name]) for node in sites[0].after]
        panes = {"ONNX": svg.draw(model, before), "TensorRT": svg.draw(graph, after)}
        drawn[times(kind, len(sites))] = panes
    return drawn


def draw_engine(engine: rows.EngineSummary, graph: Graph) -> str | None:
    """SVG that stands alone, or None if Graphviz is missing or fails.

    Ids are synthetic, because a name such as onnx::MatMul_1 would parse as a port.
    """
    font = {"fontname": "monospace", "fontsize": "10"}
    heading = {"label": dot.label(*_title(engine)), "labelloc": "t"}
    drawing = graphviz.Digraph(
        graph_attr=font | heading | {"ranksep": "0.25", "pad": "0.3", "nslimit": "10"},
        node_attr=font | {"shape": "box", "style": "rounded,filled", "margin": "0.18,0.06"},
        edge_attr=font | {"fontsize": "9", "arrowsize": "0.6"},
    )
    slowest = max(layer.time_us or 0 for layer in engine.layers)
    for region, run in itertools.groupby(enumerate(engine.layers), lambda row: row[1].region):
        numbered = list(run)
        framed = region is not None and len(numbered) <= _LARGEST_FRAME
        with drawing.subgraph(name=f"{'cluster' if framed else 'run'}_{numbered[0][0]}") as part:
            if framed:
                part.attr(label=f"Myelin region {region}", labeljust="l", color=_OTHER[1])
            for number, layer in numbered:
                _box(part, number, layer, engine.layer_us, slowest)
    _connect(drawing, engine.layers, graph)
    return dot.render(str(drawing.source))


def _connect(drawing: Any, layers: list[rows.LayerRow], graph: Graph) -> None:
    inputs = {graph.tensors[key].name for key in graph.inputs}
    outputs = {graph.tensors[key].name for key in graph.outputs}
    network = graph.to_networkx()
    counter = itertools.count()

    def tag(text: str, outline: str) -> str:
        key = f"t{next(counter)}"
        drawing.node(key, dot.label(shorten(text, _NAME_WIDTH)), shape=outline, style="")
        return key

    depth: list[int] = []
    ovals: dict[str, tuple[str, int]] = {}
    for number, layer in enumerate(layers):
        key, ports = f"n{number}", {port.name: port for port in layer.inputs}
        edges = network.in_edges(layer.name, data=True)
        sources = dict.fromkeys((graph.position[tail], data["tensor"]) for tail, _, data in edges)
        depth.append(1 + max((depth[source] for source, _ in sources), default=0))
        for source, tensor in sources:
            far = depth[number] - depth[source] > _LONGEST_EDGE
            tail = tag(f"from #{source}", "plain") if far else f"n{source}"
            _arrow(drawing, tail, key, ports[tensor])
        for tensor in filter(inputs.__contains__, ports):
            if tensor not in ovals or abs(depth[number] - ovals[tensor][1]) > _LONGEST_EDGE:
                ovals[tensor] = tag(tensor, "oval"), depth[number]
            _arrow(drawing, ovals[tensor][0], key, ports[tensor])
        for port in layer.outputs:
            if port.name in outputs:
                _arrow(drawing, key, tag(port.name, "oval"), port)
        # A layer without tensors would drift to the top; hang it under the one that ran before.
        if number and not (layer.inputs or layer.outputs):
            drawing.edge(f"n{number - 1}", key, style="dotted")


def _title(engine: rows.EngineSummary) -> list[str]:
    lines = [shorten(engine.files[0], 70), words.setting(engine), *words.timing(engine)]
    if engine.samples == 1:
        lines.append("Single-sample profile: each layer was timed once")
    if not engine.detailed:
        lines.append("No detail: the arrows show the order of execution only")
    return [*lines, " "]


def _box(
    drawing: Any, number: int, layer: rows.LayerRow, total_us: float | None, slowest: float
) -> None:
    role, time_us = layer.role, layer.time_us
    head = f"#{number} {'Q/DQ' if role == 'qdq' else layer.op}"
    if role == "compute" and layer.precision:
        head += f"  {layer.precision}"
    figures = ""
    if total_us and time_us is not None and (time_us or role != "idle"):
        bar = "█" * round(_BAR * time_us / slowest)
        figures = f"{duration(time_us)}  {time_us / total_us:.1%} {bar}".rstrip()
    members = [shorten(node.name, _NAME_WIDTH) for node in layer.nodes]
    if len(members) > _MEMBERS:
        members[_MEMBERS - 1 :] = [f"and {len(members) - _MEMBERS + 1} more nodes"]
    if not members and not layer.name.startswith("Reformatting CopyNode"):
        members = [shorten(layer.name, _NAME_WIDTH)]
    fill, line = _COLOURS.get(layer.precision, _OTHER)
    style = {"fillcolor": fill, "color": line}
    if role == "idle":
        style = {"style": "rounded,dashed", "color": _OTHER[1], "fontcolor": _OTHER[1]}
    elif role != "compute":
        style = {"style": "filled", "fillcolor": "#fbf3b5", "color": _OTHER[1]}
    # Graphviz resolves a tooltip's backslashes twice, and older versions limit a string's length.
    tip = printable(f"{layer.name[:1000]} | {layer.type} {layer.tactic[:500]}")
    tip = dot.label(tip.replace("\\", "\\\\"))
    drawing.node(f"n{number}", dot.label(head, figures, *members), tooltip=tip, **style)


def _arrow(drawing: Any, tail: str, head: str, port: Port) -> None:
    colour = _COLOURS.get(port.dtype, _OTHER)[1]
    label = dot.label(f" {shape(port.shape)}", f" {port.form}")
    drawing.edge(tail, head, label, color=colour, fontcolor=colour)
