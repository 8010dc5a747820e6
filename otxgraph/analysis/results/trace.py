"""What ``trace`` returns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import asdict

from otxgraph.analysis.results.records import SCHEMA, Record, frame
from otxgraph.analysis.totals import KernelTotal, NodeTotal, RangeTotal, Totals

if TYPE_CHECKING:
    import pandas as pd

_GAIN_COLUMNS = (
    "kind optimizers certain sites gain_us low_us high_us verdict before_us after_us "
    "host_before_us host_after_us launches_before launches_after"
)


def known_sum(values: Iterable[float | None]) -> float | None:
    """To the nanosecond; None if no value is known."""
    known = [value for value in values if value is not None]
    return round(math.fsum(known), 3) if known else None


@dataclass(frozen=True)
class Trace:
    """What some recordings hold. Times are summed over each file.

    Attributes:
        attribution: The gains from the first ORT profile to the second, given their graphs.
        warnings: What to know before relying on the result.
    """

    attribution: Record | None = field(repr=False)
    warnings: list[str]
    _totals: list[Totals] = field(repr=False)

    @property
    def format(self) -> str:
        """``ort``, ``ncu``, ``nsys`` or ``tensorrt``; several are joined by ``+``."""
        return "+".join(dict.fromkeys(totals.format for totals in self._totals))

    @property
    def kernel_us(self) -> float | None:
        """The time of all kernels, copies and memsets; None if none was timed."""
        return _kernel_us(self._totals)

    @property
    def recordings(self) -> "pd.DataFrame":
        """One row per recording. The other tables' ``recording`` is its index."""
        records = [_summary(totals) for totals in self._totals]
        return frame(records, " ".join(records[0]))

    @property
    def nodes(self) -> "pd.DataFrame":
        """One row per graph node."""
        return self._frame("nodes", NodeTotal)

    @property
    def kernels(self) -> "pd.DataFrame":
        """One row per kernel and the node that launched it."""
        return self._frame("kernels", KernelTotal)

    @property
    def ranges(self) -> "pd.DataFrame":
        """One row per API function, NVTX range or step of loading a session."""
        return self._frame("ranges", RangeTotal)

    @property
    def gains(self) -> "pd.DataFrame":
        """One row per kind of rewrite; empty without an attribution."""
        return frame(self.attribution["gains"] if self.attribution else [], _GAIN_COLUMNS)

    def _rows(self, part: str) -> list[Record]:
        return [
            asdict(row) | {"recording": index}
            for index, totals in enumerate(self._totals)
            for row in getattr(totals, part) or ()
        ]

    def _frame(self, part: str, row: type[Struct]) -> "pd.DataFrame":
        table = frame(self._rows(part), " ".join([*row.__struct_fields__, "recording"]))
        figures = [name for name in table.columns if name.endswith(("_percent", "_bytes"))]
        return table.astype(dict.fromkeys(figures, "float64"))

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        recordings = [_summary(totals) for totals in self._totals]
        return {
            "schema": SCHEMA,
            "format": self.format,
            "kernels": sum(recording["kernels"] for recording in recordings),
            "kernel_us": self.kernel_us,
            "nodes": self._rows("nodes"),
            "by_kernel": self._rows("kernels"),
            "ranges": self._rows("ranges"),
            "recordings": recordings,
            "attribution": self.attribution,
            "warnings": self.warnings,
        }


def _kernel_us(recordings: Sequence[Totals]) -> float | None:
    return known_sum(row.duration_us for totals in recordings for row in totals.kernels or ())


def _summary(totals: Totals) -> Record:
    rows, kernel_us = totals.kernels or [], _kernel_us([totals])
    on_nodes = known_sum(node.device_us for node in totals.nodes)
    kinds = {
        kind: {
            "launches": sum(row.launches for row in rows if row.kind == kind),
            "duration_us": known_sum(row.duration_us for row in rows if row.kind == kind),
        }
        for kind in dict.fromkeys(row.kind for row in rows)
    }
    return {
        "format": totals.format,
        "files": totals.files,
        "runs": totals.runs,
        "run_us": totals.run_us,
        "nodes": len(totals.nodes),
        "host_us": known_sum(node.host_us for node in totals.nodes),
        "kernels": sum(row.launches for row in rows),
        "kernel_us": kernel_us,
        "unattributed_us": kernel_us and known_sum([kernel_us, -(on_nodes or 0)]),
        "setup_us": totals.setup_us,
        "by_kind": kinds,
        "notes": totals.notes,
        "details": totals.details,
    }
