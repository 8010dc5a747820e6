"""Nsight Compute's CSV: a row per launch (raw), per metric (details, summary), or transposed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from otxgraph.capture.records import Counters
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import read_text
from otxgraph.profiles.events import DeviceEvent, Recording
from otxgraph.profiles.tables import Table, read_tables, split_unit

# Each reading under the name that we ask for, then under its other names and its label.
_DURATION = ("gpu__time_duration.sum", "gpu__time_duration.avg", "duration")
_OCCUPANCY = ("sm__warps_active.avg.pct_of_peak_sustained_active", "achieved occupancy")
_READ = ("dram__bytes_read.sum", "dram__bytes_op_read.sum")
_WRITE = ("dram__bytes_write.sum", "dram__bytes_op_write.sum")
_TRAFFIC, _RATE = ("dram__bytes.sum",), ("dram__bytes.sum.per_second",)
_DRAM = (
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "dram throughput",
    "sol dram",
)
_SM = ("sm__throughput.avg.pct_of_peak_sustained_elapsed", "compute (sm) throughput", "sm [%]")
METRICS = [names[0] for names in (_OCCUPANCY, _READ, _WRITE, _DRAM, _SM)]

_NAMES = ("kernel name", "demangled name", "function name", "mangled name")
_LABEL_AND_NAME = re.compile(r".* \((\w+__[\w.]+)\)")


@dataclass
class _Launch:
    """``readings`` holds each metric's value, unit and line."""

    name: str = ""
    count: int = 1
    readings: dict[str, tuple[str, str, int]] = field(default_factory=dict)


def is_ncu_header(names: set[str]) -> bool:
    if "kernel name" in names:
        return "id" in names or {"invocations", "metric name"} <= names
    others = names - {"id", ""}
    return "id" in names and bool(others) and all(name.isdigit() for name in others)


def read_ncu_csv(path: Path) -> list[tuple[str, Counters]]:
    """Each kernel's name and counters, in launch order. A metric the GPU lacks is None."""
    tables = read_tables(path, is_ncu_header)
    if not tables:
        raise OtxgraphError(f"{path}: holds no table of kernels.")
    return [(event.name, event.counters or Counters()) for event in ncu_recording(tables).device]


def ncu_recording(tables: list[Table]) -> Recording:
    """The kernels of one file, in launch order unless ncu summarized them."""
    recording = Recording()
    for table in tables:
        if table.column("section name") is not None:
            table.rows = list(_own_rows(table))
        if table.column("kernel name") is None:
            launches = _transposed(table)
        elif table.column("invocations") is not None:
            launches, recording.in_order = _summary(table), False
        else:
            launches = _raw(table) if table.column("metric name") is None else _details(table)
        if not launches or not all(launch.name for launch in launches):
            raise OtxgraphError(f"{table.path}: names no kernel. Check that ncu profiled one.")
        table.learn_decimal(cell for each in launches for cell, _, _ in each.readings.values())
        recording.device += [_event(table, launch) for launch in launches]
    if untimed := sum(event.launches for event in recording.device if event.duration_us is None):
        recording.warnings.append(
            f"{tables[0].path} has no duration for {untimed:,} of its launches, so they add no "
            f"time. Ask ncu for the metric {_DURATION[0]}."
        )
    return recording


def _own_rows(table: Table) -> Iterator[tuple[int, list[str]]]:
    """With ``--print-details all``, sections put sentences and narrow tables among the rows."""
    foreign = 0
    for line, row in table.rows:
        width = max(column for column, cell in enumerate(row, 1) if cell)
        if width <= len(table.header) // 2 and not row[0].isdigit():
            foreign = width
        elif width > foreign:
            foreign = 0
            yield line, row


def _cells(table: Table, line: int, row: list[str], *names: str) -> list[str]:
    columns = []
    for name in names:
        if (column := table.column(name)) is None:
            raise table.error(line, f"there is no column '{name}'")
        columns.append(column)
    table.require_whole(line, row, max(columns) + 1)
    return [row[column] for column in columns]


def _identity(table: Table, line: int, row: list[str]) -> tuple[str, int]:
    """IDs start again where the outputs of several commands were put in one file."""
    process = table.column("process id")
    number = table.count(_cells(table, line, row, "id")[0], line)
    return "" if process is None else _cells(table, line, row, "process id")[0], number


def _ordered(launches: dict[tuple[str, int], _Launch]) -> list[_Launch]:
    turn = {process: i for i, process in enumerate(dict.fromkeys(key[0] for key in launches))}
    return [launches[key] for key in sorted(launches, key=lambda key: (turn[key[0]], key[1]))]


def _metric(label: str) -> str:
    found = _LABEL_AND_NAME.fullmatch(label)
    return " ".join((found[1] if found else label).lower().split())


def _details(table: Table) -> list[_Launch]:
    launches: dict[tuple[str, int], _Launch] = {}
    for line, row in table.rows:
        wanted = ("kernel name", "metric name", "metric unit", "metric value")
        name, metric, unit, value = _cells(table, line, row, *wanted)
        launch = launches.setdefault(_identity(table, line, row), _Launch(name))
        if launch.name != name:
            raise table.error(line, "one launch has two kernel names")
        first = launch.readings.setdefault(_metric(metric), (value, unit, line))
        # Sections repeat some labels for other figures, but a launch has one duration.
        if first[0] != value and first[1] == unit and _metric(metric) in _DURATION:
            raise table.error(line, "one launch has two durations")
    return _ordered(launches)


