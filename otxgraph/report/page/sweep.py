"""sweep.html: each rewrite's gain against each swept value."""

from pathlib import PurePath

from otxgraph.analysis.sweep import Chart, Curve, SweepResult, Value
from otxgraph.report.templating import CHART_STYLES, plain_page
from otxgraph.report.text import shorten
from otxgraph.report.words import sweep as words

_LABELS = 7


def sweep_page(result: SweepResult) -> str:
    charts = [(chart, _panels(chart)) for chart in result.charts]
    return plain_page("sweep.html.j2", CHART_STYLES, result=result, charts=charts, words=words)


def _panels(chart: Chart) -> list["_Panel"]:
    """The total first, then the curves that change sign, and among equals the largest."""
    panels = [_Panel(chart, curve) for curve in chart.curves]
    return sorted(panels, key=lambda p: (p.curve.kind != "total", not p.curve.changes, -p.largest))


class _Panel:
    """A curve in percent of each cell's latency, or small sizes would vanish beside large ones."""

    left, right, top, bottom = 46, 292, 10, 128

    def __init__(self, chart: Chart, curve: Curve) -> None:
        self.curve = curve
        shares = [
            [100 * us / p.baseline_us for us in (p.gain.gain_us, p.gain.low_us, p.gain.high_us)]
            for p in curve.points
        ]
        self.largest = max(abs(gain) for gain, _, _ in shares)
        # One very wide interval runs off the panel rather than flatten it.
        low = max(min(0, *(share[1] for share in shares)), -2.5 * self.largest)
        high = min(max(0, *(share[2] for share in shares)), 2.5 * self.largest)
        step = (self.right - self.left) / len(chart.values)
        stride = -(-len(chart.values) // _LABELS)

        def y(share: float) -> float:
            part = (min(max(share, low), high) - low) / (high - low or 1)
            return round(self.bottom - part * (self.bottom - self.top), 1)

        def label(value: Value) -> str:
            text = PurePath(str(value)).stem if chart.axis == "model" else str(value)
            return shorten(text, max(int(step * stride / 6), 5))

        xs = {v: round(self.left + step * (i + 0.5), 1) for i, v in enumerate(chart.values)}
        ends = [(y(end), f"{end:+.{2 if abs(end) < 99 else 4}g}%") for end in (low, high)]
        pairs = zip(curve.points, shares, strict=True)
        self.points = [(point, xs[point.value], [*map(y, own)]) for point, own in pairs]
        self.zero = y(0)
        self.y_ticks = [(y(0), "0"), *(end for end in ends if abs(end[0] - y(0)) > 11)]
        self.x_ticks = [(xs[value], label(value)) for value in chart.values[::stride]]
        self.bands = [(xs[c.start], xs[c.end] - xs[c.start]) for c in curve.changes]
