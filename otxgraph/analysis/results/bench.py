"""What ``bench`` returns."""

from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.records import (
    SCHEMA,
    Record,
    dataset_frame,
    input_records,
    levels_frame,
)
from otxgraph.analysis.statistics import estimate
from otxgraph.capture.records import Environment, Failure, Input
from otxgraph.capture.scores import DatasetScores

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Load:
    """One fresh process that loads the model at a level and runs it.

    Attributes:
        host_bytes: How far that raised the process's peak memory.
        device_bytes: How much more of an NVIDIA GPU's memory was in use afterwards.
    """

    load_us: float
    first_run_us: float
    host_bytes: int | None
    device_bytes: int | None


@dataclass(frozen=True)
class BenchedLevel:
    """``timed_as`` is the first level with the same graph, whose runs stand for this one's."""

    name: str
    nodes: int | None
    timed_as: str
    loads: list[Load]


@dataclass(frozen=True)
class Bench:
    """Latency, throughput, load time and memory at each level.

    Attributes:
        model: The model as it was named.
        environment: The ORT version, provider and machine.
        failure: The first level that did not work, if any. The results end before it.
        warnings: What to know before relying on the result.
    """

    model: str
    environment: Environment = field(repr=False)
    failure: Failure | None
    warnings: list[str]
    _levels: list[BenchedLevel] = field(repr=False)
    _race: Latencies = field(repr=False)
    _inputs: list[Input] = field(repr=False)
    _assumed: dict[str, int] = field(repr=False)
    _dataset: DatasetScores | None = field(repr=False)

    @property
    def levels(self) -> "pd.DataFrame":
        """One row per level, with its gain over ``disable``."""
        return levels_frame([self._record(level) for level in self._levels])

    @property
    def dataset(self) -> "pd.DataFrame | None":
        """For a :class:`otxgraph.Model`: accuracy, agreement, latency and memory per level."""
        return dataset_frame(self._dataset)

    def _record(self, level: BenchedLevel) -> Record:
        race, key, loads = self._race, level.timed_as, level.loads
        runs = race.runs(key)
        record: Record = {"level": level.name, "nodes": level.nodes}
        record["same_as"] = None if key == level.name else key
        record |= _mean("latency", race.latencies(key))
        record |= race.gain("disable", key).to_dict()
        record |= {"runs": len(runs), "percentiles_us": race.percentiles_us(key)}
        record["throughput_per_s"] = 1e6 / float(runs.mean())
        record |= _mean("load", np.array([load.load_us for load in loads]))
        record["first_run_us"] = median(load.first_run_us for load in loads)
        for name in ("host_bytes", "device_bytes"):
            known = [size for load in loads if (size := getattr(load, name)) is not None]
            record[name] = int(median(known)) if known else None
        return record

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "environment": msgspec.structs.asdict(self.environment),
            "inputs": input_records(self._inputs),
            "assumed": self._assumed,
            "levels": [self._record(level) for level in self._levels],
            "control": self._race.control.to_dict(),
            "replicates": len(self._race.replicates),
            "dataset": msgspec.to_builtins(self._dataset),
            "failure": msgspec.to_builtins(self.failure),
            "warnings": self.warnings,
        }


def _mean(name: str, per_process: np.ndarray) -> Record:
    found = estimate(per_process)
    return {
        f"{name}_us": found.gain_us,
        f"{name}_low_us": max(found.low_us, 0.0),
        f"{name}_high_us": found.high_us,
    }
