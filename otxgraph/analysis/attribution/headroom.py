"""Where each level's time goes, how near its kernels come to the ceilings, and what is left."""

from collections import defaultdict
from dataclasses import dataclass

from otxgraph.analysis.attribution.costs import level_costs, node_times
from otxgraph.analysis.attribution.mechanism import bandwidth
from otxgraph.analysis.attribution.work import node_work
from otxgraph.analysis.results.records import Record
from otxgraph.capture.records import Capture, distinct
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node

_CONTROL_FLOW = frozenset(["If", "Loop", "Scan"])
_PRODUCTS = (ops.ANCHORS | ops.HEAVY) - _CONTROL_FLOW


@dataclass(frozen=True)
class TimedNode:
    """``cost_us`` is its share of the latency; ``busy_us`` is its kernels' time on a device."""

    node: Node
    calls: float
    cost_us: float
    busy_us: float


class Headroom:
    """The nodes that ran at each measured level, in order. Empty without profiles."""

    def __init__(self, capture: Capture) -> None:
        self._ceilings = capture.ceilings
        self._graphs = {level.name: graph for level, graph in distinct(capture.levels)}
        self._timed = {
            level: _timed_nodes(capture, level, graph)
            for level, graph in self._graphs.items()
            if capture.executions
        }
        levels = list(self._timed)
        self._ends = levels[:1] + levels[-1:]

    def node_times(self) -> dict[str, dict[str, float]]:
        return {
            level: {timed.node.name: round(timed.cost_us, 3) for timed in nodes}
            for level, nodes in self._timed.items()
        }

    def op_times(self) -> list[Record]:
        """Time by op type at the first level and the last, the largest first."""
        rows: dict[str, Record] = defaultdict(
            lambda: {"before_us": 0.0, "after_us": 0.0, "count_before": 0, "count_after": 0}
        )
        for side, level in zip(("before", "after"), self._ends, strict=False):
            for timed in self._timed[level]:
                rows[timed.node.op][f"{side}_us"] += timed.cost_us
                rows[timed.node.op][f"count_{side}"] += 1
        records = [{"op": op} | row for op, row in rows.items()]
        return sorted(records, key=lambda row: -max(row["before_us"], row["after_us"]))

    def roofline(self) -> list[Record]:
        """Each node that does arithmetic, at the first level and the last."""
        rows = []
        for level in dict.fromkeys(self._ends):
            for timed in self._timed[level]:
                work = node_work(self._graphs[level], timed.node)
                if not (work.flops and work.bytes and timed.busy_us):
                    continue
                flops, moved = work.flops * timed.calls, work.bytes * timed.calls
                row: Record = {"level": level, "node": timed.node.name, "op": timed.node.op}
                row |= {"time_us": timed.busy_us, "flops": flops, "bytes": moved}
                row |= {"limit": None, "of_ceiling": None}
                if self._ceilings and (peak := self._ceilings.flops_per_s.get(work.dtype or "")):
                    speed = bandwidth(self._ceilings, work.largest_bytes)
                    least_s, limit = max((flops / peak, "compute"), (moved / speed, "memory"))
                    row |= {"limit": limit, "of_ceiling": 1e6 * least_s / timed.busy_us}
                rows.append(row)
        return rows

    def ceilings(self) -> Record | None:
        if self._ceilings is None:
            return None
        return {
            "flops_per_s": self._ceilings.flops_per_s["float32"],
            "bytes_per_s": self._ceilings.bytes_per_s[-1][1],
            "flops_per_s_by_dtype": self._ceilings.flops_per_s,
            "bytes_per_s_by_size": [list(pair) for pair in self._ceilings.bytes_per_s],
        }

    def ceiling(self) -> Record | None:
        """The most that more fusion could save: all that is not a matrix product or the like."""
        nodes = self._timed[self._ends[-1]] if self._ends else []
        whole_us = sum(timed.cost_us for timed in nodes)
        families: dict[str, float] = defaultdict(float)
        for timed in nodes:
            if timed.node.op in _PRODUCTS:
                families[_family(timed.node.op)] += timed.cost_us
        heavy_us = sum(families.values())
        if not heavy_us:
            return None
        ranked = sorted(families, key=lambda name: -families[name])
        share = heavy_us / whole_us
        subject = " and ".join(filter(None, [", ".join(ranked[:-1]), ranked[-1]]))
        percent = round(100 * share)
        left = f"at most {100 - percent}%" if percent < 100 else "under 1%"
        return {
            "ops": ranked,
            "share": share,
            "at_most_us": whole_us - heavy_us,
            "sentence": f"{subject} {'is' if len(ranked) == 1 else 'are'} {percent}% of the time; "
            f"fusing all that is left could save {left}.",
        }


def _family(op: str) -> str:
    return "MatMul" if op in ops.ANCHORS else "Conv" if op in ops.CONVOLUTIONS else op


def _timed_nodes(capture: Capture, level: str, graph: Graph) -> list[TimedNode]:
    times = node_times(capture, level, graph)
    costs = level_costs(times).mean(axis=0).tolist()
    busy = costs if times.kernels is None else times.kernels.mean(axis=0).tolist()
    calls = capture.replicates[0].profiles[level].calls
    return [TimedNode(graph.nodes[i], calls[i], costs[i], busy[i]) for i in times.order if calls[i]]
