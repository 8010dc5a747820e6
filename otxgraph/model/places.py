"""The one place in the user's code that stands for several nodes."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node, Place


def place_of(nodes: Iterable[Node]) -> Place:
    """The place of their matrix product or convolution, else the one that most of them have.

    Give it nodes of the file's graph. ``Lineage.place`` does so for the nodes of any level.
    """
    found = list(nodes)
    known = [node for node in found if node.source] or [node for node in found if node.scope]
    main = [node for node in known if node.op in ops.ANCHORS or node.op in ops.HEAVY] or known
    # A tie goes to the last: to a Gelu, and not to the Add of its bias.
    places = Counter(node.place for node in reversed(main))
    return max(places, key=places.__getitem__, default=Place())


def without_source(graph: Graph) -> Graph:
    """A copy that names no class, file or line of code."""
    nodes = [replace(node, module_class="", source=None) for node in graph.nodes]
    return replace(graph, nodes=nodes)
