"""compare.html: one file, with no script and no request."""

from otxgraph.analysis.results.records import Record
from otxgraph.report.page.charts import Axis
from otxgraph.report.templating import CHART_STYLES, plain_page
from otxgraph.report.words import compare as words


def comparison_page(result: Record) -> str:
    rows = words.time_rows(result)
    reach = 1.1 * max((abs(row["gain_us"]) for row in rows), default=0)
    widest = max((max(-row["low_us"], row["high_us"]) for row in rows), default=0)
    reach = max(reach, min(widest, 2 * reach)) or 1.0
    return plain_page(
        "compare.html.j2",
        CHART_STYLES,
        result=result,
        title=words.headline(result),
        describe=words.describe,
        method=words.method(result),
        fusion_lines=words.fusion_lines,
        gate_line=words.gate_line,
        cells=words.cells,
        rows=rows,
        axis=Axis(-reach, reach),
    )
