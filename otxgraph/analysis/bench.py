"""The rows of ``bench``: latency, throughput, load time and memory at each level."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow
from otxgraph.analysis.statistics import Verdict, estimate
from otxgraph.capture.records import Failure
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.rows import Result, Row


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


class BenchRow(Row, frozen=True):
    """One level, with its gain over ``disable``."""

    level: str
    nodes: int | None
    same_as: str | None
    latency_us: float
    latency_low_us: float
    latency_high_us: float
    gain_us: float
    low_us: float
    high_us: float
    verdict: Verdict
    runs: int
    throughput_per_s: float
    load_us: float
    load_low_us: float
    load_high_us: float
    first_run_us: float
    host_bytes: int | None
    device_bytes: int | None
    percentiles_us: dict[str, float]


class OptimizerCost(Row, frozen=True):
    """The time that one transformer takes of loading the last level, in all its passes.

    Attributes:
        changed: Whether it changed the graph.
    """

    optimizer: str
    passes: int
    changed: bool
    load_us: float
    load_low_us: float
    load_high_us: float


class BenchResult(Result, frozen=True, kw_only=True):
    model: str
    environment: EnvironmentRow
    inputs: list[InputRow]
    assumed: dict[str, int]
    levels: list[BenchRow]
    optimizers: list[OptimizerCost]
    control: EstimateRow
    replicates: int
    dataset: DatasetScores | None
    failure: Failure | None


def bench_row(level: BenchedLevel, latencies: Latencies) -> BenchRow:
    key, loads, runs = level.timed_as, level.loads, latencies.runs(level.timed_as)
    gain = latencies.gain("disable", key)
    return BenchRow(
        level.name,
        level.nodes,
        None if key == level.name else key,
        *_mean_with_interval(latencies.latencies(key)),
        gain.gain_us,
        gain.low_us,
        gain.high_us,
        gain.verdict,
        len(runs),
        1e6 / float(runs.mean()),
        *_mean_with_interval(load.load_us for load in loads),
        first_run_us=median(load.first_run_us for load in loads),
        host_bytes=_median_of_known(load.host_bytes for load in loads),
        device_bytes=_median_of_known(load.device_bytes for load in loads),
        percentiles_us=latencies.percentiles_us(key),
    )


def optimizer_costs(
    loads: Sequence[Mapping[str, Sequence[float]]], fired: Collection[str]
) -> list[OptimizerCost]:
    """From the times of each transformer's passes in each process. The slowest comes first."""
    rows = [
        OptimizerCost(
            name,
            len(passes),
            name in fired,
            *_mean_with_interval(sum(load.get(name, ())) for load in loads),
        )
        for name, passes in loads[0].items()
    ]
    return sorted(rows, key=lambda row: -row.load_us)


def _mean_with_interval(per_process: Iterable[float]) -> tuple[float, float, float]:
    found = estimate(np.fromiter(per_process, float))
    return found.gain_us, max(found.low_us, 0.0), found.high_us


def _median_of_known(sizes: Iterable[int | None]) -> int | None:
    known = [size for size in sizes if size is not None]
    return int(median(known)) if known else None
