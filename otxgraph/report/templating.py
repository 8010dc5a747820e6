"""Templates and assets, for every page."""

import functools
import re
from collections.abc import Sequence
from importlib import resources

import jinja2

from otxgraph.common import units
from otxgraph.report import text
from otxgraph.report.words.gains import marked
from otxgraph.report.words.source import where
from otxgraph.report.words.terms import explained

REPORT_FILE = "report.html"
THEME = "report.css"  # Light and dark colours, type and tables.
CHART_STYLES = "charts.css", "compare.css"


def templates() -> jinja2.Environment:
    """An environment in which whatever a template prints is made printable, and escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.globals.update(
        text=text, units=units, marked=marked, where=where, explained=explained
    )
    return environment


def plain_page(template: str, styles: Sequence[str] = (), /, **values: object) -> str:
    """A page that extends plain.html.j2, with further ``styles`` after the common ones."""
    style = "\n".join(map(asset, [THEME, *styles, "phone.css"]))
    return templates().get_template(template).render(style=style, **values)


@functools.cache
def asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def light_colours() -> dict[str, str]:
    """The light theme, by the names of its variables."""
    return dict(re.findall(r"--([\w-]+): light-dark\((#\w+),", asset(THEME)))
