"""Results as HTML for a notebook's cell."""

import base64
from collections.abc import Callable
from typing import TypeVar

from otxgraph.analysis.clusters import Cluster, ClustersResult
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rows import DiffResult
from otxgraph.common.units import count
from otxgraph.model.graph import Graph
from otxgraph.report.drawing import svg
from otxgraph.report.drawing.scene import Member, neighbourhood
from otxgraph.report.exports.drawings import Drawing, of_site
from otxgraph.report.page import html, sites
from otxgraph.report.page.view import Graphs, View
from otxgraph.report.templating import templates
from otxgraph.report.text import tally, times
from otxgraph.report.words import run as words
from otxgraph.report.words.gains import made_by

_DRAWN, _LISTED = 8, 40

_Site = TypeVar("_Site")


def explanation_html(view: View) -> str:
    """The whole page, in a frame that cannot reach the notebook."""
    return _render(page=html.render(view, embedded=True)[0])


def diff_html(result: DiffResult, history: History) -> str:
    """Each kind of rewrite, with a drawing of its first site."""
    graphs = Graphs(history)
    kinds: dict[tuple[str, str], list[int]] = {}
    for index, row in enumerate(result.rewrites):
        detail = "" if result.other else f"at {row.level}, by {made_by(row.optimizers)}"
        kinds.setdefault((row.kind, detail), []).append(index)

    def draw(index: int) -> Drawing:
        return of_site(result.rewrites[index].kind, sites.rewrite_site(graphs, index))

    nodes = words.node_counts({row.level: row.nodes for row in result.levels})
    return _listing(result, f"{nodes}. {words.failure(result.failure) or ''}", kinds, draw)


def clusters_html(result: ClustersResult, graph: Graph) -> str:
    """Each pattern of ops, with a drawing of its first cluster."""
    network, nodes = graph.to_networkx(), graph.by_name
    patterns: dict[tuple[str, str], list[Cluster]] = {}
    for cluster in result.clusters:
        ops = sorted(nodes[name].op for name in cluster.nodes if name != cluster.anchor)
        patterns.setdefault((cluster.op, f"with {tally(ops)}"), []).append(cluster)

    def draw(cluster: Cluster) -> Drawing:
        names = cluster.nodes[: svg.MAX_NODES]
        members = [Member(name, nodes[name].op, marked=name == cluster.anchor) for name in names]
        return cluster.anchor, [("", neighbourhood(network, members))]

    summary = f"{count(len(result.clusters), 'cluster')} in {count(len(nodes), 'node')}."
    return _listing(result, summary, patterns, draw)


def _listing(
    result: DiffResult | ClustersResult,
    summary: str,
    groups: dict[tuple[str, str], list[_Site]],
    draw: Callable[[_Site], Drawing],
) -> str:
    """List ``groups``, whose keys are a label and a detail, and draw the largest."""
    ranked = sorted(groups.items(), key=lambda pair: -len(pair[1]))
    rows = []
    for place, ((label, detail), found) in enumerate(ranked[:_LISTED]):
        drawing = svg.standalone(*draw(found[0])) if place < _DRAWN else None
        image = drawing and base64.b64encode(drawing.encode()).decode()
        rows.append((times(label, len(found)), detail, image))
    return _render(page=None, result=result, summary=summary, rows=rows, more=len(ranked[_LISTED:]))


def _render(**values: object) -> str:
    return templates().get_template("notebook.html.j2").render(**values)
