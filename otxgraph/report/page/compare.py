"""compare.html: one file, with no script and no request."""

from otxgraph.analysis.compare.rows import CompareResult
from otxgraph.report.page.charts import Axis
from otxgraph.report.templating import CHART_STYLES, plain_page
from otxgraph.report.words import compare as words


def comparison_page(result: CompareResult) -> str:
    lines = words.time_lines(result)
    reach = 1.1 * max((abs(line.gain.gain_us) for line in lines), default=0)
    widest = max((max(-line.gain.low_us, line.gain.high_us) for line in lines), default=0)
    reach = max(reach, min(widest, 2 * reach)) or 1.0
    values = {"result": result, "words": words, "lines": lines, "axis": Axis(-reach, reach)}
    return plain_page("compare.html.j2", CHART_STYLES, **values)
