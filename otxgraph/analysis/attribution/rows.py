"""What ``explain`` finds, as the rows of its JSON. Times are microseconds per inference."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from otxgraph.analysis.attribution.pair_rows import PairRow
from otxgraph.analysis.diff.rows import DiffResult, LevelRow, PlacedRow, RewriteRow
from otxgraph.analysis.rows import EstimateRow, InputRow, NodeRow, OptionalEstimateRow
from otxgraph.analysis.statistics import Verdict
from otxgraph.capture.misses import Miss
from otxgraph.capture.records import OutputDifference, Work
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.rows import Row
from otxgraph.model.graph import SourceLine

Bound = Literal["kernels", "launches", "both"]
Method = Literal["in_place", "in_place_and_profile", "profile", "ablation"]
OutputsVerdict = Literal["same", "differs", "fails", "nondeterministic"]
Cause = Literal[
    "dispatch",
    "launches",
    "memory",
    "folded",
    "removed",
    "inserted",
    "absorbed",
    "kernel",
    "readers",  # The consumers of its output.
]
HotSpotCause = Literal[
    "compute",
    "memory",
    "slow_kernel",
    "layout_copy",
    "copy",
    "cast",
    "dispatch",
    "launches",
    "cpu_fallback",
    "device_copy",
]


class TimedLevelRow(LevelRow, frozen=True):
    """A level's unprofiled latency, and its device work if there is a source of kernel times."""

    latency_us: float
    percentiles_us: dict[str, float]
    kernel_us: float | None = None
    launches: float | None = None
    unattributed_us: float | None = None
    idle_us: float | None = None
    bound: Bound | None = None


class TotalRow(EstimateRow, frozen=True):
    """From ``disable`` to ``level``."""

    level: str


class TimesRow(OptionalEstimateRow, frozen=True):
    """A gain with its nodes' times and device use on each side. What was not measured is None.

    Attributes:
        kernel_before_us: The time of their kernels, copies and memsets.
        launches_before: How many those were.
        idle_before_us: The time that the device waited for them, mostly for their launch.
    """

    before_us: float | None = None
    after_us: float | None = None
    kernel_before_us: float | None = None
    launches_before: float | None = None
    idle_before_us: float | None = None
    kernel_after_us: float | None = None
    launches_after: float | None = None
    idle_after_us: float | None = None


class MechanismRow(Row, frozen=True):
    """``cause`` is None where the gain is within noise, or the figures cannot tell.

    Attributes:
        dispatch_us: What the nodes no longer run are worth at the cost of a trivial node.
        memory_us: What the traffic no longer needed is worth.
        inserted_us: The time of Reorders, Casts, Transposes and copies that were not there before.
    """

    cause: Cause | None
    dispatches_before: float
    flops_before: float | None
    bytes_before: float | None
    intensity_before: float | None
    dispatches_after: float
    flops_after: float | None
    bytes_after: float | None
    intensity_after: float | None
    dispatch_us: float | None
    memory_us: float | None
    inserted_us: float


class GainRow(TimesRow, frozen=True, kw_only=True):
    """All rewrites of one kind.

    Attributes:
        readers_us: The part of the gain that lies in the consumers of their outputs.
        switch: The optimizers to disable if it is slower, and ``disable`` the Python that does.
        method: How it was timed. A profile shares out what could only be timed together.
    """

    gain_us: float
    low_us: float
    high_us: float
    verdict: Verdict
    level: str
    kind: str
    optimizers: list[str]
    sites: int
    readers_us: float | None
    why: str | None
    mechanism: MechanismRow | None
    switch: list[str]
    disable: str | None
    method: Method


class TimedNodeRow(NodeRow, frozen=True):
    time_us: float | None


class TimedRewriteRow(RewriteRow, frozen=True):
    """One rewrite with the fields of a :class:`TimesRow`. ``gain_row`` indexes the gains."""

    before: Sequence[TimedNodeRow]
    after: Sequence[TimedNodeRow]
    gain_us: float | None
    low_us: float | None
    high_us: float | None
    verdict: Verdict | None
    before_us: float | None
    after_us: float | None
    kernel_before_us: float | None
    launches_before: float | None
    idle_before_us: float | None
    kernel_after_us: float | None
    launches_after: float | None
    idle_after_us: float | None
    readers_us: float | None
    gain_row: int
    method: Method
    own_sqnr_db: float | None
    total_sqnr_db: float | None


class ClusterRow(TimesRow, frozen=True, kw_only=True):
    """A cluster at ``disable``, with its time there and at the last level.

    Attributes:
        unfused_us: The time of its elementwise ops that are still nodes of their own.
        unfused_rank: 1 for the cluster with the most of that.
    """

    anchor: str
    op: str
    scope: str
    nodes: list[str]
    elementwise: int
    unfused_us: float | None = None
    unfused_rank: int | None = None
    module_class: str = ""
    source: SourceLine | None = None


class OptimizerGainRow(EstimateRow, frozen=True):
    optimizers: list[str]
    sites: int


class LevelGainRow(EstimateRow, frozen=True):
    """A level's rewrites, beside what it gains end to end on the level before."""

    level: str
    sites: int
    end_to_end: EstimateRow


class AblationRow(EstimateRow, frozen=True):
    """Some rewrites' gain by ablation, and by profile."""

    level: str
    kind: str
    optimizers: list[str]
    sites: int
    profile: EstimateRow
    agree: bool


