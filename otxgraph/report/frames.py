"""What the public results share: their JSON, and their rows as pandas tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Struct

from otxgraph.capture.scores import DatasetScores, LevelScore
from otxgraph.common.rows import as_json
from otxgraph.model.graph import collector_paused

if TYPE_CHECKING:
    import pandas as pd

# pandas takes long to import, and so waits until a table is asked for.
DataFrame: TypeAlias = "pd.DataFrame"
OptionalFrame: TypeAlias = "pd.DataFrame | None"
ESTIMATE_COLUMNS = "gain_us low_us high_us verdict"


class PublicResult:
    """A view of one command's typed result."""

    _result: Any

    @collector_paused()
    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return dict(as_json(self._result))


def frame(rows: Iterable[Struct], columns: str | type[Struct]) -> DataFrame:
    """A table of the named columns, or of a row type's, even with no rows. Gaps are NaN."""
    import pandas as pd

    names = columns.split() if isinstance(columns, str) else list(columns.__struct_fields__)
    figures = {n for n in names if n.endswith(("_us", "_before", "_after"))} - {"percentiles_us"}
    table = pd.DataFrame(as_json(list(rows)), columns=names)
    return table.astype(dict.fromkeys(figures, "float64"))


def dataset_frame(scores: DatasetScores | None) -> OptionalFrame:
    return frame(scores.levels, LevelScore) if scores else None
