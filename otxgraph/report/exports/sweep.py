"""``sweep`` as flat tables, for JSON, CSV and pandas. Each swept dimension is a column."""

from otxgraph.analysis.sweep import SignChange, SweepResult, setting_of
from otxgraph.capture.sweep import Outcome
from otxgraph.common.rows import Result

Columns = dict[str, object]

_MACHINE = "host cpu cores gpu bus_id ort_version"
_GAIN = "kind level optimizers sites gain_us low_us high_us verdict"


class SweepTables(Result, frozen=True):
    cells: list[Columns]
    rows: list[Columns]
    sign_changes: list[SignChange]
    resumed: int


def sweep_tables(result: SweepResult) -> SweepTables:
    dims = dict.fromkeys(f"dim_{name}" for cell in result.cells for name in cell.dims)
    cells, rows = [], []
    for cell in result.cells:
        setting: Columns = {"model": None, **dims, **setting_of(cell)}
        run = _pick(cell, "baseline_us latency_us") | _pick(cell.machine, _MACHINE)
        run["ran_on"] = cell.machine and cell.machine.provider
        process = _pick(cell.machine, "pid") | _pick(cell, "started finished")
        cells.append(setting | run | process | _pick(cell, "cell error warnings"))
        rows += [setting | gain | run | _pick(cell, "cell error") for gain in _gains(cell)]
    return SweepTables(cells, rows, result.sign_changes, result.resumed, warnings=result.warnings)


def _gains(cell: Outcome) -> list[Columns]:
    """A cell that failed has one empty row."""
    found = [_pick(g, _GAIN) | {"optimizers": ", ".join(g.optimizers)} for g in cell.fusions]
    return found or [_pick(None, _GAIN)]


def _pick(record: object, names: str) -> Columns:
    return {name: record and getattr(record, name) for name in names.split()}
