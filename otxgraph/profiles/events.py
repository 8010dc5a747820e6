"""A profile as events."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from otxgraph.capture.records import CPU, Counters, Work

# ORT truncates both the start and the duration of an event to whole microseconds.
TRUNCATION_US = 2
# Providers whose nodes return only when their work is done.
_BLOCKING = ("cpu", "mkldnn", "dnnl", "openvino", "xnnpack", "acl", "tensorrt", "coreml", "qnn")


class NodeEvent(Struct, gc=False):
    """One execution of a node, as the host saw it.

    Attributes:
        slot: ORT's ``node_index``, which old profiles lack.
        self_us: Its duration without the nodes of its subgraphs.
        parent: The index of the event whose subgraph it ran in.
        run: The number of its inference, or None if the recording ends inside that.
        calls: More than 1 for a summary's row, and 0 for a node known only from its kernels.
    """

    name: str
    op: str
    provider: str
    slot: int | None
    thread: int
    start_us: float
    duration_us: float
    self_us: float
    parent: int | None = None
    run: int | None = None
    calls: int = 1


def finish_order(nodes: list[NodeEvent]) -> list[int] | None:
    """The events' indexes in the order that ORT writes them; None if they are in it already."""
    ends: dict[int, float] = {}
    for node in nodes:
        end = node.start_us + node.duration_us
        if end < ends.get(node.thread, end) - TRUNCATION_US:
            return sorted(range(len(nodes)), key=lambda index: finish(nodes[index]))
        ends[node.thread] = end
    return None


def finish(node: NodeEvent) -> tuple[float, float]:
    """Sorts a subgraph's nodes before the node that holds them."""
    return node.start_us + node.duration_us, -node.start_us


def nest(nodes: list[NodeEvent]) -> int:
    """Make each event, in finish order, the parent of those that ran inside it.

    Returns:
        The number of events that began before the last one on their thread had ended.
    """
    unclaimed: dict[int, list[int]] = {}
    overlaps = 0
    for index, node in enumerate(nodes):
        stack = unclaimed.setdefault(node.thread, [])
        while stack and _is_inside(child := nodes[stack[-1]], node):
            child.parent = index
            node.self_us = max(node.self_us - child.duration_us, 0.0)
            stack.pop()
        if stack:
            overlaps += child.start_us + child.duration_us > node.start_us + TRUNCATION_US
        stack.append(index)
    return overlaps


def _is_inside(earlier: NodeEvent, node: NodeEvent) -> bool:
    """On a coarse clock, a neighbour that took no time starts when the next node does."""
    if earlier.start_us != node.start_us:
        return earlier.start_us > node.start_us
    return earlier.duration_us > 0 and (earlier.name, earlier.slot) != (node.name, node.slot)


class DeviceEvent(Struct, gc=False):
    """A kernel, copy or memset.

    Attributes:
        owner: The index of the node event that launched it.
        run: The number of the inference that launched it.
        launches: More than 1 for a summary's row, whose duration is that of them all.
    """

    name: str
    kind: Work
    duration_us: float | None
    owner: int | None = None
    run: int | None = None
    bytes: int | None = None
    launches: int = 1
    counters: Counters | None = None


@dataclass
class Recording:
    """One session's profile.

    Attributes:
        runs: The start and end of each whole inference.
        device: In launch order.
        shapes: Element type and shape of each output, by the index of a node's first event.
        dropped: Events that the profiler is known to have lost.
        in_order: False where ``device`` comes from a summary.
        ranges: The calls and time of host work that is no node's, by kind and name.
    """

    runs: list[tuple[float, float]] = field(default_factory=list)
    nodes: list[NodeEvent] = field(default_factory=list)
    device: list[DeviceEvent] = field(default_factory=list)
    shapes: dict[int, list[tuple[str, tuple[int, ...]]]] = field(default_factory=dict)
    dropped: int = 0
    warnings: list[str] = field(default_factory=list)
    in_order: bool = True
    ranges: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)

    @property
    def is_asynchronous(self) -> bool:
        """Whether some nodes may have returned before their device had done the work."""
        providers = {node.provider or CPU for node in self.nodes}
        return not all(provider.lower().startswith(_BLOCKING) for provider in providers)

    def add_range(self, kind: str, name: str, duration_us: float, calls: int = 1) -> None:
        earlier, earlier_us = self.ranges.get((kind, name), (0, 0.0))
        self.ranges[kind, name] = earlier + calls, earlier_us + duration_us


def known_sum(values: Iterable[float | None]) -> float | None:
    """To the nanosecond; None if no value is known."""
    known = [value for value in values if value is not None]
    return round(math.fsum(known), 3) if known else None
