"""Nsight Compute's ``--csv --page raw --print-units base``: a row of units, then one a launch."""

import csv
import re
from pathlib import Path

from otxgraph.capture import Counters
from otxgraph.errors import OtxgraphError

_OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
_READ, _WRITE = "dram__bytes_read.sum", "dram__bytes_write.sum"
_DRAM = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
_SM = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
METRICS = {_OCCUPANCY: "%", _READ: "byte", _WRITE: "byte", _DRAM: "%", _SM: "%"}

_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")


def read_ncu_csv(path: Path) -> list[tuple[str, Counters]]:
    """Each kernel's name and counters, in launch order. A metric the card lacks is None."""
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    start = next((i for i, line in enumerate(lines) if line.startswith('"ID","')), None)
    if start is None:
        raise OtxgraphError(f"{path.name}: holds no table of kernels.")
    rows = list(csv.DictReader(line for line in lines[start:] if not line.startswith("==")))
    numbers = ["", *map(str, range(max(len(rows) - 1, 1)))]
    ragged = any(None in row or None in row.values() or "Kernel Name" not in row for row in rows)
    if ragged or [row["ID"] for row in rows] != numbers:
        raise OtxgraphError(f"{path.name}: is cut off, or is not ncu's raw page.")
    units, *launches = rows

    def reading(row: dict[str, str], metric: str) -> float | None:
        value = row.get(metric, "")
        if value in ("", "n/a", "no data"):
            return None
        if units[metric] != METRICS[metric] or not _NUMBER.fullmatch(value):
            raise OtxgraphError(f"{path.name}: cannot read {metric} = {value} {units[metric]}.")
        return float(value.replace(",", ""))

    found = []
    for row in launches:
        read, written = reading(row, _READ), reading(row, _WRITE)
        counters = Counters(
            occupancy_percent=reading(row, _OCCUPANCY),
            dram_bytes=None if read is None or written is None else read + written,
            dram_percent=reading(row, _DRAM),
            sm_percent=reading(row, _SM),
        )
        found.append((row["Kernel Name"], counters))
    return found