def _summary(table: Table) -> list[_Launch]:
    """``--print-summary``: a kernel's averages, for each launch configuration."""
    identity = ("kernel name", "grid size", "block size", "process id", "device", "domain", "range")
    columns = [column for column, name in enumerate(table.names) if name.startswith(identity)]
    launches: dict[tuple[str, ...], _Launch] = {}
    for line, row in table.rows:
        wanted = ("kernel name", "invocations", "metric name", "metric unit", "average")
        name, count, metric, unit, value = _cells(table, line, row, *wanted)
        key = tuple(row[column] for column in columns if column < len(row))
        launch = launches.setdefault(key, _Launch(name, table.count(count, line, least=1)))
        launch.readings.setdefault(_metric(metric), (value, unit, line))
    return list(launches.values())


def _raw(table: Table) -> list[_Launch]:
    units = [table.unit(column) for column in range(len(table.header))]
    launches: dict[tuple[str, int], _Launch] = {}
    for line, row in table.rows:
        number, name = _cells(table, line, row, "id", "kernel name")
        if not number and not name:
            units = row + [""] * len(units)
            continue
        table.require_whole(line, row, len(table.header))
        if (identity := _identity(table, line, row)) in launches:
            raise table.error(line, f"launch {number} is there twice")
        cells = zip(table.names, row, units, strict=False)
        readings = {m: (v, unit, line) for m, v, unit in cells if "__" in m or unit}
        launches[identity] = _Launch(name, 1, readings)
    return _ordered(launches)


def _transposed(table: Table) -> list[_Launch]:
    """What the graphical interface exports: a column per launch."""
    if table.names[0] != "id":
        raise table.error(1, "the first column does not name the metrics")
    launches = [_Launch() for _ in table.header[1:]]
    for line, row in table.rows:
        metric, unit = split_unit(row[0]) if row[0].endswith("]") else (row[0], "")
        if "__" in metric and unit:
            table.require_whole(line, row, len(table.header))
        for launch, value in zip(launches, row[1:], strict=False):
            launch.readings.setdefault(_metric(metric), (value, unit, line))
    for launch in launches:
        launch.name = next((launch.readings[n][0] for n in _NAMES if n in launch.readings), "")
    return launches


def _event(table: Table, launch: _Launch) -> DeviceEvent:
    def reading(names: tuple[str, ...]) -> tuple[str, str, int]:
        value, unit, line = next(
            (launch.readings[name] for name in names if name in launch.readings), ("", "", 0)
        )
        # --print-metric-instances, and the graphical interface, add to the value in brackets.
        return re.split(r" [({]", value)[0], unit, line

    def percent(names: tuple[str, ...]) -> float | None:
        value, unit, line = reading(names)
        return table.number(value.rstrip("% "), line) if unit in ("%", "") else None

    each_us = table.microseconds(*reading(_DURATION))
    read, written = table.bytes(*reading(_READ)), table.bytes(*reading(_WRITE))
    traffic = table.bytes(*reading(_TRAFFIC)) if read is None or written is None else read + written
    if traffic is None and each_us:  # ncu's default sections have only the rate.
        value, unit, line = reading(_RATE)
        rate = table.bytes(value, re.sub(r"/s(econd)?$", "", unit), line)
        traffic = rate and round(rate * each_us / 1e6)
    counters = Counters(
        occupancy_percent=percent(_OCCUPANCY),
        dram_bytes=traffic,
        dram_percent=percent(_DRAM),
        sm_percent=percent(_SM),
    )
    total_us = each_us and each_us * launch.count
    return DeviceEvent(launch.name, "kernel", total_us, launches=launch.count, counters=counters)


class _Kernel(Struct):
    """``ncu`` has the keys ``LABEL Value`` and ``LABEL Unit``. Copies have none."""

    name: str
    index: int | None = msgspec.field(default=None, name="Index")
    ncu: dict[str, str] = {}


class _Node(Struct):
    kernels: list[_Kernel]


class _File(Struct):
    data: dict[str, list[_Node]]


def is_ncu_json(head: bytes) -> bool:
    return b'"kernels"' in head and b'"ncu"' in head and b'"Index"' in head


def read_ncu_json(path: Path) -> list[Recording]:
    """The kernel_analyzer tool's JSON, as the details page that it was made from."""
    try:
        ops = msgspec.json.decode(read_text(path), type=_File, strict=False).data
    except (msgspec.MsgspecError, RecursionError) as error:
        raise OtxgraphError(f"{path}: is damaged ({error}). Give ncu's own CSV.") from error
    table = Table(path, ["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"], ",")
    for kernel in (kernel for nodes in ops.values() for node in nodes for kernel in node.kernels):
        for key, value in kernel.ncu.items():
            label, _, part = key.rpartition(" ")
            if part == "Value":
                unit = kernel.ncu.get(f"{label} Unit", "")
                table.rows.append((1, [str(kernel.index), kernel.name, label, unit, value]))
    return [ncu_recording([table])]
