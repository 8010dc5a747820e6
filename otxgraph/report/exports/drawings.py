"""One rewrite, cluster, missed fusion or whole graph, as SVG or DOT."""

import re

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import count
from otxgraph.report.drawing import dot, svg
from otxgraph.report.drawing.scene import Scene, long_edges, neighbourhood
from otxgraph.report.page import groups, sites
from otxgraph.report.page.view import View
from otxgraph.report.sharing import from_home

Drawing = tuple[str, list[tuple[str, Scene]]]


def as_dot(view: View, what: str) -> str:
    return dot.source(*_drawing(view, what))


def as_svg(view: View, what: str) -> str:
    drawn = svg.standalone(*_drawing(view, what))
    if drawn is None and dot.layout_engine():
        raise OtxgraphError(
            f"{what}: Graphviz failed, or took over {dot.TIMEOUT_S} s. Draw a part of it, or use "
            "--dot or --export model-explorer."
        )
    if drawn is None:
        raise OtxgraphError(f"{what}: was not drawn. {dot.NO_ENGINE}. --dot needs neither.")
    return drawn


def of_site(title: str, site: sites.Site) -> Drawing:
    panes = [(f"{pane.title} at {pane.level}: {pane.caption}", pane.scene) for pane in site.panes]
    return f"{title} at {site.name}", panes


def _drawing(view: View, what: str) -> Drawing:
    """``what`` is an address on the page, or ``graph-LEVEL``."""
    result = view.result
    levels = [row.level for row in result.levels]
    if what.startswith("graph-") and (level := what.removeprefix("graph-")) in levels:
        return _graph(view, level)
    tables = {"rewrite": result.rewrites, "cluster": result.clusters, "fusion": result.gains}
    sizes = {kind: len(rows) for kind, rows in tables.items()}
    sizes |= {f"miss-{n}": len(sites.places_of(row)) for n, row in enumerate(result.missed)}
    found = re.fullmatch(r"(.+)-([0-9]{1,9})", what)
    if not found or int(found[2]) >= sizes.get(found[1], 0):
        known = [f"{kind}-0 to {kind}-{size - 1}" for kind, size in [*sizes.items()][:3] if size]
        known.append(f"graph-LEVEL ({', '.join(levels)})")
        raise OtxgraphError(f"{what}: is not in this capture. Use {'; '.join(known)}.")
    kind, index = found[1], int(found[2])
    if kind == "cluster":
        return of_site("Cluster", sites.cluster_site(view, index, whole=True))
    if kind.startswith("miss-"):
        number = int(kind.removeprefix("miss-"))
        return of_site("Missed fusion", sites.miss_site(view, number, index, whole=True))
    if kind == "fusion":
        index = int(groups.fusion_groups(view)[index].typical.anchor.removeprefix("rewrite-"))
    row = result.rewrites[index]
    return of_site(row.kind, sites.rewrite_site(view, index, row, whole=True))


def _graph(view: View, level: str) -> Drawing:
    source = view.history.same_as[level]
    graph = view.graph(source)
    lives = (view.life(source, name) for name in graph)
    members = [sites.member(view, source, life, marked=life.made_by is not None) for life in lives]
    heading = f"At {level}: {count(len(members), 'node')}"
    cut = long_edges(graph)
    if cut:
        heading += ". A tensor that is read far below is named at both ends"
    return from_home(view.result.model), [
        (heading, neighbourhood(graph, members, width=48, cut=cut))
    ]
