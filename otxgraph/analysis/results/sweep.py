"""What ``sweep`` returns: its cells, one tidy table, and each rewrite's curve."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from otxgraph.analysis.results.records import SCHEMA, Record
from otxgraph.analysis.statistics import Verdict
from otxgraph.common.bounds import Figure

if TYPE_CHECKING:
    import pandas as pd


class Machine(Struct):
    """Where a cell ran. ``provider`` is the one that started."""

    host: str
    pid: int
    cpu: str
    cores: int
    gpu: str | None = None
    bus_id: str | None = None
    ort_version: str | None = None
    provider: str | None = None

    @property
    def hardware(self) -> str:
        """Machines that agree in this may share a curve."""
        parts = self.gpu, self.cpu, f"{self.cores} cores", f"ONNX Runtime {self.ort_version}"
        return ", ".join(filter(None, parts))


class GainRow(Struct):
    """A row of a cell's gains, or its ``total`` or ``remainder``."""

    level: str
    kind: str
    gain_us: float
    low_us: float
    high_us: float
    verdict: Verdict
    optimizers: tuple[str, ...] = ()
    sites: int | None = None


class Outcome(Struct):
    """One cell, as it is saved. It held its device from ``started`` to ``finished``."""

    cell: str
    model: str
    dims: dict[str, int]
    threads: int | None
    provider: str
    error: str | None
    machine: Machine | None = None
    started: float | None = None
    finished: float | None = None
    baseline_us: Figure | None = None
    latency_us: Figure | None = None
    fusions: list[GainRow] = []
    warnings: list[str] = []

    @property
    def setting(self) -> Record:
        """Its place on every axis. A dimension's name is set apart from the other columns."""
        dims = {f"dim_{name}": size for name, size in self.dims.items()}
        return {"model": self.model, **dims, "threads": self.threads, "provider": self.provider}


_MACHINE = "host", "cpu", "cores", "gpu", "bus_id", "ort_version"
_GAIN = "kind", "level", "optimizers", "sites", "gain_us", "low_us", "high_us", "verdict"


@dataclass(frozen=True)
class Sweep:
    """Times are microseconds per inference, and a gain is time that optimization saves.

    Attributes:
        resumed: The number of cells that an earlier run had saved.
    """

    resumed: int
    _outcomes: list[Outcome] = field(repr=False)

    @property
    def table(self) -> "pd.DataFrame":
        """One row per cell and kind of rewrite, and its total and remainder; or its error."""
        return _frame(self.rows())

    @property
    def cells(self) -> "pd.DataFrame":
        """One row per cell."""
        return _frame(self._cell_records())

    @property
    def sign_changes(self) -> "pd.DataFrame":
        """One row wherever a rewrite turns from faster to slower, or back, along an axis."""
        return _frame(self._sign_changes(), "axis fixed kind level optimizers start end becomes")

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the result."""
        counts = Counter(w for outcome in self._outcomes for w in outcome.warnings)
        total = len(self._outcomes)
        found = [f"In {n} of {total} cells: {warning}" for warning, n in counts.most_common(3)]
        if len(counts) > len(found):
            found.append(f"The cells have {len(counts) - len(found)} more warnings; see the page.")
        if len({o.machine.hardware for o in self._outcomes if o.machine and o.error is None}) > 1:
            found.append("Cells ran on different hardware or ORT versions, which share no curve.")
        return found

    def _cell_records(self) -> list[Record]:
        dims = dict.fromkeys(f"dim_{name}" for outcome in self._outcomes for name in outcome.dims)
        return [
            {"model": None, **dims, **outcome.setting}
            | {"baseline_us": outcome.baseline_us, "latency_us": outcome.latency_us}
            | {name: getattr(outcome.machine, name, None) for name in _MACHINE}
            | {"ran_on": getattr(outcome.machine, "provider", None)}
            | {"pid": getattr(outcome.machine, "pid", None)}
            | {n: getattr(outcome, n) for n in ("started", "finished", "cell", "error", "warnings")}
            for outcome in self._outcomes
        ]

    def rows(self) -> list[Record]:
        """:attr:`table`, as plain records."""
        rows = []
        for outcome, cell in zip(self._outcomes, self._cell_records(), strict=True):
            names = [
                name for name in cell if name not in ("pid", "started", "finished", "warnings")
            ]
            cut = names.index("baseline_us")
            for fusion in outcome.fusions or (None,):
                own = {name: getattr(fusion, name, None) for name in _GAIN}
                own["optimizers"] = fusion and ", ".join(fusion.optimizers)
                rows.append(
                    {n: cell[n] for n in names[:cut]} | own | {n: cell[n] for n in names[cut:]}
                )
        return rows

    def charts(self) -> list[Record]:
        """For each swept axis, and each setting of the others, every rewrite's curve along it."""
        good = [outcome for outcome in self._outcomes if outcome.error is None]
        axes = dict.fromkeys(
            name for outcome in good for name in outcome.setting if name != "model"
        )
        found = [chart for axis in axes for chart in _charts(good, axis)]
        return found or _charts(good, "model")

    def _sign_changes(self) -> list[Record]:
        return [
            {"axis": chart["axis"], "fixed": chart["fixed"]}
            | {name: curve[name] for name in ("kind", "level", "optimizers")}
            | change
            for chart in self.charts()
            for curve in chart["curves"]
            for change in curve["changes"]
        ]

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "cells": self._cell_records(),
            "rows": self.rows(),
            "sign_changes": self._sign_changes(),
            "resumed": self.resumed,
            "warnings": self.warnings,
        }


