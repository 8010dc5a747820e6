"""report.html: one file that makes no request, and reads without its script too."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from otxgraph.common.files import write_atomically
from otxgraph.report.drawing import dot, svg
from otxgraph.report.drawing.layout import lay_out
from otxgraph.report.drawing.scene import Scene
from otxgraph.report.page import charts, errors, groups, overview
from otxgraph.report.page.data import PageData, kernel_cells
from otxgraph.report.page.modules import module_tree
from otxgraph.report.page.roofline import roofline
from otxgraph.report.page.view import View, anchor_of
from otxgraph.report.sharing import without_home
from otxgraph.report.templating import REPORT_FILE, THEME, asset, templates
from otxgraph.report.words import dataset as dataset_words
from otxgraph.report.words import explain as words
from otxgraph.report.words import hot_spots, pair, run

_UNFOLDED, _LISTED = 8, 100
_STYLES = THEME, "page.css", "charts.css", "drawing.css", "phone.css"
_SCRIPTS = "data.js", "figures.js", "tables.js", "overview.js", "lineage.js", "search.js", "page.js"


def write_report(view: View, directory: Path) -> list[str]:
    """Write the page, and return warnings about what it lacks."""
    page, warnings = render(view)
    write_atomically(directory / REPORT_FILE, page)
    return warnings


def render(
    view: View, embedded: bool = False, notes: Sequence[tuple[str, bool]] = ()
) -> tuple[str, list[str]]:
    """The page and its warnings.

    Args:
        embedded: It is for an iframe's ``srcdoc``.
        notes: For the top of a pair's page, each with whether it is bad news.
    """
    result = without_home(view.result)
    fusions, misses = groups.fusion_groups(view), groups.miss_groups(view)
    clusters = groups.cluster_groups(view)
    places = [site for some in (fusions, clusters, misses) for g in some for site in g.sites]
    sheets, homes = overview.sheets(view)
    scenes = [pane.scene for site in places for pane in site.panes]
    scenes += [sheet.scene for sheet in sheets]
    layouts = lay_out(scenes)
    failed = not layouts and any(scene.boxes for scene in scenes)
    warnings = [dot.not_drawn_warning()] if failed else []

    def draw(scene: Scene) -> Markup | None:
        layout = layouts.get(scene.pattern)
        return Markup(svg.inline(scene, layout)) if layout else None

    anchors = {site.anchor for site in places}

    def link_to(rewrite: int) -> str:
        """Its own drawing, or its row's if the page does not have room for every site."""
        own = f"rewrite-{rewrite}"
        return own if own in anchors else f"fusion-{result.rewrites[rewrite].gain_row}"

    collected = PageData(view, layouts)
    data = collected.build(places, sheets, homes)
    script = '"use strict";\n' + "\n".join(map(asset, _SCRIPTS))
    environment = templates()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals.update(
        say=words,
        pair_words=pair,
        box=errors,
        link_to=link_to,
        spot_words=hot_spots,
        failure=run.failure(result.failure),
        charts=charts,
        dataset_words=dataset_words,
        anchor_of=anchor_of,
        draw=draw,
        layouts=layouts,
        kernel_cells=kernel_cells,
        unfolded=_UNFOLDED,
        listed=_LISTED,
        view=view,
        result=result,
        device=result.kernel_source is not None,
        counters=any(kernel.sm_percent is not None for kernel in result.kernels),
    )
    page = environment.get_template("report.html.j2").render(
        fusions=fusions,
        clusters=clusters,
        misses=misses,
        anchors=anchors,
        errors=errors.error_charts(result),
        notes=notes,
        sizes=run.sizes(result.inputs, result.assumed),
        modules=module_tree(view),
        whole=sheets[0],
        roof=roofline(result.roofline, result.ceilings, view.last),
        warnings=[*result.warnings, *warnings],
        embedded=embedded,
        data=data,
        blanks=Markup("".join(collected.blanks)),
        style=Markup("\n".join(map(asset, _STYLES))),
        script=Markup(script),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page, warnings
