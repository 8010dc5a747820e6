"""What ``compare`` returns."""

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otxgraph.analysis.results.records import ESTIMATE_COLUMNS, Record, frame
from otxgraph.analysis.statistics import Estimate

if TYPE_CHECKING:
    import pandas as pd

_FUSION = f"kind sites optimizers instead blocker remedy places {ESTIMATE_COLUMNS}"


@dataclass(frozen=True)
class Comparison:
    """B against A. Times are microseconds per inference, and a gain is time that B saves."""

    _record: Record = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether no gate failed."""
        return all(gate["status"] != "fail" for gate in self._record["gates"])

    @property
    def total(self) -> Estimate | None:
        """The unprofiled gain, or None if the sides are not comparable in time."""
        total = self._record["total"]
        return Estimate(total["gain_us"], total["low_us"], total["high_us"]) if total else None

    @property
    def lost(self) -> "pd.DataFrame":
        """One row per kind of fusion that only A has, and per blocker in B."""
        return frame(self._record["lost"], _FUSION)

    @property
    def gained(self) -> "pd.DataFrame":
        """One row per kind of fusion that only B has, and per blocker in A."""
        return frame(self._record["gained"], _FUSION)

    @property
    def gains(self) -> "pd.DataFrame":
        """Every node's time, by cause and kind. With the remainder, it adds up to the total."""
        columns = f"cause kind nodes_a nodes_b before_us after_us {ESTIMATE_COLUMNS}"
        return frame(self._record["gains"], columns)

    @property
    def gates(self) -> "pd.DataFrame":
        """One row per gate."""
        return frame(self._record["gates"], "gate status message")

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the result."""
        return list(self._record["warnings"])

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return copy.deepcopy(self._record)
