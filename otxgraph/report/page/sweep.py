"""sweep.html: each rewrite's gain against each swept value."""

from pathlib import PurePath

from otxgraph.analysis.results.records import Record
from otxgraph.analysis.results.sweep import Sweep
from otxgraph.report.templating import CHART_STYLES, plain_page
from otxgraph.report.text import shorten
from otxgraph.report.words import sweep as words

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 292, 10, 128
_LABELS = 7


def sweep_page(sweep: Sweep) -> str:
    result, charts = sweep.to_dict(), sweep.charts()
    for chart in charts:
        chart["panels"] = sorted(
            (_panel(chart, curve) for curve in chart["curves"]),
            key=lambda panel: (panel["kind"] != "total", not panel["changes"], -panel["weight"]),
        )
    return plain_page(
        "sweep.html.j2",
        CHART_STYLES,
        result=result,
        title=words.headline(result),
        charts=charts,
        measured=words.cell_rows(result),
        failures=words.failures(result),
        words=words.setting_name,
        change_line=words.change_line,
        box={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
    )


def _panel(chart: Record, curve: Record) -> Record:
    """Gains as shares of their cell's latency, or small sizes would vanish beside large ones."""
    values = chart["values"]
    step = (_RIGHT - _LEFT) / len(values)
    xs = {value: round(_LEFT + step * (index + 0.5), 1) for index, value in enumerate(values)}
    shares = [
        [100 * point[key] / point["baseline_us"] for key in ("gain_us", "low_us", "high_us")]
        for point in curve["points"]
    ]
    # One very wide interval runs off the panel rather than flatten it.
    reach = 2.5 * max(abs(gain) for gain, _, _ in shares)
    low = max(min(0, *(share[1] for share in shares)), -reach)
    high = min(max(0, *(share[2] for share in shares)), reach)

    def y(share: float) -> float:
        return round(
            _BOTTOM - (min(max(share, low), high) - low) / (high - low or 1) * (_BOTTOM - _TOP), 1
        )

    def label(value: object) -> str:
        text = PurePath(str(value)).stem if chart["axis"] == "model" else str(value)
        return shorten(text, max(int(step * stride / 6), 5))

    stride = -(-len(values) // _LABELS)
    ends = [(y(end), f"{end:+.{2 if abs(end) < 99 else 4}g}%") for end in (low, high)]
    return curve | {
        "points": [
            point | {"x": xs[point["value"]], "ys": [y(share) for share in own]}
            for point, own in zip(curve["points"], shares, strict=True)
        ],
        "zero": y(0),
        "y_ticks": [(y(0), "0"), *(end for end in ends if abs(end[0] - y(0)) > 11)],
        "x_ticks": [(xs[value], label(value)) for value in values[::stride]],
        "bands": [(xs[c["start"]], xs[c["end"]] - xs[c["start"]]) for c in curve["changes"]],
        "weight": max(abs(gain) for gain, _, _ in shares),
    }
