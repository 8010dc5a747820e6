"""A profile as events."""

from dataclasses import dataclass, field

from msgspec import Struct

from otxgraph.capture import Work


class NodeEvent(Struct, gc=False):
    """One execution of a node, as the host saw it.

    Attributes:
        slot: ORT's ``node_index``, which old profiles lack.
        self_us: Its duration without the nodes of its subgraphs.
        parent: The index of the event whose subgraph it ran in.
        run: The number of its inference, or None if the recording ends inside that.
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


class DeviceEvent(Struct, gc=False):
    """A kernel, copy or memset.

    Attributes:
        owner: The index of the node event that launched it.
        run: The number of the inference that launched it.
    """

    name: str
    kind: Work
    duration_us: float | None
    owner: int | None = None
    run: int | None = None
    bytes: int | None = None


@dataclass
class Recording:
    """One session's profile.

    Attributes:
        runs: The start and end of each whole inference.
        device: In launch order.
        shapes: Element type and shape of each output, by the index of a node's first event.
        dropped: Events that the profiler is known to have lost.
    """

    runs: list[tuple[float, float]] = field(default_factory=list)
    nodes: list[NodeEvent] = field(default_factory=list)
    device: list[DeviceEvent] = field(default_factory=list)
    shapes: dict[int, list[tuple[str, tuple[int, ...]]]] = field(default_factory=dict)
    dropped: int = 0
    warnings: list[str] = field(default_factory=list)
