"""Nsight Compute's CSV: a row per launch (raw), a row per metric (details), or transposed."""

from dataclasses import dataclass, field
from pathlib import Path

from otxgraph.capture import Counters
from otxgraph.errors import OtxgraphError
from otxgraph.runtime.traces.events import DeviceEvent, Recording
from otxgraph.runtime.traces.tables import Table, read_table, split_unit

FORMAT = "ncu"

# Each reading under its metric's name, which is what we ask for, then its other names.
_DURATION = ("gpu__time_duration.sum", "duration")
_OCCUPANCY = ("sm__warps_active.avg.pct_of_peak_sustained_active", "achieved occupancy")
_READ = ("dram__bytes_read.sum", "dram__bytes_op_read.sum")
_WRITE = ("dram__bytes_write.sum", "dram__bytes_op_write.sum")
_DRAM = (
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "dram throughput",
)
_SM = ("sm__throughput.avg.pct_of_peak_sustained_elapsed", "compute (sm) throughput")
METRICS = [names[0] for names in (_DURATION, _OCCUPANCY, _READ, _WRITE, _DRAM, _SM)]

_TO_BYTES = {"byte": 1.0, "kbyte": 1e3, "mbyte": 1e6, "gbyte": 1e9, "tbyte": 1e12}
_NAMES = ("kernel name", "demangled name", "function name")


@dataclass
class _Launch:
    name: str = ""
    readings: dict[str, tuple[str, str, int]] = field(default_factory=dict)  # Value, unit, line.


def is_ncu_header(names: set[str]) -> bool:
    numbered = len(names) > 1 and all(name.isdigit() for name in names - {"id", ""})
    return "id" in names and ("kernel name" in names or numbered)


def read_ncu_csv(path: Path) -> Recording:
    """One kernel per launch, in launch order."""
    table = read_table(path, is_ncu_header)
    if table is None:
        raise OtxgraphError(f"{path}: holds no Nsight Compute table. Write it with ncu --csv.")
    return ncu_recording(table)


def ncu_recording(table: Table) -> Recording:
    if table.column("kernel name") is None:
        launches = _transposed(table)
    else:
        launches = _raw(table) if table.column("metric name") is None else _details(table)
    if not launches or not all(launch.name for launch in launches):
        raise OtxgraphError(f"{table.path}: names no kernel. Check that ncu profiled one.")
    table.learn_decimal(value for launch in launches for value, _, _ in launch.readings.values())
    return Recording(FORMAT, device=[_event(table, launch) for launch in launches])


def _cells(table: Table, line: int, row: list[str], *names: str) -> list[str]:
    columns = [table.column(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column is None or column >= len(row):
            raise table.error(line, f"the column '{name}' is missing")
    return [row[column] for column in columns if column is not None]


def _details(table: Table) -> list[_Launch]:
    launches: dict[str, _Launch] = {}
    for line, row in table.rows:
        wanted = ("id", "kernel name", "metric name", "metric unit", "metric value")
        number, name, metric, unit, value = _cells(table, line, row, *wanted)
        if not number.isdigit():
            raise table.error(line, f"'{number}' is not a launch's ID")
        launch = launches.setdefault(number, _Launch(name))
        if launch.name != name:
            raise table.error(line, f"launch {number} has two kernel names")
        launch.readings.setdefault(metric.lower(), (value, unit, line))
    return [launches[number] for number in sorted(launches, key=int)]


def _raw(table: Table) -> list[_Launch]:
    units = [split_unit(label)[1] for label in table.header]
    metrics = [split_unit(label)[0].lower() for label in table.header]
    identity, name = metrics.index("id"), metrics.index("kernel name")
    launches = []
    for line, row in table.rows:
        if row[identity : identity + 1] == [""] and not any(row[name : name + 1]):
            units = row + [""] * len(metrics)
            continue
        if len(row) < len(metrics) or any(row[len(metrics) :]) or not row[identity].isdigit():
            raise table.error(line, "this is not a whole row of a launch")
        readings = {m: (v, u, line) for m, v, u in zip(metrics, row, units, strict=False)}
        launches.append((int(row[identity]), _Launch(row[name], readings)))
    return [launch for _, launch in sorted(launches, key=lambda pair: pair[0])]


def _transposed(table: Table) -> list[_Launch]:
    launches = [_Launch() for cell in table.header[1:] if cell]
    for line, (label, *values) in table.rows:
        metric, unit = split_unit(label)
        for launch, value in zip(launches, values, strict=False):
            launch.readings.setdefault(metric.lower(), (value, unit, line))
    for launch in launches:
        launch.name = next((launch.readings[n][0] for n in _NAMES if n in launch.readings), "")
    return launches


def _event(table: Table, launch: _Launch) -> DeviceEvent:
    def reading(names: tuple[str, ...]) -> tuple[str, str, int]:
        return next((launch.readings[n] for n in names if n in launch.readings), ("", "", 0))

    def percent(names: tuple[str, ...]) -> float | None:
        value, _, line = reading(names)
        return table.number(value.rstrip("% "), line)

    def size(names: tuple[str, ...]) -> float | None:
        value, unit, line = reading(names)
        number = table.number(value, line)
        if number is not None and unit.lower() not in _TO_BYTES:
            raise table.error(line, f"'{unit}' is not a unit of size")
        return number and number * _TO_BYTES[unit.lower()]

    read, written = size(_READ), size(_WRITE)
    counters = Counters(
        occupancy_percent=percent(_OCCUPANCY),
        dram_bytes=None if read is None or written is None else read + written,
        dram_percent=percent(_DRAM),
        sm_percent=percent(_SM),
    )
    return DeviceEvent(
        launch.name, "kernel", table.microseconds(*reading(_DURATION)), counters=counters
    )
