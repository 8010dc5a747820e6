"""A sweep's folder, with each cell's record and capture in ``cells/KEY``.

Released folders must keep resuming, so new fields need defaults.
"""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from otxgraph.capture.file import FILE_NAME
from otxgraph.common.bounds import Figure
from otxgraph.common.files import write_atomically
from otxgraph.common.rows import json_bytes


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


class CellGain(Struct):
    """A row of a cell's gains, or its ``total`` or ``remainder``."""

    level: str
    kind: str
    gain_us: float
    low_us: float
    high_us: float
    verdict: Literal["faster", "slower", "within_noise"]
    optimizers: tuple[str, ...] = ()
    sites: int | None = None


class Outcome(Struct):
    """One cell. It held its device from ``started`` to ``finished``."""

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
    fusions: list[CellGain] = []
    warnings: list[str] = []


def save_cell(directory: Path, outcome: Outcome, capture: bytes | None) -> None:
    record = _record(directory, outcome.cell)
    if capture:
        write_atomically(record.with_name(FILE_NAME), capture)
    write_atomically(record, json_bytes(outcome))  # Last, as it marks the cell as done.


def read_cell(directory: Path, key: str) -> Outcome | None:
    """A cell that is done. None if it is missing, damaged or a failure."""
    try:
        outcome = msgspec.json.decode(_record(directory, key).read_bytes(), type=Outcome)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
        return None
    whole = outcome.machine and outcome.fusions and outcome.baseline_us
    return outcome if whole and outcome.cell == key and outcome.error is None else None


def _record(directory: Path, key: str) -> Path:
    return directory / "cells" / key / "cell.json"
