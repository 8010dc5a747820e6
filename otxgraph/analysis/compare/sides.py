"""One side of a comparison, whether it ran just now or comes from a capture or a baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.costs import NodeTimes, calibrations, node_times
from otxgraph.analysis.compare.rows import Source
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.baseline import Extract
from otxgraph.capture.misses import Miss
from otxgraph.capture.records import Capture, Environment, Failure, Input, distinct
from otxgraph.common.groups import grouped
from otxgraph.model.graph import Graph
from otxgraph.model.ops import NCHWC

BLOCKED = "NCHWc "


@dataclass(eq=False)
class Unit:
    """An executed node, or the few that one fusion made together.

    Attributes:
        ops: The op of each unoptimized node whose work it does.
        nodes: Their names. A baseline has them for fusions only.
        time_us: By replicate, if it was profiled.
        profiler_error_us: How far that may be off, as the profiler's own cost is not known exactly.
        waited_us: How much of it may be waiting for a core.
        executed: Its own nodes' names. A baseline has none.
    """

    op: str
    ops: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    optimizers: tuple[str, ...] = ()
    time_us: Floats | None = None
    profiler_error_us: float = 0.0
    waited_us: float = 0.0
    executed: tuple[str, ...] = ()

    @property
    def fused(self) -> bool:
        return len(self.ops) > 1 or (self.blocked and bool(self.ops))

    @property
    def blocked(self) -> bool:
        """Whether it works in the NCHWc layout, which is gained and lost like a fusion."""
        return self.op.startswith(BLOCKED)

    @property
    def kind(self) -> str:
        """``BiasGelu``; or ``Conv (BatchNormalization, Relu)``, where the op does not tell."""
        host = self.op.removeprefix(BLOCKED).removeprefix("Fused")
        taken = sorted(set(self.ops) - {host})
        return f"{self.op} ({', '.join(taken)})" if host in self.ops and taken else self.op


@dataclass
class Side:
    """The last level that works.

    Attributes:
        graph: At ``disable``. A baseline has none.
        latency_us: The typical latency in each replicate.
        inflation_us: How much of that may be waiting for a core.
        calibration_us: By replicate, the times of the calibration workloads in its rounds.
        wrong: The first of its outputs that optimization changes, and how.
        inputs_digest: A hash of the inputs' values, where its outputs are known.
        values: Its whole outputs, if it ran just now.
        precision: The coarsest float type on the way to each of them.
    """

    model: str
    source: Source
    environment: Environment
    inputs: list[Input]
    seed: int
    units: list[Unit]
    missed: list[Miss]
    latency_us: Floats
    inflation_us: float
    calibration_us: dict[str, Floats]
    graph: Graph | None = None
    failure: Failure | None = None
    deterministic: bool = True
    wrong: str | None = None
    inputs_digest: str | None = None
    extracts: dict[str, Extract] = field(default_factory=dict)
    values: dict[str, object] = field(default_factory=dict)
    precision: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def profiled(self) -> bool:
        return all(unit.time_us is not None for unit in self.units)


def by_op(units: Iterable[Unit]) -> dict[str, list[Unit]]:
    return grouped(units, lambda unit: unit.op)


def side_of(
    capture: Capture,
    source: Source,
    matmul_us: Sequence[float] = (),
    timed: tuple[Latencies, str] | None = None,
) -> Side:
    """``timed`` are its runs and its key among them, if the capture does not hold them."""
    # Without the file's graph, so that the lineage starts at ``disable``, as a baseline's names do.
    history = History(capture.levels)
    latencies, last = timed or (Latencies(capture.replicates), [*history.graphs][-1])
    found = {
        "matmul": list(matmul_us),
        "dispatch": [replicate.dispatch_us or 0.0 for replicate in capture.replicates],
    }
    wrong = (f"{o.output} at level {o.level}: {o.detail}" for o in capture.outputs if not o.same)
    return Side(
        capture.model,
        source,
        capture.environment,
        capture.inputs,
        capture.seed,
        _units(capture, history),
        capture.missed,
        latencies.latencies(last),
        latencies.inflation_us(last),
        {name: np.array(times) for name, times in found.items() if times and all(times)},
        history.graph("disable"),
        capture.failure,
        capture.deterministic,
        next(wrong, None),
        warnings=list(capture.warnings),
    )


def last_level_times(capture: Capture) -> list[dict[str, NodeTimes]]:
    """The last level's node times, and then the most and the least that they may be."""
    level, graph = distinct(capture.levels)[-1]
    if capture.pieces:
        return [Analysis(capture).node_times] * 3
    profiled = [level.name] if level.name in capture.executions else []
    return [{n: node_times(capture, n, graph, c) for n in profiled} for c in calibrations(capture)]


def _units(capture: Capture, history: History) -> list[Unit]:
    first, (level, last) = history.graph("disable"), [*history.graphs.items()][-1]
    lineage = history.lineage
    groups: dict[object, list[int]] = {}
    members: dict[str, tuple[str, ...]] = {}
    for position, node in enumerate(last.nodes):
        origins = lineage.executed[node.name].origins
        fates = {name: {s.fate for s in lineage.nodes[name].steps} for name in origins}
        own = [name for name in origins if "merged" not in fates[name]] or origins[:1]
        fused = len(own) > 1 and any("fused" in fates[name] for name in own)
        members[node.name] = tuple(own if fused else own[:1])
        groups.setdefault(members[node.name] if fused else position, []).append(position)

    profiled = level in capture.executions
    times = [each[level] for each in last_level_times(capture)] if profiled else []
    ablation = (step for each in capture.levels for step in each.rungs)
    turn = {name: index for index, step in enumerate(ablation) for name in step.optimizers}
    units = []
    for positions in groups.values():
        made = [last.nodes[position] for position in positions]
        names = members[made[0].name]
        steps = (step for name in names for step in lineage.nodes[name].steps)
        acted = (n for s in steps if s.fate in ("fused", "converted") for n in s.optimizers)
        unit = Unit(
            "+".join(sorted({BLOCKED + n.op if n.domain == NCHWC else n.op for n in made})),
            tuple(first.by_name[name].op for name in names),
            names,
            tuple(sorted(set(acted), key=lambda name: (turn.get(name, 0), name))),
            executed=tuple(node.name for node in made),
        )
        if profiled:
            unit.time_us, most, least = (each.costs[:, positions].sum(axis=1) for each in times)
            unit.profiler_error_us = float((most - least).mean()) / 2
            unit.waited_us = float(times[0].waited[positions].sum())
        units.append(unit)
    start = len(first.nodes)
    return sorted(units, key=lambda unit: first.position[unit.nodes[0]] if unit.nodes else start)