def _frame(records: list[Record], columns: str = "") -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(records, columns=columns.split() or None)
    types: dict[str, Any] = {
        name: "float64" if name.endswith("_us") else "Int64"
        for name in table.columns
        if name.endswith("_us") or name.startswith("dim_") or name in ("threads", "sites", "cores")
    }
    return table.astype(types)


def _charts(outcomes: list[Outcome], axis: str) -> list[Record]:
    if len({outcome.setting[axis] for outcome in outcomes if axis in outcome.setting}) < 2:
        return []
    groups: dict[bytes, tuple[Record, list[Outcome]]] = {}
    for outcome in outcomes:
        if axis in outcome.setting and (machine := outcome.machine):
            fixed = {name: value for name, value in outcome.setting.items() if name != axis}
            # Only a GPU's provider reports the GPU, so across providers the host must agree.
            host = msgspec.structs.replace(machine, gpu=None) if axis == "provider" else machine
            fixed["hardware"] = host.hardware
            if axis == "model":
                fixed = {name: v for name, v in fixed.items() if not name.startswith("dim_")}
            groups.setdefault(msgspec.json.encode(fixed), (fixed, []))[1].append(outcome)
    charts = []
    for fixed, own in groups.values():
        if axis not in ("model", "provider"):
            own.sort(key=lambda outcome: outcome.setting[axis])
        values = [outcome.setting[axis] for outcome in own]
        charts.append(
            {"axis": axis, "fixed": fixed, "values": values, "curves": _curves(own, axis)}
        )
    return charts


def _curves(outcomes: list[Outcome], axis: str) -> list[Record]:
    points: dict[tuple[str, str, tuple[str, ...]], list[Record]] = {}
    for outcome in outcomes:
        for fusion in outcome.fusions:
            if fusion.kind != "remainder":
                place = {"value": outcome.setting[axis], "baseline_us": outcome.baseline_us}
                key = fusion.kind, fusion.level, fusion.optimizers
                points.setdefault(key, []).append(msgspec.structs.asdict(fusion) | place)
    return [
        {"kind": kind, "level": level, "optimizers": list(optimizers), "points": own}
        | {"changes": _changes(own)}
        for (kind, level, optimizers), own in points.items()
    ]


def _changes(points: list[Record]) -> list[Record]:
    """Only gains beyond noise have a sign, so a change may span points that are within it."""
    sure = [point for point in points if point["verdict"] != "within_noise"]
    return [
        {"start": one["value"], "end": two["value"], "becomes": two["verdict"]}
        for one, two in pairwise(sure)
        if one["verdict"] != two["verdict"]
    ]
