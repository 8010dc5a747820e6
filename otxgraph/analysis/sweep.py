"""Each rewrite's gain along each axis of a sweep, and where it changes sign."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from otxgraph.analysis.statistics import Verdict
from otxgraph.capture.sweep import CellGain, Machine, Outcome
from otxgraph.common.rows import Result, Row

Value = str | int | None
Setting = dict[str, Value]


class SignChange(Row, frozen=True):
    axis: str
    fixed: Setting
    kind: str
    level: str
    optimizers: list[str]
    start: Value
    end: Value
    becomes: Verdict


class Point(Row, frozen=True):
    value: Value
    baseline_us: float
    gain: CellGain


class Curve(Row, frozen=True):
    kind: str
    optimizers: list[str]
    points: list[Point]
    changes: list[SignChange]


class Chart(Row, frozen=True):
    """Every rewrite's curve along one axis, at one setting of the others."""

    axis: str
    fixed: Setting
    values: list[Value]
    curves: list[Curve]


class SweepResult(Result, frozen=True):
    """The JSON is made of it by ``report.exports.sweep``, since each dimension adds a column."""

    cells: list[Outcome]
    charts: list[Chart]
    resumed: int

    @property
    def sign_changes(self) -> list[SignChange]:
        return [each for chart in self.charts for curve in chart.curves for each in curve.changes]

    @property
    def measured(self) -> list[Outcome]:
        return [cell for cell in self.cells if cell.error is None]


def setting_of(cell: Outcome) -> Setting:
    """A cell's place on every axis. A dimension's name is set apart from the other columns."""
    dims = {f"dim_{name}": size for name, size in cell.dims.items()}
    return {"model": cell.model, **dims, "threads": cell.threads, "provider": cell.provider}


def hardware(machine: Machine) -> str:
    """What machines must agree in to share a curve."""
    parts = machine.gpu, machine.cpu, f"{machine.cores} cores"
    return ", ".join([*filter(None, parts), f"ONNX Runtime {machine.ort_version}"])


def find_charts(cells: Sequence[Outcome]) -> list[Chart]:
    """The charts along each swept axis, or along the models if nothing else was swept."""
    measured = [cell for cell in cells if cell.error is None]
    axes = dict.fromkeys(name for cell in measured for name in setting_of(cell) if name != "model")
    found = [chart for axis in axes for chart in _charts(measured, axis)]
    return found or _charts(measured, "model")


def _charts(cells: list[Outcome], axis: str) -> list[Chart]:
    groups: dict[tuple[tuple[str, Value], ...], list[tuple[Any, Outcome]]] = {}
    for cell in cells:
        fixed = setting_of(cell)
        if axis in fixed and (machine := cell.machine):
            value = fixed.pop(axis)
            # Only a GPU's provider reports the GPU, so across providers the host must agree.
            host = replace(machine, gpu=None) if axis == "provider" else machine
            fixed["hardware"] = hardware(host)
            if axis == "model":
                fixed = {name: v for name, v in fixed.items() if not name.startswith("dim_")}
            groups.setdefault(tuple(fixed.items()), []).append((value, cell))
    if len({value for own in groups.values() for value, _ in own}) < 2:
        return []
    return [_chart(axis, dict(fixed), own) for fixed, own in groups.items()]


def _chart(axis: str, fixed: Setting, cells: list[tuple[Any, Outcome]]) -> Chart:
    if axis not in ("model", "provider"):
        cells.sort(key=lambda pair: pair[0])
    points: dict[tuple[str, str, tuple[str, ...]], list[Point]] = {}
    for value, cell in cells:
        for gain in cell.fusions:
            if gain.kind != "remainder" and cell.baseline_us:
                key = gain.kind, gain.level, gain.optimizers
                points.setdefault(key, []).append(Point(value, cell.baseline_us, gain))
    curves = []
    for (kind, level, names), own in points.items():
        # Only gains beyond noise have a sign, so a change may span points that are within it.
        sure = [point for point in own if point.gain.verdict != "within_noise"]
        changes = [
            SignChange(axis, fixed, kind, level, [*names], one.value, two.value, two.gain.verdict)
            for one, two in pairwise(sure)
            if one.gain.verdict != two.gain.verdict
        ]
        curves.append(Curve(kind, [*names], own, changes))
    return Chart(axis, fixed, [value for value, _ in cells], curves)
