"""Results as HTML for a notebook's cell."""

import base64

from otxgraph.analysis.results.clusters import Clusters
from otxgraph.analysis.results.diff import Diff
from otxgraph.analysis.results.explanation import Explanation
from otxgraph.analysis.results.records import Record
from otxgraph.common.units import count
from otxgraph.report import sentences
from otxgraph.report.drawing import svg
from otxgraph.report.drawing.scene import Member, neighbourhood
from otxgraph.report.exports.drawings import of_site
from otxgraph.report.page import html, sites
from otxgraph.report.page.view import View
from otxgraph.report.templating import templates
from otxgraph.report.text import tally, times

_DRAWN, _LISTED = 8, 40


def as_html(result: Diff | Clusters) -> str:
    """An explanation is its whole page, in a frame that cannot reach the notebook."""
    template = templates().get_template("notebook.html.j2")
    if isinstance(result, Explanation):
        return template.render(page=html.render(View(result), embedded=True)[0])
    summary, rows = _diff(result) if isinstance(result, Diff) else _clusters(result)
    return template.render(
        page=None, result=result, summary=summary, rows=rows[:_LISTED], more=len(rows[_LISTED:])
    )


def _row(label: str, sites: int, detail: str, drawing: str | None) -> Record:
    image = drawing and base64.b64encode(drawing.encode()).decode()
    return {"label": times(label, sites), "detail": detail, "image": image}


def _diff(diff: Diff) -> tuple[str, list[Record]]:
    view = View(diff)
    kinds: dict[tuple[str, str, str], list[int]] = {}
    for index, row in enumerate(view.result["rewrites"]):
        key = row["kind"], row["level"], ", ".join(row["optimizers"]) or "an unknown optimizer"
        kinds.setdefault(key, []).append(index)
    rows: list[Record] = []
    for (kind, level, optimizers), found in sorted(kinds.items(), key=lambda pair: -len(pair[1])):
        drawing = None
        if len(rows) < _DRAWN:
            drawing = svg.standalone(*of_site(kind, sites.rewrite_site(view, found[0])))
        detail = "" if diff.other else f"at {level}, by {optimizers}"
        rows.append(_row(kind, len(found), detail, drawing))
    failure = sentences.failure(view.result) or ""
    return f"{sentences.node_counts(view.result)}. {failure}", rows


def _clusters(clusters: Clusters) -> tuple[str, list[Record]]:
    graph, records = clusters.graph(), clusters.to_dict()["clusters"]
    patterns: dict[tuple[str, str], list[Record]] = {}
    for cluster in records:
        ops = sorted(graph.nodes[n]["op"] for n in cluster["nodes"] if n != cluster["anchor"])
        patterns.setdefault((cluster["op"], tally(ops)), []).append(cluster)
    rows: list[Record] = []
    for (op, others), found in sorted(patterns.items(), key=lambda pair: -len(pair[1])):
        anchor, drawing = found[0]["anchor"], None
        if len(rows) < _DRAWN:
            members = [
                Member(name, graph.nodes[name]["op"], marked=name == anchor)
                for name in found[0]["nodes"][: svg.MAX_NODES]
            ]
            drawing = svg.standalone(anchor, [("", neighbourhood(graph, members))])
        rows.append(_row(op, len(found), f"with {others}", drawing))
    return f"{count(len(records), 'cluster')} in {count(len(graph), 'node')}.", rows
