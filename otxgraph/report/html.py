"""report.html: one file, with no script and no request."""

import functools
from importlib import resources
from pathlib import Path

import jinja2

from otxgraph.analysis.explanation import Explanation
from otxgraph.analysis.results import Record
from otxgraph.files import write_atomically
from otxgraph.report import sentences, svg, text

FILE_NAME = "report.html"
_DRAWN_KINDS = 40
_LISTED = 100


def write_report(explanation: Explanation, directory: Path) -> list[str]:
    """Write the page, and return warnings about what it lacks."""
    result = explanation.to_dict()
    kinds = _kinds(explanation, result)
    failed = any(side["svg"] is None for kind in kinds for side in kind["sides"] if side["members"])
    warnings = [f"Graphs were not drawn. {svg.NO_ENGINE}."] if failed else []
    page = (
        _templates()
        .get_template("report.html.j2")
        .render(
            result=result,
            kinds=kinds,
            clusters=sorted(result["clusters"], key=lambda row: -(row["before_us"] or 0)),
            warnings=[*result["warnings"], *warnings],
            scale=_scale([*result["gains"], result["remainder"], result["total"]]),
            style=(resources.files(__package__) / "assets" / "report.css").read_text("utf-8"),
        )
    )
    write_atomically(directory / FILE_NAME, page)
    return warnings


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.globals.update(say=sentences, text=text, listed=_LISTED, drawn=svg.MAX_NODES)
    return environment


def _kinds(explanation: Explanation, result: Record) -> list[Record]:
    """Each row of gains with its sites, and one typical site before and after."""
    changed = ["disable", *dict.fromkeys(rewrite["level"] for rewrite in result["rewrites"])]
    graph = functools.cache(explanation.graph)
    kinds = [row | {"rewrites": [], "sides": []} for row in result["gains"]]
    for rewrite in result["rewrites"]:
        kinds[rewrite["gain_row"]]["rewrites"].append(rewrite)
        kinds[rewrite["gain_row"]]["fused"] = bool(rewrite["after"])
    for kind in kinds[:_DRAWN_KINDS]:
        ranked = sorted(kind["rewrites"], key=lambda site: site["gain_us"] or 0)
        site = ranked[len(ranked) // 2]
        previous = changed[changed.index(kind["level"]) - 1]
        for title, level in (("before", previous), ("after", kind["level"])):
            members = site[title]
            names = {member["name"] for member in members}
            kernels = [k for k in result["kernels"] if k["level"] == level and k["node"] in names]
            drawing = svg.draw(graph(level), members) if members else None
            kind["sides"].append(
                {
                    "title": title,
                    "level": level,
                    "members": members,
                    "svg": drawing,
                    "kernels": kernels,
                }
            )
    return kinds


def _scale(rows: list[Record]) -> tuple[float, float]:
    """The start and length of an axis that holds zero and every interval."""
    start = min(0.0, *(row["low_us"] for row in rows))
    return start, max(0.0, *(row["high_us"] for row in rows)) - start or 1.0
