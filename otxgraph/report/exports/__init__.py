"""Files for other tools. Each exporter takes a view, and gives contents by the end of a name."""

from collections.abc import Callable, Iterable

from otxgraph.report.exports import drawings, markdown, model_explorer, netron, tables, timeline
from otxgraph.report.page.view import View

EXPORTERS: dict[str, Callable[[View], dict[str, str]]] = {
    "csv": tables.as_csv,
    "markdown": markdown.as_markdown,
    "perfetto": timeline.as_trace,
    "model-explorer": model_explorer.for_model_explorer,
    "netron": netron.for_netron,
}


def export(
    view: View, formats: Iterable[str], svg: Iterable[str], dot: Iterable[str]
) -> dict[str, str]:
    """The contents of each ``report.*`` file, by its name."""
    files: dict[str, str] = {}
    for name in formats:
        files |= EXPORTERS[name](view)
    files |= {f"{what}.dot": drawings.as_dot(view, what) for what in dot}
    files |= {f"{what}.svg": drawings.as_svg(view, what) for what in svg}
    return {f"report.{end}": text for end, text in files.items()}
