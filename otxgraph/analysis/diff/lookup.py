"""Finding a node by any name that it has: in the file, at some level, or in a profile."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from otxgraph.analysis.diff.lineage import Lineage, Vertex, node_fields
from otxgraph.analysis.diff.rows import MatchRow, NodeLineageRow
from otxgraph.model.graph import Graph

_PROFILE_SUFFIX = re.compile(r"_(kernel_time|fence_before|fence_after)$")


def find_node(lineage: Lineage, query: str, aliases: Mapping[str, str]) -> NodeLineageRow | None:
    """A node's lineage in both directions, or None if nothing has that name.

    Args:
        query: A node's name in any graph or in a profile, or else a tensor's name.
        aliases: The last graph's nodes by the names they have in the user's own sessions.
    """
    found = _locate(lineage, query, aliases)
    found = found or _locate(lineage, _PROFILE_SUFFIX.sub("", query), aliases)
    if not found:
        return None
    nodes = {name: lineage.nodes[name] for at in found for name in lineage.origins(*at)}
    executed = {name: lineage.executed[name] for at in found for name in lineage.into(*at)}
    matches = [
        MatchRow(*node_fields(lineage.graphs[level].by_name[name], ""), level)
        for level, name in found
    ]
    return NodeLineageRow(query, matches, list(nodes.values()), list(executed.values()))


def similar_names(lineage: Lineage, query: str) -> list[str]:
    """A few names that the user may have meant."""
    names = list({name: None for g in reversed(lineage.graphs.values()) for name in g.by_name})
    containing = [name for name in names if query.lower() in name.lower()]
    return containing[:3] or difflib.get_close_matches(query, names[:20_000], 3)


def _locate(lineage: Lineage, name: str, aliases: Mapping[str, str]) -> list[Vertex]:
    graphs, start = lineage.graphs, lineage.start
    first = graphs[start]
    if name in aliases and name not in first.by_name:
        return [(list(graphs)[-1], aliases[name])]
    having = [level for level, graph in graphs.items() if name in graph.by_name]
    found = [(level, name) for level in having if level in (start, having[-1])]
    # The file may give several nodes one name, in subgraphs or by mistake.
    found += [(start, node.name) for node in first.nodes if name and node.original_name == name]
    found = found or [(start, unnamed) for unnamed in _unnamed(first, name)]
    for level, graph in graphs.items():
        makers = (node for key, node in graph.producer.items() if graph.tensors[key].name == name)
        found = found or [(level, node.name) for node in makers]
    return found


def _unnamed(graph: Graph, name: str) -> Iterator[str]:
    """The unnamed nodes that a profile would call ``name``: by op and position in their graph."""
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for node in graph.nodes:
        if node.op != "Constant":
            if node.original_name == "" and name == f"{node.op}_{counts[node.parent, node.branch]}":
                yield node.name
            counts[node.parent, node.branch] += 1
