"""Where the time goes: in which nodes and modules, and how much of it the machine does not need."""

from collections import defaultdict
from collections.abc import Sequence

from otxgraph.analysis.attribution.headroom import Headroom, TimedNode
from otxgraph.analysis.attribution.rows import HotSpotCause, HotSpotRow, ModuleRow
from otxgraph.analysis.attribution.work import COPIES, VIEWS
from otxgraph.analysis.diff.history import History
from otxgraph.common.groups import grouped
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node, Shape
from otxgraph.model.places import shared_name, without_indexes

_LAYOUT_COPIES = frozenset(["Transpose", "ReorderInput", "ReorderOutput"])
_CASTS = ops.QDQ | {"Cast", "DynamicQuantizeLinear"}
_SHOWN_INPUTS = 2
# Below this share of the roofline, neither memory nor arithmetic explains a kernel's time.
_SLOW = 1 / 3
# A node that takes under this many times the cost of a trivial node is mostly that cost.
_TRIVIAL = 3


def hot_spots(history: History, headroom: Headroom) -> list[HotSpotRow]:
    """Every node that ran at the last level, the repeats of a layer together, slowest first."""
    graph, places = history.graphs[headroom.last], history.places(headroom.last)

    def likeness(timed: TimedNode) -> object:
        node, place = timed.node, places[timed.node.name]
        kind = node.op, node.domain, timed.on_cpu, _dtype(graph, node), _shapes(graph, node)
        return kind, without_indexes(place.scope), place.module_class, place.source

    rows = []
    for repeats in grouped(headroom.timed.get(headroom.last, ()), likeness).values():
        node = max(repeats, key=lambda timed: timed.cost_us).node
        time_us = sum(timed.cost_us for timed in repeats)
        least = [timed.least_us for timed in repeats if timed.least_us is not None]
        least_us = sum(least) if len(least) == len(repeats) else None
        row = HotSpotRow(
            name=node.name,
            op=node.op,
            scope=shared_name([places[timed.node.name].scope for timed in repeats]),
            nodes=[timed.node.name for timed in repeats],
            dtype=_dtype(graph, node),
            shapes=[None if shape is None else list(shape) for shape in _shapes(graph, node)],
            time_us=time_us,
            wasted_us=None if least_us is None else max(time_us - least_us, 0.0),
            cause=_cause(repeats, least_us, headroom.dispatch_us),
            module_class=places[node.name].module_class,
            source=places[node.name].source,
        )
        rows.append(row)
    return sorted(rows, key=lambda row: -row.time_us)


def module_times(history: History, headroom: Headroom) -> list[ModuleRow]:
    """The time of each module's own nodes at the first level and the last, slowest first."""
    times_us: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, level in enumerate((headroom.first, headroom.last)):
        for timed in headroom.timed.get(level, ()):
            times_us[history.places(level)[timed.node.name].scope][side] += timed.cost_us
    rows = [ModuleRow(scope, *both_us) for scope, both_us in times_us.items()]
    return sorted(rows, key=lambda row: (-row.after_us, -row.before_us))


def _dtype(graph: Graph, node: Node) -> str | None:
    return graph.tensors[node.reads[0]].dtype if node.reads else None


def _shapes(graph: Graph, node: Node) -> tuple[Shape | None, ...]:
    """Those of its first inputs, without scalars such as a quantizer's scale."""
    shapes = (graph.tensors[name].shape for name in node.inputs if name)
    operands = tuple(shape for shape in shapes if shape != ())
    return operands[: 1 if node.op in COPIES or node.op in VIEWS else _SHOWN_INPUTS]


def _cause(
    repeats: Sequence[TimedNode], least_us: float | None, dispatch_us: float
) -> HotSpotCause | None:
    first, op = repeats[0], repeats[0].node.op
    cost_us, busy_us = sum(t.cost_us for t in repeats), sum(t.busy_us for t in repeats)
    if first.on_cpu:
        return "cpu_fallback"
    if op in ops.MEMCPY:
        return "device_copy"
    if op in _LAYOUT_COPIES:
        return "layout_copy"
    if op in _CASTS:
        return "cast"
    if first.node.implicit_inputs:
        return None
    if op in VIEWS or cost_us < _TRIVIAL * dispatch_us * sum(t.calls for t in repeats):
        return "dispatch"
    if busy_us < cost_us / 2:
        return "launches"
    if op in COPIES:
        return "copy"
    if least_us is None:
        return None
    return "slow_kernel" if least_us < _SLOW * busy_us else first.limit
