"""Writing DOT, and running Graphviz on it."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import graphviz

from otxgraph.report.drawing.scene import Scene
from otxgraph.report.templating import light_colours
from otxgraph.report.text import printable

TIMEOUT_S = 180
NO_ENGINE = "Install Graphviz, as with `apt-get install graphviz`; pygraphviz's copy does not load"
# A process of its own can be stopped, and keeps Fontconfig's complaints off the terminal.
_PYGRAPHVIZ = """import sys, pygraphviz
for source in sys.stdin.buffer.read().decode().split("\\0"):
    sys.stdout.buffer.write(pygraphviz.AGraph(string=source).draw(format=sys.argv[1], prog="dot"))
"""


def layout_engine() -> str | None:
    """The system's ``dot``, else the Graphviz that pygraphviz bundles, else None."""
    if shutil.which("dot"):
        return "dot"
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        return None
    return "pygraphviz"


def why_not_drawn() -> str:
    return "Graphviz failed or did not finish" if layout_engine() else NO_ENGINE


def not_drawn_warning() -> str:
    return f"Graphs were not drawn. {why_not_drawn()}."


def run(sources: Sequence[str], output_format: str) -> str:
    """Graphviz's output for each graph in turn. Empty if it cannot be run, or does not end."""
    engine = layout_engine()
    if engine is None:
        return ""
    if engine == "dot":
        command, text = ["dot", f"-T{output_format}"], "".join(sources)
    else:
        command, text = [sys.executable, "-P", "-c", _PYGRAPHVIZ, output_format], "\0".join(sources)
    try:
        # The status is no guide: dot exits with 1 after some warnings, having drawn everything.
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=TIMEOUT_S)
        return done.stdout.decode()
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ""


def render(source: str) -> str | None:
    """Graphviz's own SVG, fit to stand in a page. None if it cannot be drawn."""
    text = run([source], "svg")
    if "</svg>" not in text:
        return None
    # Graphviz's ids would repeat on a page, and its titles are only synthetic ids.
    text = text[text.index("<svg") :]
    text = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", text, flags=re.S)
    return re.sub(r'(?<=<g) id="\w+"', "", text)


def label(*lines: str) -> Any:
    """Lines as a label, in which DOT reads no backslash, leading < or HTML entity as its own."""
    escaped = (
        printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line
    )
    return graphviz.nohtml("\\n".join(escaped))


def source(title: str, panes: Sequence[tuple[str, Scene]]) -> str:
    """Scenes as DOT with their full names, each under its heading."""
    colours = light_colours()
    font = {"fontname": "monospace", "fontsize": "10"}
    graph = graphviz.Digraph(
        graph_attr=font | {"label": label(title), "labelloc": "t"},
        node_attr=font | {"shape": "box", "style": "rounded,filled"},
        edge_attr=font | {"fontsize": "9", "arrowsize": "0.6"},
    )
    for number, (heading, scene) in enumerate(panes):
        # Synthetic ids, because a name such as onnx::MatMul_1 would parse as a port.
        ids = [f"n{number}_{place}" for place in range(len(scene.boxes))]
        with graph.subgraph(name=f"cluster_{number}") as pane:
            pane.attr(label=label(heading), color=colours["line"])
            for name, box in zip(ids, scene.boxes, strict=True):
                if box.kind == "tensor":
                    pane.node(name, label(box.tip), shape="plain", style="")
                else:
                    words = label(f"{box.title}  {box.figure}".strip(), box.tip)
                    fill = colours[f"heat{box.heat}"]
                    pane.node(name, words, fillcolor=fill, penwidth="2" if box.marked else "1")
            for (tail, head), words in scene.arrows.items():
                pane.edge(ids[tail], ids[head], label(f" {words}"))
    return str(graph.source)
