"""Results as HTML for a notebook's cell."""

import base64
from typing import Any, NamedTuple

from otxgraph.analysis.clusters import ClusterRow, ClustersResult
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rows import DiffResult
from otxgraph.common.units import count
from otxgraph.model.graph import Graph
from otxgraph.report.drawing import svg
from otxgraph.report.drawing.scene import Member, neighbourhood
from otxgraph.report.exports.drawings import of_site
from otxgraph.report.page import html, sites
from otxgraph.report.page.view import Graphs, View
from otxgraph.report.templating import templates
from otxgraph.report.text import tally, times
from otxgraph.report.words import run as words
from otxgraph.report.words.gains import made_by

_DRAWN, _LISTED = 8, 40


class _Line(NamedTuple):
    label: str
    detail: str
    drawing: str | None

    @property
    def image(self) -> str | None:
        return self.drawing and base64.b64encode(self.drawing.encode()).decode()


def as_html(source: Any) -> str:  # TRANSITIONAL
    if hasattr(source, "gains"):
        return explanation_html(View(source._result, source._history))
    if hasattr(source, "other"):
        from otxgraph.analysis.rows import EnvironmentRow

        history = History(source._levels, source._file_graph, two_files=bool(source.other))
        keys = {key: getattr(source, key) for key in "model other file_nodes failure".split()}
        result = DiffResult(
            **keys,
            warnings=source.warnings,
            environment=EnvironmentRow.of(source.environment),
            levels=history.level_rows(),
            rewrites=history.rewrite_rows(),
            lineage=history.lineage_row(),
        )
        return diff_html(result, history)
    import msgspec

    return clusters_html(msgspec.convert(source.to_dict(), ClustersResult), source._graph)


def explanation_html(view: View) -> str:
    """The whole page, in a frame that cannot reach the notebook."""
    return _render(page=html.render(view, embedded=True)[0])


def diff_html(result: DiffResult, history: History) -> str:
    """Each kind of rewrite, the most frequent first, with a drawing of its first site."""
    graphs = Graphs(history)
    kinds: dict[tuple[str, str, str], list[int]] = {}
    for index, row in enumerate(result.rewrites):
        kinds.setdefault((row.kind, row.level, made_by(row.optimizers)), []).append(index)
    lines: list[_Line] = []
    for (kind, level, optimizers), found in sorted(kinds.items(), key=lambda pair: -len(pair[1])):
        drawing = None
        if len(lines) < _DRAWN:
            drawing = svg.standalone(*of_site(kind, sites.rewrite_site(graphs, found[0])))
        detail = "" if result.other else f"at {level}, by {optimizers}"
        lines.append(_Line(times(kind, len(found)), detail, drawing))
    nodes = words.node_counts({row.level: row.nodes for row in result.levels})
    return _listing(result, f"{nodes}. {words.failure(result.failure) or ''}", lines)


def clusters_html(result: ClustersResult, graph: Graph) -> str:
    """Each pattern of ops, the most frequent first, with a drawing of its first cluster."""
    network, nodes = graph.to_networkx(), graph.by_name
    patterns: dict[tuple[str, str], list[ClusterRow]] = {}
    for cluster in result.clusters:
        ops = sorted(nodes[name].op for name in cluster.nodes if name != cluster.anchor)
        patterns.setdefault((cluster.op, tally(ops)), []).append(cluster)
    lines: list[_Line] = []
    for (op, others), found in sorted(patterns.items(), key=lambda pair: -len(pair[1])):
        anchor, drawing = found[0].anchor, None
        if len(lines) < _DRAWN:
            names = found[0].nodes[: svg.MAX_NODES]
            members = [Member(name, nodes[name].op, marked=name == anchor) for name in names]
            drawing = svg.standalone(anchor, [("", neighbourhood(network, members))])
        lines.append(_Line(times(op, len(found)), f"with {others}", drawing))
    summary = f"{count(len(result.clusters), 'cluster')} in {count(len(nodes), 'node')}."
    return _listing(result, summary, lines)


def _listing(result: DiffResult | ClustersResult, summary: str, lines: list[_Line]) -> str:
    more = len(lines[_LISTED:])
    return _render(page=None, result=result, summary=summary, rows=lines[:_LISTED], more=more)


def _render(**values: object) -> str:
    return templates().get_template("notebook.html.j2").render(**values)
