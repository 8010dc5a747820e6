"""An engine as SVG: layers coloured by precision, tensors with their formats, and times."""

import itertools
from typing import Any

import graphviz

from otxgraph.analysis.results.records import Record
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import duration
from otxgraph.report.drawing import dot
from otxgraph.report.text import printable, shape, shorten
from otxgraph.trt.report import words as trt_words
from otxgraph.trt.results import EngineLayers

# Fill and line. The precision is also written in each box.
_COLOURS = {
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


def why_not_drawn() -> str:
    return "Graphviz failed on it; try a newer version" if dot.layout_engine() else dot.NO_ENGINE


def draw_engine(engine: EngineLayers) -> str:
    """A file that stands alone.

    Raises:
        OtxgraphError: Graphviz is missing or fails.
    """
    result = engine.to_dict()
    svg = dot.render(engine_dot(engine, result))
    if svg is None:
        raise OtxgraphError(f"{result['files'][0]}: cannot be drawn. {why_not_drawn()}.")
    return svg


def engine_dot(engine: EngineLayers, result: Record) -> str:
    """DOT source, given the engine's ``to_dict()``.

    Ids are synthetic, because a name such as onnx::MatMul_1 would parse as a port.
    """
    font = {"fontname": "monospace", "fontsize": "10"}
    heading = {"label": dot.label(*_title(result)), "labelloc": "t"}
    drawing = graphviz.Digraph(
        graph_attr=font | heading | {"ranksep": "0.25", "pad": "0.3", "nslimit": "10"},
        node_attr=font | {"shape": "box", "style": "rounded,filled", "margin": "0.18,0.06"},
        edge_attr=font | {"fontsize": "9", "arrowsize": "0.6"},
    )
    slowest = max(layer["time_us"] or 0 for layer in result["layers"])
    for region, run in itertools.groupby(enumerate(result["layers"]), lambda row: row[1]["region"]):
        rows = list(run)
        framed = region is not None and len(rows) <= _LARGEST_FRAME
        with drawing.subgraph(name=f"{'cluster' if framed else 'run'}_{rows[0][0]}") as part:
            if framed:
                part.attr(label=f"Myelin region {region}", labeljust="l", color=_OTHER[1])
            for number, layer in rows:
                _box(part, number, layer, result["layer_us"], slowest)
    _connect(drawing, engine, result)
    return str(drawing.source)


def _connect(drawing: Any, engine: EngineLayers, result: Record) -> None:
    layers, graph = result["layers"], engine.graph()
    numbers = {layer["name"]: number for number, layer in enumerate(layers)}
    inputs, outputs = (
        {tensor["tensor"] for tensor in graph.graph[side].values()}
        for side in ("inputs", "outputs")
    )
    counter = itertools.count()

    def tag(words: str, outline: str) -> str:
        key = f"t{next(counter)}"
        drawing.node(key, dot.label(shorten(words, _NAME_WIDTH)), shape=outline, style="")
        return key

    depth: list[int] = []
    ovals: dict[str, tuple[str, int]] = {}
    for number, layer in enumerate(layers):
        key, ports = f"n{number}", {port["name"]: port for port in layer["inputs"]}
        edges = graph.in_edges(layer["name"], data=True)
        sources = dict.fromkeys((numbers[source], data["tensor"]) for source, _, data in edges)
        depth.append(1 + max((depth[source] for source, _ in sources), default=0))
        for source, tensor in sources:
            far = depth[number] - depth[source] > _LONGEST_EDGE
            _arrow(
                drawing,
                tag(f"from #{source}", "plain") if far else f"n{source}",
                key,
                ports[tensor],
            )
        for tensor in filter(inputs.__contains__, ports):
            if tensor not in ovals or abs(depth[number] - ovals[tensor][1]) > _LONGEST_EDGE:
                ovals[tensor] = tag(tensor, "oval"), depth[number]
            _arrow(drawing, ovals[tensor][0], key, ports[tensor])
        for port in layer["outputs"]:
            if port["name"] in outputs:
                _arrow(drawing, key, tag(port["name"], "oval"), port)
        # A layer without tensors would drift to the top; hang it under the one that ran before.
        if number and not (layer["inputs"] or layer["outputs"]):
            drawing.edge(f"n{number - 1}", key, style="dotted")


def _title(result: Record) -> list[str]:
    lines = [shorten(result["files"][0], 70), trt_words.setting(result), *trt_words.timing(result)]
    if result["samples"] == 1:
        lines.append("Single-sample profile: each layer was timed once")
    if not result["detailed"]:
        lines.append("No detail: the arrows show the order of execution only")
    return [*lines, " "]


def _box(drawing: Any, number: int, layer: Record, total_us: float | None, slowest: float) -> None:
    role, time_us = layer["role"], layer["time_us"]
    head = f"#{number} {'Q/DQ' if role == 'qdq' else layer['op']}"
    if role == "compute" and layer["precision"]:
        head += f"  {layer['precision']}"
    figures = ""
    if total_us and time_us is not None and (time_us or role != "idle"):
        bar = "█" * round(_BAR * time_us / slowest)
        figures = f"{duration(time_us)}  {time_us / total_us:.1%} {bar}".rstrip()
    members = [shorten(node["name"], _NAME_WIDTH) for node in layer["nodes"]]
    if len(members) > _MEMBERS:
        members[_MEMBERS - 1 :] = [f"and {len(members) - _MEMBERS + 1} more nodes"]
    if not members and not layer["name"].startswith("Reformatting CopyNode"):
        members = [shorten(layer["name"], _NAME_WIDTH)]
    fill, line = _COLOURS.get(layer["precision"], _OTHER)
    style = {"fillcolor": fill, "color": line}
    if role == "idle":
        style = {"style": "rounded,dashed", "color": _OTHER[1], "fontcolor": _OTHER[1]}
    elif role != "compute":
        style = {"style": "filled", "fillcolor": "#fbf3b5", "color": _OTHER[1]}
    # Graphviz resolves a tooltip's backslashes twice, and older versions limit a string's length.
    tip = printable(f"{layer['name'][:1000]} | {layer['type']} {layer['tactic'][:500]}")
    tip = dot.label(tip.replace("\\", "\\\\"))
    drawing.node(f"n{number}", dot.label(head, figures, *members), tooltip=tip, **style)


def _arrow(drawing: Any, tail: str, head: str, port: Record) -> None:
    colour = _COLOURS.get(port["dtype"], _OTHER)[1]
    form = f" {port['dtype'] or 'unknown'} {port['layout']}".rstrip()
    words = dot.label(f" {shape(port['shape'])}", form)
    drawing.edge(tail, head, words, color=colour, fontcolor=colour)
