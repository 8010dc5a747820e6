"""Where each level's time goes, how near its kernels come to the ceilings, and what is left."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from otxgraph.analysis.attribution.costs import NodeTimes
from otxgraph.analysis.attribution.rows import CeilingsRow, OpTimeRow, RooflineRow
from otxgraph.analysis.attribution.work import node_work
from otxgraph.capture.records import Capture
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node

_PRODUCTS = (ops.ANCHORS | ops.HEAVY) - {"If", "Loop", "Scan"}


class TimedNode(NamedTuple):
    """``cost_us`` is its share of the latency; ``busy_us`` is its kernels' time on a device."""

    node: Node
    calls: float
    cost_us: float
    busy_us: float


class Headroom:
    """The nodes that ran at each measured level, in order. Empty without profiles."""

    def __init__(
        self, capture: Capture, graphs: Mapping[str, Graph], times: Mapping[str, NodeTimes]
    ) -> None:
        self._ceilings, self._graphs = capture.ceilings, graphs
        profiles = capture.replicates[0].profiles
        self._timed = {n: _timed_nodes(graphs[n], times[n], profiles[n].calls) for n in times}
        levels = list(graphs)
        self._ends = levels[0], levels[-1]

    def node_times(self) -> dict[str, dict[str, float]]:
        return {
            level: {timed.node.name: round(timed.cost_us, 3) for timed in nodes}
            for level, nodes in self._timed.items()
        }

    def op_times(self) -> list[OpTimeRow]:
        """Time by op type at the first level and the last, the largest first."""
        costs: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for side, level in enumerate(self._ends):
            for timed in self._timed.get(level, ()):
                costs[timed.node.op][side].append(timed.cost_us)
        rows = [
            OpTimeRow(op, sum(before, 0.0), sum(after, 0.0), len(before), len(after))
            for op, (before, after) in costs.items()
        ]
        return sorted(rows, key=lambda row: -max(row.before_us, row.after_us))

    def roofline(self) -> list[RooflineRow]:
        """Each node that does arithmetic, at the first level and the last."""
        rows, peaks = [], self._ceilings.flops_per_s if self._ceilings else {}
        for level in dict.fromkeys(self._ends):
            for node, calls, _, busy_us in self._timed.get(level, ()):
                work = node_work(self._graphs[level], node, self._ceilings)
                if not (work.flops and work.bytes and busy_us):
                    continue
                done = work.flops * calls, work.bytes * calls
                row = RooflineRow(level, node.name, node.op, busy_us, *done)
                if work.dtype in peaks and work.compute_us and work.memory_us:
                    limit = "compute" if work.compute_us > work.memory_us else "memory"
                    least_us = calls * max(work.compute_us, work.memory_us)
                    row = replace(row, limit=limit, of_ceiling=least_us / busy_us)
                rows.append(row)
        return rows

    def ceilings(self) -> CeilingsRow | None:
        if self._ceilings is None:
            return None
        flops, sizes = self._ceilings.flops_per_s, self._ceilings.bytes_per_s
        return CeilingsRow(flops["float32"], sizes[-1][1], flops, [list(pair) for pair in sizes])

    def products(self) -> tuple[dict[str, float], float]:
        """The last level's time in each family of matrix product or the like, and in all nodes."""
        nodes = self._timed.get(self._ends[1], ())
        families: dict[str, float] = defaultdict(float)
        for timed in nodes:
            if timed.node.op in _PRODUCTS:
                families[_family(timed.node.op)] += timed.cost_us
        return families, sum(timed.cost_us for timed in nodes)


def _family(op: str) -> str:
    return "MatMul" if op in ops.ANCHORS else "Conv" if op in ops.CONVOLUTIONS else op


def _timed_nodes(graph: Graph, times: NodeTimes, calls: list[float]) -> list[TimedNode]:
    costs = times.costs.mean(axis=0).tolist()
    busy = costs if times.kernels is None else times.kernels.mean(axis=0).tolist()
    return [TimedNode(graph.nodes[i], calls[i], costs[i], busy[i]) for i in times.order if calls[i]]
