"""Files for Model Explorer and Netron. Both find nodes by name, so names are kept exactly."""

import json
from collections import Counter
from collections.abc import Iterator

from networkx.utils import UnionFind

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import duration
from otxgraph.report import sentences
from otxgraph.report.page import answer
from otxgraph.report.page.overview import module_paths
from otxgraph.report.page.view import Life, View
from otxgraph.report.templating import light_colours
from otxgraph.report.text import printable, shape, tally


def for_model_explorer(view: View) -> dict[str, str]:
    """The graphs before and after, the mapping between their nodes, and their times.

    The graphs come too, because the user has no file of the optimized one with these names.
    """
    levels = {"before": view.first, "after": view.last}
    files: dict[str, object] = {
        "graphs": {
            "label": printable(view.result["model"]),
            "graphs": [{"id": side, "nodes": _nodes(view, at)} for side, at in levels.items()],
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
    return {f"explorer-{name}.json": json.dumps(content) for name, content in files.items()}


def _nodes(view: View, level: str) -> list[Record]:
    graph, paths = view.graph(level), module_paths(view, level)
    nodes = []
    for name, node in graph.nodes(data=True):
        attributes = {"name": name, **node["attributes"]}
        if (life := view.life(level, name)).made_by is not None:
            attributes["origins"] = ", ".join(map(view.file_name, view.origins(life)))
        shapes = {data["tensor"]: data["shape"] for *_, data in graph.out_edges(name, data=True)}
        nodes.append(
            {
                "id": name,
                "label": printable(node["op"]),
                "namespace": printable("/".join(paths[name])),
                "attrs": _pairs(attributes),
                "incomingEdges": [
                    {
                        "sourceNodeId": source,
                        "sourceNodeOutputId": str(
                            graph.nodes[source]["outputs"].index(d["tensor"])
                        ),
                        "targetNodeInputId": "implicit" if d["slot"] is None else str(d["slot"]),
                    }
                    for source, _, d in graph.in_edges(name, data=True)
                ],
                "outputsMetadata": [
                    {
                        "id": str(slot),
                        "attrs": _pairs(
                            {"tensor_name": tensor, "shape": shape(shapes.get(tensor))}
                        ),
                    }
                    for slot, tensor in enumerate(node["outputs"])
                ],
            }
        )
    return nodes


def _pairs(values: Record) -> list[Record]:
    return [{"key": printable(k), "value": printable(v)} for k, v in values.items() if v != ""]


def _mapping(view: View) -> list[Record]:
    """Model Explorer takes each node to be in one entry only, so entries that share one merge."""
    fates = {life: view.fates(life) for life in view.lives if view.first in life.names}
    related: UnionFind[Life] = UnionFind()
    for life, ends in fates.items():
        if ends:
            related.union(life, *ends)
    groups = (sorted(group, key=lambda life: life.index) for group in related.to_sets())
    return [
        {
            f"{side}NodeIds": [life.names[level] for life in group if level in life.names]
            for side, level in (("left", view.first), ("right", view.last))
        }
        for group in sorted(groups, key=lambda group: group[0].index)
    ]


def for_netron(view: View) -> dict[str, str]:
    """An attachment for the user's own file: each node's time, and what becomes of it."""
    result = view.result
    summary = {"result": sentences.headline(result), "measured on": sentences.setting(result)}
    summary["outputs"] = answer.outputs(result)
    metadata = [_item("model", "", f"otxgraph {key}", text) for key, text in summary.items()]
    metrics = []
    for life, kind, target in _netron_targets(view):
        history, fates = view.history(life), view.fates(life)
        fate = tally(end.op for end in fates) if history else "unchanged"
        fate += f" ({life.fate})" if life.fate and not life.into else ""
        metadata.append(_item(kind, target, "becomes", fate))
        if optimizers := dict.fromkeys(name for row in history for name in row["optimizers"]):
            metadata.append(_item(kind, target, "optimizers", ", ".join(optimizers)))
        if (before_us := view.times(view.first).get(life.names[view.first])) is not None:
            metrics.append(_item(kind, target, "time before", duration(before_us)))
        after = [view.times(view.last).get(end.names[view.last]) for end in fates]
        if known := [time_us for time_us in after if time_us is not None]:
            whose = f" for all of {fate}" if history else ""
            metrics.append(_item(kind, target, "time after", duration(sum(known)) + whose))
    attachment = {"signature": "netron:attachment", "metadata": metadata, "metrics": metrics}
    return {"netron.json": json.dumps(attachment)}


def _netron_targets(view: View) -> Iterator[tuple[Life, str, str]]:
    """Netron matches a name's first line. A node without one of its own goes by its output."""
    nodes = view.graph(view.first).nodes
    lines = {name: original.partition("\n")[0] for name, original in view.in_file.items()}
    uses = Counter(lines.values())
    for name in nodes:
        if (line := lines.get(name)) and uses[line] == 1:
            yield view.life(view.first, name), "node", line
        elif output := next(filter(None, nodes[name]["outputs"]), None):
            yield view.life(view.first, name), "value", output.partition("\n")[0]


def _item(kind: str, target: str, name: str, text: str) -> Record:
    return {"kind": kind, "target": target, "name": name, "value": printable(text)}
