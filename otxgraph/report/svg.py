"""Drawing a few nodes of a graph with Graphviz."""

import re
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import graphviz

from otxgraph.analysis.results import Record
from otxgraph.report.text import duration, printable, shape, shorten

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 30
NO_ENGINE = "Install Graphviz; the copy in pygraphviz needs GLib and X11 libraries on Linux"
_NAME_WIDTH = 34


def layout_engine() -> str | None:
    """The system's ``dot``, else the Graphviz that pygraphviz bundles, else None."""
    if shutil.which("dot"):
        return "dot"
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        return None
    return "pygraphviz"


def draw(graph: "nx.MultiDiGraph[str]", members: Sequence[Record]) -> str | None:
    """SVG of some nodes and the tensors around them, or None if Graphviz cannot draw it."""
    dot = _to_dot(graph, members[:MAX_NODES])
    engine = layout_engine()
    try:
        if engine == "dot":
            svg: bytes = dot.pipe(format="svg", quiet=True)
        elif engine == "pygraphviz":
            import pygraphviz

            svg = pygraphviz.AGraph(string=dot.source).draw(format="svg", prog="dot")
        else:
            return None
    except (OSError, ValueError, graphviz.CalledProcessError, graphviz.ExecutableNotFound):
        return None
    text = svg.decode()
    # Graphviz's ids would repeat on a page, and its titles are only our synthetic ids.
    text = re.sub(
        r"<!--.*?-->\n?|<title>.*?</title>\n?", "", text[text.index("<svg") :], flags=re.S
    )
    return re.sub(r'(?<=<g) id="\w+"', "", text)


def _label(*lines: str) -> Any:
    """DOT reads backslashes, a leading < and HTML entities in a label."""
    escaped = (
        printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line
    )
    return graphviz.nohtml("\\n".join(escaped))


def _to_dot(graph: "nx.MultiDiGraph[str]", members: Sequence[Record]) -> Any:
    font = {"fontname": "monospace", "fontsize": "10"}
    dot = graphviz.Digraph(
        graph_attr={"bgcolor": "transparent", "ranksep": "0.2", "nodesep": "0.25"},
        node_attr=font | {"shape": "box", "style": "rounded,filled", "height": "0.3"},
        edge_attr=font | {"fontsize": "9", "arrowsize": "0.6"},
    )
    # Synthetic ids, because a name such as onnx::MatMul_1 would parse as a port.
    ids = {member["name"]: f"n{index}" for index, member in enumerate(members)}
    ends: dict[tuple[str, str], str] = {}

    def outside(side: str, tensor: str) -> str:
        if (side, tensor) not in ends:
            ends[side, tensor] = f"t{len(ends)}"
            label = _label(shorten(tensor, _NAME_WIDTH))
            dot.node(ends[side, tensor], label, style="", shape="plain", **{"class": "tensor"})
        return ends[side, tensor]

    def connect(tail: str, head: str, data: Record) -> None:
        dot.edge(tail, head, _label(f" {shape(data['shape'])}"))

    for member in members:
        name, node = member["name"], graph.nodes[member["name"]]
        time = "" if member.get("time_us") is None else f"  {duration(member['time_us'])}"
        label = _label(member["op"] + time, shorten(name, _NAME_WIDTH))
        dot.node(ids[name], label, fillcolor="white", **{"class": "op"})
        for source, _, data in graph.in_edges(name, data=True):
            connect(ids.get(source) or outside("in", data["tensor"]), ids[name], data)
        for tensor in node["inputs"]:
            if tensor in graph.graph["inputs"]:
                connect(outside("in", tensor), ids[name], graph.graph["inputs"][tensor])
        leaving = {d["tensor"]: d for _, to, d in graph.out_edges(name, data=True) if to not in ids}
        leaving |= {
            t: graph.graph["outputs"][t] for t in node["outputs"] if t in graph.graph["outputs"]
        }
        for tensor, data in leaving.items():
            connect(ids[name], outside("out", tensor), data)
    return dot
