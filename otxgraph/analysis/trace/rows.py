"""What recordings add up to, whichever tool made them, and the gains between two profiles."""

from typing import Literal

from msgspec import field

from otxgraph.analysis.rows import NodeRow, OptionalEstimateRow
from otxgraph.common.rows import Result, Row
from otxgraph.profiles.join import CountersRow

# What a profile's node times are: the host's, the device's, or only those of launching its work.
Basis = Literal["host", "device", "launch"]
OutsideCause = Literal["device", "profiler", "threads", "unknown"]


class NodeTotal(Row, frozen=True):
    """One graph node over a whole recording. What was not recorded is None.

    Attributes:
        op: Empty where the recording does not tell.
        host_us: Without the nodes of its subgraphs.
        device_us: The kernels, copies and memsets that it launched.
        launches: How many those were.
        parent: The If, Loop or Scan node that it ran in.
        origins: The model's nodes that it stands for, where a model was given.
        recording: Its recording's index in the result.
    """

    name: str
    op: str
    host_us: float | None = None
    device_us: float | None = None
    calls: int | None = None
    launches: int | None = None
    provider: str | None = None
    parent: str | None = None
    origins: list[str] | None = None
    recording: int = 0


class KernelTotal(Row, frozen=True):
    """The launches of one kernel by one node, or one engine layer.

    Attributes:
        kind: ``kernel``, ``copy``, ``memset`` or ``layer``.
        duration_us: Of all its launches.
        node: None if no single node launched it.
        dram_bytes: Per launch. This and the percentages are Nsight Compute's.
    """

    name: str
    kind: str
    launches: int
    duration_us: float | None
    node: str | None = None
    occupancy_percent: float | None = None
    sm_percent: float | None = None
    dram_percent: float | None = None
    dram_bytes: float | None = None
    recording: int = 0


class RangeTotal(Row, frozen=True):
    """Host time that is no graph node's. ``kind`` is ``api``, ``nvtx`` or ``session``."""

    name: str
    kind: str
    calls: int
    duration_us: float
    recording: int = 0


class KindTotal(Row, frozen=True):
    launches: int
    duration_us: float | None


class ProfileDetails(Row, frozen=True, omit_defaults=True):
    ncu: list[CountersRow] | None = None


class OutsideNodes(Row, frozen=True):
    """The time in which an inference was under way and none of its nodes was.

    Attributes:
        share: Of the time in which any inference was under way.
        cause: The likeliest: the wait for a ``device``, the ``profiler`` itself, the ``threads`` of
            ORT's parallel executor, or ``unknown``.
    """

    duration_us: float
    share: float
    cause: OutsideCause


class RecordingRow(Row, frozen=True, kw_only=True):
    """One recording, which may have come in several files.

    Attributes:
        runs: Its inferences, if it tells.
        run_us: Their time together.
        outside_nodes: None unless it has both inferences and nodes.
        unattributed_us: Device time that is no node's.
        setup_us: Device time outside its inferences, such as the upload of weights.
        notes: Sentences on what the figures mean.
        details: Figures that only this format has.
    """

    format: str
    files: list[str]
    runs: int | None
    run_us: float | None
    nodes: int = 0
    host_us: float | None = None
    outside_nodes: OutsideNodes | None = None
    kernels: int = 0
    kernel_us: float | None = None
    unattributed_us: float | None = None
    setup_us: float | None = None
    by_kind: dict[str, KindTotal] = field(default_factory=dict)
    notes: list[str]
    details: Row


class SideRow(Row, frozen=True):
    """One of two profiles. ``level`` is None where the model's file is the graph that ran."""

    file: str
    model: str
    level: str | None
    nodes: int
    runs: int
    latency_us: float


class TimeGain(OptionalEstimateRow, frozen=True):
    """The gain is always known; its range and verdict only with enough runs."""

    gain_us: float
    before_us: float
    after_us: float


class RewriteGain(TimeGain, frozen=True):
    kind: str
    optimizers: list[str]
    certain: bool
    host_before_us: float
    host_after_us: float
    launches_before: float | None
    launches_after: float | None


class KindGain(RewriteGain, frozen=True):
    sites: int


class SiteGain(RewriteGain, frozen=True):
    scope: str
    before: list[NodeRow]
    after: list[NodeRow]


class ProfileGains(Row, frozen=True):
    """From one profile to another. ``drift`` is the change in the unchanged nodes' time."""

    basis: Basis
    before: SideRow
    after: SideRow
    total: TimeGain
    gains: list[KindGain]
    remainder_us: float
    drift: float | None
    rewrites: list[SiteGain]
    calibrated: bool = False


class TraceResult(Result, frozen=True):
    """The rows of all recordings. ``format`` joins theirs with ``+``."""

    format: str
    kernels: int
    kernel_us: float | None
    nodes: list[NodeTotal]
    by_kernel: list[KernelTotal]
    ranges: list[RangeTotal]
    recordings: list[RecordingRow]
    attribution: ProfileGains | None
