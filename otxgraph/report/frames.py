"""Rows as pandas tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from otxgraph.capture.scores import DatasetScores, LevelScore
from otxgraph.common.rows import as_json

if TYPE_CHECKING:
    import pandas as pd

ESTIMATE_COLUMNS = "gain_us low_us high_us verdict"


def frame(rows: Iterable[Struct], columns: str) -> "pd.DataFrame":
    """A table that has its columns even with no rows. Missing figures are NaN."""
    import pandas as pd

    table = pd.DataFrame(as_json(list(rows)), columns=columns.split())
    figures = [
        name
        for name in table.columns
        if name.endswith(("_us", "_before", "_after")) and name != "percentiles_us"
    ]
    return table.astype(dict.fromkeys(figures, "float64"))


def dataset_frame(scores: DatasetScores | None) -> "pd.DataFrame | None":
    return frame(scores.levels, " ".join(LevelScore.__struct_fields__)) if scores else None
