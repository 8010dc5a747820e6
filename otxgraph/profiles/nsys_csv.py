"""The CSV reports of ``nsys stats``: traces with a row per event, and summaries."""

import re

from otxgraph.common.errors import OtxgraphError
from otxgraph.profiles.nsys_rows import Kind, Report, Row
from otxgraph.profiles.tables import Table

_NAME = ("name", "operation", "range", "kernel name")
_COUNT = ("instances", "num calls", "count", "operations")
_DURATION = ("duration", "kernel dur", "total time")
# Reports that repeat time under each NVTX range, or have none: these columns mark them.
_UNUSED = frozenset(["nvtx range", "total proj time", "projected start", "kavg", "total"])
_MEMORY = re.compile(r"\[CUDA (?:mem(cpy|set)|Unified Memory memcpy)[^\]]*\]$")
_API_VERSION = re.compile(r"_v\d{4,5}$")


def is_nsys_header(names: set[str]) -> bool:
    named = not names.isdisjoint(_NAME)
    if "total" in names and not names.isdisjoint(_COUNT):
        return "operation" in names
    traced = "duration" in names and not names.isdisjoint(["corrid", "rangeid"])
    summed = "total time" in names and not names.isdisjoint(_COUNT)
    return named and (traced or summed or not names.isdisjoint(_UNUSED - {"total"} | {"api dur"}))


def api_name(name: str) -> str:
    """Without the version that CUPTI appends, as in ``cudaLaunchKernel_v7000``."""
    return _API_VERSION.sub("", name)


def nsys_report(table: Table) -> Report:
    """One table's events or summary."""
    report = Report([table.path])
    name, duration = table.column(*_NAME), table.column(*_DURATION)
    if name is None or duration is None or not _UNUSED.isdisjoint(table.names):
        report.warnings.append(
            f"{table.path} has a kind of nsys report that is not read. Those read are "
            "cuda_gpu_trace, cuda_api_trace, cuda_kern_exec_trace, nvtx_pushpop_trace and the "
            "summaries of time; the SQLite export holds them all."
        )
        return report
    if not table.rows:
        raise OtxgraphError(f"{table.path}: has a header but no rows. Export the report again.")
    count, start = table.column(*_COUNT), table.column("start", "kernel start")
    identities = [table.column(label) for label in ("corrid", "pid", "tid")]
    if count is None and start is None:
        raise table.error(table.rows[0][0], "there is no column 'Start'")
    texts = {name, table.column("device")}
    table.learn_decimal(c for _, row in table.rows for i, c in enumerate(row) if i not in texts)

    def time_us(row: list[str], column: int, line: int) -> float:
        # Events from before the start of a capture have negative times.
        negative = column == start and row[column].startswith("-")
        value = table.microseconds(row[column][negative:], table.unit(column), line)
        if value is None:
            raise table.error(line, f"'{table.header[column]}' is empty")
        return -value if negative else value

    rows = []
    for line, cells in table.rows:
        table.require_whole(line, cells, len(table.header))
        if cells[name].lower() in ("", "total") and "rangeid" not in table.names:
            raise table.error(line, "this row is not one that nsys writes")
        kind = _kind(table, cells, cells[name])
        label = api_name(cells[name]) if kind == "api" else cells[name]
        row = Row(kind, label, time_us(cells, duration, line))
        if count is not None:
            row.count = table.count(cells[count], line, least=1)
        elif start is not None:
            row.start_us = time_us(cells, start, line)
            row.correlation, row.process, row.thread = (
                table.count(cells[i], line) if i is not None and cells[i][:1].isdigit() else None
                for i in identities
            )
        rows.append(row)
    report.add(rows)
    _check_shares(table, report)
    return report


def _kind(table: Table, cells: list[str], name: str) -> Kind:
    names = table.names
    if "range" in names or "rangeid" in names:
        return "nvtx"
    category = table.column("category")
    if "num calls" in names or "result" in names:
        return "api"
    if category is not None and cells[category].upper().endswith("API"):
        return "api"
    memory = _MEMORY.search(name)
    return "kernel" if not memory else "memset" if memory[1] == "set" else "copy"


def _check_shares(table: Table, report: Report) -> None:
    """A summary's percentages show whether rows were lost, as with ``head``."""
    column = table.column("time")
    if column is None or table.unit(column) != "%":
        return
    share = sum(table.number(row[column].rstrip("% "), line) or 0 for line, row in table.rows)
    if share < 99.9 - 0.05 * len(table.rows):
        report.warnings.append(
            f"{table.path} is cut off or filtered: its rows hold only {share:.0f}% of the time."
        )
