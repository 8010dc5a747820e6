"""What a provider that compiles nodes took of a graph, and what fell back."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace

from otxgraph.analysis.attribution.rows import TotalRow
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rows import LevelRow, RewriteRow
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow, NodeRow, figures
from otxgraph.capture.records import CONTROL, Environment, Input
from otxgraph.common.rows import Result, Row
from otxgraph.model.ops import MEMCPY
from otxgraph.model.prepare import Prepared

# ORT's record: a provider, and the name, op and domain of each node that it took as one.
Assignment = Sequence[tuple[str, Sequence[tuple[str, str, str]]]]


class AssignedRow(NodeRow, frozen=True):
    """A node as providers are given it, with the file's nodes that it was made from."""

    origins: list[str]


class FallbackRow(AssignedRow, frozen=True):
    provider: str
    time_us: float | None = None


class PartitionRow(Row, frozen=True):
    name: str
    nodes: list[AssignedRow]
    time_us: float | None = None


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


class AgainstRow(EstimateRow, frozen=True):
    """What this provider gains on the one that it falls back to, whose latency this is."""

    provider: str
    latency_us: float


class TimedPartitionsResult(PartitionsResult, frozen=True):
    """Nothing inside a partition can be timed, so there are no ``gains``, only a remainder.

    ``other_us`` is the time of fallback nodes that were fused after they were assigned.
    """

    levels: Sequence[TimedLevelRow]
    inputs: list[InputRow]
    copies: int
    copy_us: float
    other_us: float
    total: TotalRow
    against: AgainstRow | None
    remainder_us: float
    gains: list[Row]


def describe(
    assignment: Assignment,
    model: Prepared,
    basic: History | None,
    environment: Environment,
    warnings: list[str],
) -> PartitionsResult:
    """``basic`` leads from the file to that level, whose graph every provider is given."""
    provider, origins = environment.provider, {name: [name] for name in model.graph.by_name}
    levels, rewrites = (basic.level_rows(), basic.rewrite_rows()) if basic else ([], [])
    if basic:
        origins |= {name: row.origins for name, row in basic.lineage.executed.items()}
    partitions: list[PartitionRow] = []
    fallback, compiled = [], []
    for taker, nodes in assignment:
        if taker != provider:
            fallback += [FallbackRow(*node, origins.get(node[0], []), taker) for node in nodes]
            continue
        name = f"partition {len(partitions)}"
        members = [AssignedRow(*node, origins.get(node[0], [])) for node in nodes]
        partitions.append(PartitionRow(name, members))
        before, after = [NodeRow(*node) for node in nodes], [NodeRow(name, "Partition", provider)]
        compiled.append(CompiledRow("all", "compiled partition", [provider], "", before, after))
    return PartitionsResult(
        model=model.label,
        file_nodes=len(model.graph.nodes),
        environment=EnvironmentRow.of(environment),
        partitions=partitions,
        fallback=fallback,
        levels=[*levels, LevelRow("all", len(partitions) + len(fallback))],
        rewrites=[*rewrites, *compiled],
        warnings=warnings,
    )


def add_times(
    result: PartitionsResult,
    node_us: Mapping[tuple[str, str], float],
    latencies: Latencies,
    inputs: list[Input],
) -> TimedPartitionsResult:
    """Put in a profile's time per inference, and the unprofiled latencies.

    Args:
        node_us: By node name and op.
        latencies: Of ``disable``, ``all`` and any other provider, by its name.
    """
    partitions, provider = list(result.partitions), result.environment.provider
    fell_back = {(row.name, row.op) for row in result.fallback}
    copies_us, other_us = [], 0.0
    for (name, op), time_us in node_us.items():
        # ORT names a partition's node after its provider, and ends the name with its number.
        found = re.fullmatch(rf"{re.escape(provider)}_.*_(\d+)", name, re.S)
        if found and (number := int(found[1])) < len(partitions):
            partitions[number] = replace(partitions[number], time_us=time_us)
        elif (name, op) in fell_back:
            continue
        elif op in MEMCPY:
            copies_us.append(time_us)
        else:
            other_us += time_us
    fallback = [replace(row, time_us=node_us.get((row.name, row.op))) for row in result.fallback]
    latency_us = {key: latencies.latency_us(key) for key in latencies.replicates[0].latency_us}
    levels = [TimedLevelRow(r.level, r.nodes, latency_us.get(r.level)) for r in result.levels]
    total = TotalRow(*figures(latencies.gain("disable", "all")), "all")
    against = None
    if other := next(iter(latency_us.keys() - {"disable", "all", CONTROL}), None):
        against = AgainstRow(*figures(latencies.gain(other, "all")), other, latency_us[other])
    return TimedPartitionsResult(
        **asdict(replace(result, partitions=partitions, fallback=fallback, levels=levels)),
        inputs=list(map(InputRow.of, inputs)),
        copies=len(copies_us),
        copy_us=sum(copies_us, 0.0),
        other_us=other_us,
        total=total,
        against=against,
        gains=[],
        remainder_us=total.gain_us,
    )
