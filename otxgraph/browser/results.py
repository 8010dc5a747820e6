"""What ``web`` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.explanation import Explanation
from otxgraph.analysis.results.records import ESTIMATE_COLUMNS, SCHEMA, Record, frame, input_records
from otxgraph.capture.records import Environment, Input, OutputDifference

if TYPE_CHECKING:
    import pandas as pd

_CELL = (
    "framework backend level status message version threads nodes same_as latency_us "
    f"{ESTIMATE_COLUMNS} runs percentiles_us outputs"
)


@dataclass
class Cell:
    """One framework on one backend, at one level if it has levels.

    Attributes:
        key: Its variant in the backend's race.
        status: ``ok``, ``unavailable`` (never started), ``error``, ``crash`` or ``hang``.
        same_as: An earlier level that runs the same nodes, and was timed in its place.
        differences: Its outputs against native ORT's. None if they cannot be compared.
    """

    framework: str
    key: str
    level: str | None = None
    status: str = "ok"
    message: str | None = None
    version: str | None = None
    threads: int | None = None
    nodes: int | None = None
    same_as: str | None = None
    differences: list[OutputDifference] | None = None

    def fail(self, status: str, message: object) -> "Cell":
        self.status, self.message = status, str(message).rstrip(".")
        return self


class Agreement(msgspec.Struct):
    """A natively derived graph against the nodes that the browser ran.

    Attributes:
        mapped: The share of node time that belongs to nodes of the file.
        only_in_browser: Nodes that ran but are not in the graph, as name and op.
        only_native: Nodes of the graph that did not run.
        doubtful: The kinds of rewrite that involve those.
    """

    level: str
    mapped: float
    only_in_browser: list[dict[str, str]]
    only_native: list[dict[str, str]]
    doubtful: list[str]


@dataclass
class BackendRun:
    """Everything measured on one backend.

    Attributes:
        times: Per level and op or GPU program, from the profiler's lines.
        log: The warnings and errors that the frameworks printed.
    """

    backend: str
    cells: list[Cell] = field(default_factory=list)
    gpu: str | None = None
    software_gpu: bool | None = None
    race: Latencies | None = None
    explanation: Explanation | None = None
    agreement: list[Agreement] = field(default_factory=list)
    times: list[Record] = field(default_factory=list)
    log: list[str] = field(default_factory=list)

    def cell_records(self) -> list[Record]:
        return [dict.fromkeys(_CELL.split()) | self._record(cell) for cell in self.cells]

    def _record(self, cell: Cell) -> Record:
        record = {name: getattr(cell, name) for name in _CELL.split() if hasattr(cell, name)}
        record |= {"backend": self.backend, "outputs": _outputs(cell.differences)}
        if cell.status != "ok" or self.race is None:
            return record
        race, key = self.race, cell.same_as or cell.key
        record |= {"latency_us": race.latency_us(key), "runs": len(race.runs(key))}
        record["percentiles_us"] = race.percentiles_us(key)
        if cell.level and cell.key != race.baseline:
            record |= race.gain(race.baseline, key).to_dict()
        return record

    def _against_tfjs(self) -> Record | None:
        """What ORT's last working level saves over the other framework."""
        last = {cell.framework: cell for cell in self.cells if cell.status == "ok"}
        if len(last) < 2 or self.race is None:
            return None
        ours, other = last.values()
        gain = self.race.gain(other.key, ours.same_as or ours.key)
        return gain.to_dict() | {"level": ours.level}

    def to_dict(self) -> Record:
        return {
            "backend": self.backend,
            "gpu": self.gpu,
            "software_gpu": self.software_gpu,
            "pages": len(self.race.replicates) if self.race else 0,
            "control": self.race.control.to_dict() if self.race else None,
            "against_tfjs": self._against_tfjs(),
            "agreement": msgspec.to_builtins(self.agreement),
            "times": self.times,
            "log": self.log,
            "explanation": self.explanation.to_dict() if self.explanation else None,
        }


def _outputs(differences: list[OutputDifference] | None) -> Record | None:
    if not differences:
        return None
    wrong = next((found for found in differences if not found.same), None)
    errors = [found.max_abs for found in differences if found.max_abs is not None]
    return {
        "verdict": "differs" if wrong else "same",
        "max_abs": max(errors, default=None),
        "detail": wrong and f"{wrong.output}, {wrong.detail}",
    }


@dataclass(frozen=True)
class Web:
    """A model's times in the browser, in microseconds per inference."""

    model: str
    browser: str
    environment: Environment = field(repr=False)
    warnings: list[str]
    _inputs: list[Input] = field(repr=False)
    _assumed: dict[str, int] = field(repr=False)
    _runs: list[BackendRun] = field(repr=False)

    @property
    def cells(self) -> "pd.DataFrame":
        """One row per framework, backend and level, with its latency or why it has none."""
        columns = _CELL.replace("percentiles_us ", "")
        return frame([cell for run in self._runs for cell in run.cell_records()], columns)

    @property
    def explanation(self) -> Explanation | None:
        """The gains of ORT's rewrites on wasm, as :func:`otxgraph.explain` gives them."""
        return next((run.explanation for run in self._runs if run.explanation), None)

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "browser": self.browser,
            "environment": msgspec.structs.asdict(self.environment),
            "inputs": input_records(self._inputs),
            "assumed": self._assumed,
            "cells": [cell for run in self._runs for cell in run.cell_records()],
            "backends": [run.to_dict() for run in self._runs],
            "warnings": self.warnings,
        }
