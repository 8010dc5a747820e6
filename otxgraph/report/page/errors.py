"""The geometry of the two charts of a pair: error against gain, and error along the model."""

import math
from typing import NamedTuple

from otxgraph.analysis.attribution.rows import ExplanationResult, TimedRewriteRow
from otxgraph.capture.pair import ROUNDING_DB
from otxgraph.report.page.charts import Axis

LEFT, RIGHT, TOP, BOTTOM = 64, 544, 14, 230
_WORST_DB = -20.0  # Anything worse is drawn at the edge.
_MOST_POINTS = 600


class Point(NamedTuple):
    """``own`` and ``total`` are heights, and None where there is no error."""

    rewrite: int
    row: TimedRewriteRow
    at_gain: float
    at_turn: float
    own: float | None
    total: float | None


class ErrorCharts(NamedTuple):
    """Each tick is a place and its label."""

    points: list[Point]
    error_ticks: list[tuple[float, str]]
    gain_ticks: list[tuple[float, str]]
    zero: float


def error_charts(result: ExplanationResult) -> ErrorCharts | None:
    """More error is higher up. None where no change has more error than rounding."""
    rows = {i: row for i, row in enumerate(result.rewrites) if row.total_sqnr_db is not None}
    rows |= {i: row for i, row in enumerate(result.rewrites) if row.own_sqnr_db is not None}
    figures = [
        db for r in rows.values() for db in (r.own_sqnr_db, r.total_sqnr_db) if db is not None
    ]
    if not figures or min(figures) >= ROUNDING_DB:
        return None
    low = 10 * math.floor(max(min(figures), _WORST_DB) / 10)
    high = max(10 * math.ceil(min(max(figures), ROUNDING_DB) / 10), low + 10)
    gains_us = [0.0, *(row.gain_us or 0 for row in rows.values())]
    margin = 0.08 * (max(gains_us) - min(gains_us)) or 1.0
    axis = Axis(min(gains_us) - margin, max(gains_us) + margin)

    def height(db: float) -> float:
        return round(TOP + (BOTTOM - TOP) * (min(max(db, low), high) - low) / (high - low), 1)

    def across(share: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * share, 1)

    worst = sorted(rows, key=lambda index: rows[index].own_sqnr_db or math.inf)[:_MOST_POINTS]
    points = [
        Point(
            index,
            row,
            across(axis.share(row.gain_us or 0)),
            across((turn + 0.5) / len(worst)),
            None if row.own_sqnr_db is None else height(row.own_sqnr_db),
            None if row.total_sqnr_db is None else height(row.total_sqnr_db),
        )
        for turn, index in enumerate(sorted(worst))
        for row in [rows[index]]
    ]
    step = 10 if high - low <= 60 else 20
    return ErrorCharts(
        points,
        [(height(db), f"{db} dB") for db in range(low, high + 1, step)],
        [(across(axis.share(value)), label) for value, label in axis.ticks],
        across(axis.share(0)),
    )
