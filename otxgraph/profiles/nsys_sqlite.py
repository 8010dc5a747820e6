"""The database that ``nsys export --type sqlite`` writes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from types import NoneType
from typing import Any

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.profiles.nsys_csv import api_name
from otxgraph.profiles.nsys_rows import Kind, Report, Row

_CUPTI = "CUPTI_ACTIVITY_KIND_"
# CUpti_ActivityMemcpyKind, for exports from before the table of their labels.
_COPIES = {1: "Host-to-Device", 2: "Device-to-Host", 8: "Device-to-Device", 10: "Peer-to-Peer"}
_NVTX_RANGES = "59, 60, 70, 71"  # Push/pop and start/end, from NVTX and from NVTXT.
_NVTX_DOMAIN = 75
_EVENT_TABLES = [
    *(_CUPTI + kind for kind in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME")),
    "NVTX_EVENTS",
]
_TEXTS = frozenset(["value", "label", "text"])


def read_nsys_sqlite(path: Path, label: Path) -> Report:
    """Every kernel, copy, memset, CUDA call and NVTX range. Messages call the file ``label``."""
    report = Report([label])
    try:
        # Immutable, so that SQLite puts no journal beside the user's file.
        address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            database = _Database(connection)
            if "StringIds" not in database.tables:
                raise OtxgraphError(
                    f"{label}: is not Nsight Systems' database. Make one with "
                    "`nsys export --type sqlite REPORT.nsys-rep`."
                )
            if (events := sum(map(database.count, _EVENT_TABLES))) > limits.NSYS_EVENTS:
                raise OtxgraphError(
                    f"{label}: has {events:,} events, over the limit of {limits.NSYS_EVENTS:,}. "
                    "Record a shorter run."
                )
            report.add(database.rows())
            graphs = database.count(_CUPTI + "GRAPH_TRACE")
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise OtxgraphError(f"{label}: is a damaged export ({error}). Export it again.") from error
    if graphs:
        report.warnings.append(
            f"{label} has {graphs:,} launches of CUDA graphs, whose kernels were not recorded. "
            "Profile with --cuda-graph-trace=node."
        )
    if not report.rows and not graphs:
        raise OtxgraphError(
            f"{label}: holds no CUDA or NVTX events. Record with `nsys profile -t cuda,nvtx`."
        )
    return report


class _Database:
    """Tables are there only if they have rows, and columns differ between versions."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        self.tables = {name for (name,) in connection.execute(query)}

    def count(self, table: str) -> int:
        query = f"SELECT COUNT(*) FROM {table}"
        return self._connection.execute(query).fetchone()[0] if table in self.tables else 0

    def select(self, table: str, *columns: str, where: str = "1") -> list[Any]:
        """A column that the table lacks reads as None. SQLite itself checks no types."""
        if table not in self.tables:
            return []
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        chosen = ", ".join(f"[{name}]" if name in present else "NULL" for name in columns)
        rows = self._connection.execute(f"SELECT {chosen} FROM {table} WHERE {where}").fetchall()
        for index, name in enumerate(columns):
            if {type(row[index]) for row in rows} - {str if name in _TEXTS else int, NoneType}:
                raise ValueError(f"the column {name} of {table} holds another type")
        return rows

    def rows(self) -> Iterator[Row]:
        strings = dict(self.select("StringIds", "id", "value"))
        labels = self.select("ENUM_CUDA_MEMCPY_OPER", "id", "label")
        copies = _COPIES | {key: label for key, label in labels if label}
        times = "start", "end", "correlationId"
        for *event, full, short in self.select(
            _CUPTI + "KERNEL", *times, "globalPid", "demangledName", "shortName"
        ):
            yield _row("kernel", strings.get(full) or strings.get(short) or "unknown", *event)
        for *event, way in self.select(_CUPTI + "MEMCPY", *times, "globalPid", "copyKind"):
            yield _row("copy", f"[CUDA memcpy {copies.get(way, 'Unknown')}]", *event)
        for each in self.select(_CUPTI + "MEMSET", *times, "globalPid"):
            yield _row("memset", "[CUDA memset]", *each)
        for *event, name in self.select(_CUPTI + "RUNTIME", *times, "globalTid", "nameId"):
            yield _row("api", api_name(strings.get(name) or "unknown"), *event)

        columns = "start", "end", "globalTid", "domainId", "textId", "text"
        domains = {
            (place >> 24, domain): strings.get(key, text) or ""
            for _, _, place, domain, key, text in self.select(
                "NVTX_EVENTS", *columns, where=f"eventType = {_NVTX_DOMAIN}"
            )
        }
        for start, end, place, domain, key, text in self.select(
            "NVTX_EVENTS", *columns, where=f"eventType IN ({_NVTX_RANGES}) AND [end] IS NOT NULL"
        ):
            name = f"{domains.get((place >> 24, domain), '')}:{strings.get(key, text) or ''}"
            yield _row("nvtx", name, start, end, None, place)


def _row(
    kind: Kind,
    name: str,
    start_ns: int | None,
    end_ns: int | None,
    correlation: int | None,
    place: int | None,
) -> Row:
    """``place`` holds the process in its bits 24 to 47, and the thread below."""
    if start_ns is None or end_ns is None:
        raise ValueError(f"{name[:80]} has no time")
    if end_ns < start_ns:
        raise ValueError(f"{name[:80]} ends before it starts")
    process, thread = (None, None) if place is None else divmod(place % (1 << 48), 1 << 24)
    duration_us = (end_ns - start_ns) / 1000
    return Row(kind, name, duration_us, 1, start_ns / 1000, correlation, process, thread)
