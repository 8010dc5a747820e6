"""What a provider that compiles nodes took of a graph, and what fell back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rows import LevelRow, RewriteRow
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow, NodeRow, figures
from otxgraph.capture.records import CONTROL, Input
from otxgraph.common.rows import Result, Row
from otxgraph.model.graph import Graph
from otxgraph.model.ops import MEMCPY

# ORT's record: a provider, and the name, op and domain of each node that it took as one.
Assignment = Sequence[tuple[str, Sequence[tuple[str, str, str]]]]


class AssignedRow(NodeRow, frozen=True):
    """A node as providers are given it, with the file's nodes that it was made from."""

    origins: list[str]


class FallbackRow(AssignedRow, frozen=True):
    provider: str
    time_us: float | None


class PartitionRow(Row, frozen=True):
    name: str
    nodes: list[AssignedRow]
    time_us: float | None


class CompiledRow(Row, frozen=True):
    """A partition among the rewrites."""

    level: str
    kind: str
    optimizers: list[str]
    scope: str
    before: list[NodeRow]
    after: list[NodeRow]


class PartitionsResult(Result, frozen=True):
    """The partitions and the fallback, with the levels and rewrites that lead to them."""

    model: str
    file_nodes: int
    environment: EnvironmentRow
    partitions: list[PartitionRow]
    fallback: list[FallbackRow]
    levels: Sequence[LevelRow]
    rewrites: list[RewriteRow | CompiledRow]


class TimedLevelRow(LevelRow, frozen=True):
    latency_us: float | None


class TotalRow(EstimateRow, frozen=True):
    """What ORT's own optimizers gain on this provider."""

    level: str


class AgainstRow(EstimateRow, frozen=True):
    """What this provider gains on the one that it falls back to, whose latency this is."""

    provider: str
    latency_us: float


class TimedPartitionsResult(PartitionsResult, frozen=True):
    """Nothing inside a partition can be timed, so there are no ``gains``, only a remainder."""

    levels: Sequence[TimedLevelRow]
    inputs: list[InputRow]
    copies: int
    copy_us: float
    other_us: float
    total: TotalRow
    against: AgainstRow | None
    remainder_us: float
    gains: list[Row]


@dataclass
class PartitionTimes:
    """A profile's time per inference.

    Attributes:
        partitions: By number.
        fallback: By name and op.
        other_us: Of the fallback nodes that were fused after they were assigned.
    """

    partitions: dict[int, float] = field(default_factory=dict)
    fallback: dict[tuple[str, str], float] = field(default_factory=dict)
    copies_us: list[float] = field(default_factory=list)
    other_us: float = 0.0


def split_times(
    assignment: Assignment, provider: str, node_us: Mapping[tuple[str, str], float]
) -> PartitionTimes:
    """Tell what each node of a profile, given by name and op, stands for."""
    count = sum(taker == provider for taker, _ in assignment)
    fell_back = {(n, op) for taker, nodes in assignment if taker != provider for n, op, _ in nodes}
    times = PartitionTimes()
    for (name, op), time_us in node_us.items():
        # ORT names a partition's node after its provider, and ends the name with its number.
        number = re.fullmatch(rf"{re.escape(provider)}_.*_(\d+)", name, re.S)
        if number and int(number[1]) < count:
            times.partitions[int(number[1])] = time_us
        elif (name, op) in fell_back:
            times.fallback[name, op] = time_us
        elif op in MEMCPY:
            times.copies_us.append(time_us)
        else:
            times.other_us += time_us
    return times


def assigned_rows(
    assignment: Assignment, provider: str, file: Graph, basic: History | None, times: PartitionTimes
) -> tuple[list[PartitionRow], list[FallbackRow]]:
    """The partitions and the nodes that fell back.

    Args:
        basic: From the file to level ``basic``, whose graph every provider is given.
    """
    origins = {name: [name] for name in file.by_name}
    if basic:
        origins |= {name: row.origins for name, row in basic.lineage.executed.items()}
    partitions: list[PartitionRow] = []
    fallback = []
    for taker, nodes in assignment:
        if taker == provider:
            members = [AssignedRow(*node, origins.get(node[0], [])) for node in nodes]
            number = len(partitions)
            partitions.append(
                PartitionRow(f"partition {number}", members, times.partitions.get(number))
            )
            continue
        for name, op, domain in nodes:
            time_us = times.fallback.get((name, op))
            fallback.append(FallbackRow(name, op, domain, origins.get(name, []), taker, time_us))
    return partitions, fallback


def compiled_row(partition: PartitionRow, provider: str) -> CompiledRow:
    before = [NodeRow(node.name, node.op, node.domain) for node in partition.nodes]
    after = [NodeRow(partition.name, "Partition", provider)]
    return CompiledRow("all", "compiled partition", [provider], "", before, after)


def with_latencies(
    result: PartitionsResult, times: PartitionTimes, latencies: Latencies, inputs: list[Input]
) -> TimedPartitionsResult:
    """``latencies`` are of ``disable``, ``all`` and any other provider, by its name."""
    keys = set(latencies.replicates[0].latency_us)
    latency_us = {key: latencies.latency_us(key) for key in keys}
    levels = [
        TimedLevelRow(row.level, row.nodes, latency_us.get(row.level)) for row in result.levels
    ]
    total = TotalRow(*figures(latencies.gain("disable", "all")), "all")
    against = None
    for other in keys - {"disable", "all", CONTROL}:
        against = AgainstRow(*figures(latencies.gain(other, "all")), other, latency_us[other])
    return TimedPartitionsResult(
        **asdict(replace(result, levels=levels)),
        inputs=list(map(InputRow.of, inputs)),
        copies=len(times.copies_us),
        copy_us=sum(times.copies_us, 0.0),
        other_us=times.other_us,
        total=total,
        against=against,
        gains=[],
        remainder_us=total.gain_us,
    )
