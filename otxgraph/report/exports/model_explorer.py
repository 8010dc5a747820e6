"""Files for Model Explorer, which finds nodes by name, so names are kept exactly."""

import json
from collections.abc import Iterator, Mapping

from otxgraph.analysis.diff.lives import Life
from otxgraph.common.groups import connected
from otxgraph.report.page.overview import module_paths
from otxgraph.report.page.view import View
from otxgraph.report.templating import light_colours
from otxgraph.report.text import printable, shape


def for_model_explorer(view: View) -> dict[str, str]:
    """The graphs before and after, the mapping between their nodes, and their times.

    The graphs come too, because the user has no file of the optimized one with these names.
    """
    levels = {"before": view.first, "after": view.last}
    files: dict[str, object] = {
        "graphs": {
            "label": printable(view.result.model),
            "graphs": [{"id": side, "nodes": [*_nodes(view, at)]} for side, at in levels.items()],
        },
        "mapping": {
            "type": "sync_navigation",
            "mappingEntries": _mapping(view),
            "disableMappingFallback": True,
        },
    }
    colours = light_colours()
    ends = [{"stop": 0, "bgColor": colours["heat1"]}, {"stop": 1, "bgColor": colours["heat5"]}]
    if view.times(view.first):
        files["times"] = {
            side: {
                "name": "time (µs)",
                "results": {name: {"value": round(us, 2)} for name, us in view.times(at).items()},
                "gradient": ends,
            }
            for side, at in levels.items()
        }
    return {f"explorer-{name}.json": json.dumps(data) for name, data in files.items()}


def _nodes(view: View, level: str) -> Iterator[dict[str, object]]:
    graph, paths = view.graph(level), module_paths(view, level)
    for name, node in graph.nodes(data=True):
        attributes = {"name": name, **node["attributes"]}
        if view.life(level, name).made_by is not None:
            attributes["origins"] = ", ".join(view.origin_names(level, name))
        edges = [
            {
                "sourceNodeId": source,
                "sourceNodeOutputId": str(graph.nodes[source]["outputs"].index(edge["tensor"])),
                "targetNodeInputId": "implicit" if edge["slot"] is None else str(edge["slot"]),
            }
            for source, _, edge in graph.in_edges(name, data=True)
        ]
        shapes = {edge["tensor"]: edge["shape"] for *_, edge in graph.out_edges(name, data=True)}
        outputs = [{"tensor_name": t, "shape": shape(shapes.get(t))} for t in node["outputs"]]
        yield {
            "id": name,
            "label": printable(node["op"]),
            "namespace": printable("/".join(paths[name])),
            "attrs": _pairs(attributes),
            "incomingEdges": edges,
            "outputsMetadata": [{"id": str(n), "attrs": _pairs(o)} for n, o in enumerate(outputs)],
        }


def _pairs(values: Mapping[str, object]) -> list[dict[str, str]]:
    return [{"key": printable(k), "value": printable(v)} for k, v in values.items() if v != ""]


def _mapping(view: View) -> list[dict[str, list[str]]]:
    """Which nodes became which. Entries that share a node merge, as Model Explorer requires."""
    baseline = (life for life in view.lives.all if life.made_by is None)
    links = [(life, end) for life in baseline for end in view.lives.fates(life)]
    linked = sorted({life for link in links for life in link}, key=lambda life: life.index)

    def names(group: list[Life], level: str) -> list[str]:
        return [life.names[level] for life in group if level in life.names]

    return [
        {"leftNodeIds": names(group, view.first), "rightNodeIds": names(group, view.last)}
        for group in connected(linked, links)
    ]
