"""What Nsight Systems recorded, in one form for its CSV reports and its SQLite export."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Literal

from msgspec import Struct

Kind = Literal["kernel", "copy", "memset", "api", "nvtx"]


class Row(Struct, gc=False):
    """One event, or with no ``start_us`` a summary of ``count`` events."""

    kind: Kind
    name: str
    duration_us: float
    count: int = 1
    start_us: float | None = None
    correlation: int | None = None
    process: int | None = None
    thread: int | None = None


@dataclass
class Report:
    """One capture, from as many files as describe it."""

    files: list[Path]
    rows: dict[Kind, list[Row]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.rows.setdefault(row.kind, []).append(row)

    @property
    def work(self) -> list[Row]:
        """Kernels, copies and memsets."""
        return [r for kind, rows in self.rows.items() if kind not in ("api", "nvtx") for r in rows]


def merge_reports(reports: Iterable[Report]) -> list[Report]:
    """Put the files of each capture together, so that a trace and its summary count once.

    A file joins a capture that it does not contradict; of several, the one named most like it.
    """
    captures: list[Report] = []
    # Files that list kernels tell captures apart best, so they go first.
    for report in sorted(reports, key=lambda report: "kernel" not in report.rows):
        fitting = [capture for capture in captures if _agree(capture, report)]
        if not fitting:
            captures.append(report)
            continue
        capture = max(fitting, key=lambda capture: _likeness(capture, report))
        capture.files += [file for file in report.files if file not in capture.files]
        capture.warnings += report.warnings
        for kind, rows in report.rows.items():
            known = capture.rows.get(kind, [])
            if _are_apart(known, rows):
                capture.rows[kind] = known + rows
            elif _detail(rows) > _detail(known):
                capture.rows[kind] = rows
    return captures


def _likeness(one: Report, other: Report) -> int:
    """The length of the start that their paths share."""
    return sum(1 for _ in takewhile(bool, map(eq, str(one.files[0]), str(other.files[0]))))


def _detail(rows: list[Row]) -> tuple[int, ...]:
    """Of two reports of the same events, the one that tells more sorts last."""
    known = (rows[0].correlation, rows[0].start_us, rows[0].process)
    return (*(value is not None for value in known), len(_names(rows)), len(rows))


def _are_apart(known: list[Row], rows: list[Row]) -> bool:
    """Calls of different APIs, such as CUDA's and the system's, come in reports of their own."""
    return not known or (rows[0].kind == "api" and not _names(known) & _names(rows))


def _names(rows: list[Row]) -> set[str]:
    return {row.name for row in rows}


def _agree(one: Report, other: Report) -> bool:
    for kind in one.rows.keys() & other.rows.keys():
        sides = [one.rows[kind], other.rows[kind]]
        if kind == "api":
            both = _names(sides[0]) & _names(sides[1])
            sides = [[row for row in rows if row.name in both] for rows in sides]
        counts = {sum(row.count for row in rows) for rows in sides}
        totals = [math.fsum(row.duration_us for row in rows) for rows in sides]
        # Two captures of one program have the same counts, and totals that are very close.
        if len(counts) > 1 or abs(totals[0] - totals[1]) > 1e-4:
            return False
    return True