class WhatIfRow(OptionalEstimateRow, frozen=True):
    """The gain over the last level without some optimizers: ``faster`` says to disable them.

    Attributes:
        sites: The rewrites that they take part in.
        lost: The rewrites that each other optimizer then misses, and ``instead`` those it adds.
    """

    optimizers: list[str]
    latency_us: float | None
    changed: bool
    nodes: int | None
    sites: int
    lost: dict[str, int]
    instead: dict[str, int]
    same_outputs: bool | None
    failure: str | None
    disable: str


class OpTimeRow(Row, frozen=True):
    op: str
    before_us: float
    after_us: float
    count_before: int
    count_after: int


class HotSpotRow(PlacedRow, frozen=True):
    """Nodes of the last level with one op, shapes and source line, in repeats of one module.

    Attributes:
        name: The slowest of ``nodes``.
        scope: With ``*`` for an index in which they differ.
        shapes: Of the first two inputs that are not scalars, and ``dtype`` of the very first.
        time_us: Of all of them together.
        wasted_us: The part that neither their arithmetic nor their traffic needs on this
            machine's roofline. None where those cannot be counted.
    """

    name: str
    op: str
    scope: str
    nodes: list[str]
    dtype: str | None
    shapes: list[list[int | str | None] | None]
    time_us: float
    wasted_us: float | None
    cause: HotSpotCause | None


class ModuleRow(Row, frozen=True):
    """The time of a module's own nodes, without its submodules'. No module has the scope ``""``."""

    scope: str
    before_us: float
    after_us: float


class OutsideRow(Row, frozen=True):
    """The latency less the time of all nodes, at the first level and the last.

    They are timed in different runs, so noise can make it negative.
    """

    before_us: float
    after_us: float


class RooflineRow(Row, frozen=True):
    """``of_ceiling`` is the share of the device's measured speed that the node reaches."""

    level: str
    node: str
    op: str
    time_us: float
    flops: float
    bytes: float
    limit: Literal["compute", "memory"] | None = None
    of_ceiling: float | None = None


class CeilingRow(Row, frozen=True):
    """``ops`` take ``share`` of the nodes' time.

    Attributes:
        at_most_us: What fusion could reach: all other nodes, and those of ``ops`` that are part
            of a missed fusion or run far below the roofline.
    """

    ops: list[str]
    share: float
    at_most_us: float
    sentence: str


class CeilingsRow(Row, frozen=True):
    """The device's measured speeds: in float32 and on the largest tensors, and then all of them."""

    flops_per_s: float
    bytes_per_s: float
    flops_per_s_by_dtype: dict[str, float]
    bytes_per_s_by_size: list[list[float]]


class KernelRow(PlacedRow, frozen=True):
    level: str
    node: str | None
    kind: Work
    name: str
    duration_us: float
    bytes: int | None
    occupancy_percent: float | None
    dram_bytes: float | None
    dram_percent: float | None
    sm_percent: float | None
    scope: str = ""


class FallbackRow(Row, frozen=True):
    """The last level's nodes that ran on the CPU instead of the device, and their copies.

    Attributes:
        reasons: By node, what ORT logs: ``no_kernel``, ``shape_work``, ``declined`` or
            ``requested``; or else ``unknown``. Older captures have none.
    """

    nodes: list[NodeRow]
    copies: list[NodeRow]
    reasons: dict[str, str] = msgspec.field(default_factory=dict)


class GpuRow(Row, frozen=True):
    """NVML's readings during the timed runs. A field that the GPU does not report is None."""

    mean_utilization_percent: float | None
    peak_memory_bytes: int | None
    mean_power_w: float | None
    min_sm_clock_mhz: int | None
    max_sm_clock_mhz: int | None
    peak_temperature_c: int | None
    throttled: list[str]
    other_processes: int | None


class DifferenceRow(OutputDifference, omit_defaults=False):
    """With every key, where a saved one leaves out an empty ``detail``."""


class OutputsRow(Row, frozen=True):
    verdict: OutputsVerdict
    differences: list[DifferenceRow]


class ExplanationResult(DiffResult, frozen=True, kw_only=True):
    """``gains`` and ``remainder`` add up to ``total``.

    ``hot_spots`` and ``outside_nodes`` add up to the latency, and so do ``modules`` and it.

    Attributes:
        control: What two identical baselines seemed to gain on each other.
        tight: Whether sampling stopped because it had converged.
        node_times: By level, the nodes that ran, in order.
    """

    levels: Sequence[TimedLevelRow]
    rewrites: Sequence[TimedRewriteRow]
    total: TotalRow
    gains: list[GainRow]
    remainder: EstimateRow
    remainder_us: float
    control: EstimateRow
    method: Literal["in_place", "profile", "ablation"]
    replicates: int
    tight: bool
    by_optimizer: list[OptimizerGainRow]
    by_level: list[LevelGainRow]
    clusters: list[ClusterRow]
    outside_clusters: EstimateRow | None
    ablation: list[AblationRow]
    what_if: list[WhatIfRow]
    hot_spots: list[HotSpotRow]
    modules: list[ModuleRow]
    outside_nodes: OutsideRow | None
    op_times: list[OpTimeRow]
    node_times: dict[str, dict[str, float]]
    ceiling: CeilingRow | None
    ceilings: CeilingsRow | None
    roofline: list[RooflineRow]
    inputs: list[InputRow]
    assumed: dict[str, int]
    dataset: DatasetScores | None
    outputs: OutputsRow
    kernel_source: Literal["cupti", "ort"] | None
    kernels: list[KernelRow]
    cpu_fallback: FallbackRow | None
    missed: list[Miss]
    gpu: GpuRow | None
    pair: PairRow | None
