"""Each level's nodes with their time, and how near their kernels come to the ceilings."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median
from typing import Literal, NamedTuple

from msgspec.structs import replace

from otxgraph.analysis.attribution.costs import NodeTimes
from otxgraph.analysis.attribution.products import PRODUCTS
from otxgraph.analysis.attribution.rows import CeilingsRow, OpTimeRow, OutsideRow, RooflineRow
from otxgraph.analysis.attribution.work import Work, node_work, weight_bytes
from otxgraph.capture.records import Capture
from otxgraph.model.graph import Graph, Node


class TimedNode(NamedTuple):
    """A node in one inference.

    Attributes:
        cost_us: Its share of the latency.
        busy_us: Its kernels' time on a device, and otherwise the same.
        work: Of one call.
        limit: Which of the two ceilings it would reach first. None if that is not known.
    """

    node: Node
    calls: float
    cost_us: float
    busy_us: float
    on_cpu: bool
    work: Work
    limit: Literal["compute", "memory"] | None

    @property
    def least_us(self) -> float | None:
        """Its time on the roofline."""
        if self.limit is None:
            return None
        return self.calls * max(self.work.compute_us or 0, self.work.memory_us or 0)


class Headroom:
    """``timed`` has the nodes that ran at each measured level, in order. Empty without profiles."""

    def __init__(
        self, capture: Capture, graphs: Mapping[str, Graph], times: Mapping[str, NodeTimes]
    ) -> None:
        self._ceilings = capture.ceilings
        self.timed = {n: timed_nodes(capture, n, graphs[n], times[n]) for n in times}
        levels = list(graphs)
        self._ends = self.first, self.last = levels[0], levels[-1]
        self.dispatch_us = median(each.dispatch_us or 0.0 for each in capture.replicates)

    def outside_nodes(self, before_us: float, after_us: float) -> OutsideRow | None:
        """What the nodes leave of the latency at the first level and the last."""
        if not self.timed:
            return None
        first_us, last_us = (sum(t.cost_us for t in self.timed[level]) for level in self._ends)
        return OutsideRow(before_us - first_us, after_us - last_us)

    def node_times(self) -> dict[str, dict[str, float]]:
        return {
            level: {timed.node.name: round(timed.cost_us, 3) for timed in nodes}
            for level, nodes in self.timed.items()
        }

    def op_times(self) -> list[OpTimeRow]:
        """Time by op type at the first level and the last, the largest first."""
        costs: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for side, level in enumerate(self._ends):
            for timed in self.timed.get(level, ()):
                costs[timed.node.op][side].append(timed.cost_us)
        rows = [
            OpTimeRow(op, sum(before, 0.0), sum(after, 0.0), len(before), len(after))
            for op, (before, after) in costs.items()
        ]
        return sorted(rows, key=lambda row: -max(row.before_us, row.after_us))

    def roofline(self) -> list[RooflineRow]:
        """Each node that does arithmetic, at the first level and the last."""
        rows = []
        for level in dict.fromkeys(self._ends):
            for timed in self.timed.get(level, ()):
                node, work = timed.node, timed.work
                if not (work.flops and work.bytes and timed.busy_us):
                    continue
                done = work.flops * timed.calls, work.bytes * timed.calls
                row = RooflineRow(level, node.name, node.op, timed.busy_us, *done)
                if timed.least_us:
                    row = replace(row, limit=timed.limit, of_ceiling=timed.least_us / timed.busy_us)
                rows.append(row)
        return rows

    def ceilings(self) -> CeilingsRow | None:
        if self._ceilings is None:
            return None
        flops, sizes = self._ceilings.flops_per_s, self._ceilings.bytes_per_s
        return CeilingsRow(flops["float32"], sizes[-1][1], flops, [list(pair) for pair in sizes])


def timed_nodes(capture: Capture, level: str, graph: Graph, times: NodeTimes) -> list[TimedNode]:
    calls, ceilings = capture.replicates[0].profiles[level].calls, capture.ceilings
    costs = times.costs.mean(axis=0).tolist()
    busy = costs if times.kernels is None else times.kernels.mean(axis=0).tolist()
    ran = [position for position in times.order if calls[position]]
    weights = sum(weight_bytes(graph, graph.nodes[position]) for position in ran)
    on_cpu, peaks = set(capture.executions[level].on_cpu), ceilings.flops_per_s if ceilings else {}
    found = []
    for i in ran:
        node = graph.nodes[i]
        work = node_work(graph, node, ceilings, weights)
        limit: Literal["compute", "memory"] | None = None
        # A product's peak depends on its type, and the ceilings are the device's alone.
        comparable = (work.dtype in peaks or node.op not in PRODUCTS) and node.name not in on_cpu
        if comparable and work.compute_us is not None and work.memory_us is not None:
            limit = "compute" if work.compute_us > work.memory_us else "memory"
        found.append(TimedNode(node, calls[i], costs[i], busy[i], node.name in on_cpu, work, limit))
    return found
