"""The saved format: everything measured, and nothing that can be derived from it.

A capture is gzipped JSON of :class:`Capture`. Released captures must keep opening, so new
fields need defaults, and any other change needs a new version with a migration.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from otxgraph.capture.misses import Miss
from otxgraph.capture.pair import Decibels, Overflow, PairSite, Precision, TensorMatch
from otxgraph.capture.scores import DatasetScores
from otxgraph.capture.session import SessionSettings
from otxgraph.common.bounds import Count, Figure
from otxgraph.model.graph import Graph

FORMAT = "otxgraph-capture"
VERSION = 1

LEVELS = ("disable", "basic", "extended", "layout", "all")
CONTROL = "control"
CPU = "CPUExecutionProvider"
# These optimizers run whatever the level or the list of disabled ones.
ALWAYS_ON = frozenset(
    [
        "EnsureUniqueDQForNodeUnit",
        "CastFloat16Transformer",
        "RemoveDuplicateCastTransformer",
        "MemcpyTransformer",
    ]
)

Work = Literal["kernel", "copy", "memset"]
_Rate = Annotated[float, Meta(ge=1, le=1e21)]


class Environment(Struct, omit_defaults=True):
    """Where it ran. ``threads`` is None for ORT's default."""

    otxgraph_version: str
    ort_version: str
    provider: str
    provider_options: dict[str, str]
    threads: Annotated[int, Meta(ge=0, le=4096)] | None
    cpu: str
    cores: Count
    system: str
    created: str
    gpu: str | None = None
    driver: str | None = None
    session: SessionSettings = SessionSettings()


class Input(Struct):
    """One model input as it was fed, and in words where its values came from."""

    name: str
    dtype: str
    shape: tuple[Count, ...]
    values: str


class Rung(Struct):
    """One ablation step: a level with ``disabled`` off, which adds ``optimizers``."""

    optimizers: list[str]
    disabled: list[str]


class Level(Struct, omit_defaults=True):
    """ORT's graph at one level.

    Attributes:
        graph: None where it equals the previous level's.
        changed_by: Optimizers that changed each node of the previous level's graph.
        added_by: Optimizers that added each new node of this graph.
        rungs: The ablation steps from the previous level that changed the graph, in order.
        verified: Whether the last of them reproduced this graph.
    """

    name: str
    graph: Graph | None = None
    changed_by: dict[str, list[str]] = {}
    added_by: dict[str, list[str]] = {}
    rungs: list[Rung] = []
    verified: bool = True


class Failure(Struct):
    """The first level that did not work. ``kind`` is ``error``, ``crash`` or ``hang``."""

    level: str
    stage: Literal["create", "run"]
    kind: str
    message: str


class OutputDifference(Struct, omit_defaults=True):
    """One output at one level against ``disable``. ``max_abs`` is None if not comparable."""

    level: str
    output: str
    same: bool
    max_abs: Annotated[float, Meta(ge=0)] | None
    detail: str = ""


class Profile(Struct, omit_defaults=True):
    """One profiled session, per inference. Lists follow the nodes of its level's graph.

    Attributes:
        host_us: Time in the node, without its subgraphs, the profiler's cost still in it.
        calls: Times the node ran; 0 if the profile does not show it.
        unmapped_us: Host time of events that matched no node.
        device_us: Kernel, copy and memset time launched by the node. None without a source.
        unattributed_us: Device time launched by no node.
        dropped: Records lost by CUPTI.
        waited: The share of its runs' time that the session waited for a core.
        pause_us: The typical pause between two nodes, which is nearly all the profiler's.
    """

    host_us: list[Figure]
    calls: list[Figure]
    unmapped_us: Figure = 0.0
    device_us: list[Figure] | None = None
    launches: list[Figure] | None = None
    unattributed_us: Figure | None = None
    dropped: Count = 0
    waited: Figure = 0.0
    pause_us: Figure | None = None


class PiecePair(Struct, omit_defaults=True):
    """Some nodes that ran as one session on each side, by their positions in its graph.

    A pair without nodes shows what calling a session costs.

    Attributes:
        changed: Whether any of them is in a rewrite.
        stage: When it changes, where the rewrites were switched on in several stages.
    """

    before: list[Count] = []
    after: list[Count] = []
    changed: bool = False
    stage: Count = 0

    def changes_in(self, stage: int) -> bool:
        return self.changed and self.stage == stage


class Replicate(Struct, omit_defaults=True):
    """Fresh sessions in a fresh process: the unit of sampling.

    Attributes:
        latency_us: Unprofiled runs by configuration: a level, ``control`` (a second ``disable``),
            ``level/N`` for ablation step N of a level, or ``without/N`` for what-if N.
        profiles: By level. Where nodes were timed in place, only the first replicate has them.
        overhead_us: What the profiler added to the time of each node of a probe model.
        launch_us: On CUDA, by level: the same runs until their last kernel was launched.
        dispatch_us: The unprofiled time of one node of the probe: the cost of running any node.
        waited_us: By configuration: how long each run waited for a core. Absent if none did.
        serial: The configurations that one CPU thread runs, so that all of a wait is lost time.
        pause_us: The probe's, as in a profile.
        rounds: Each configuration's runs are this many turns of one length, one from each round.
            0 if they were not interleaved.
        piece_us: By the keys of the capture's ``pieces``: each pair's typical time before, and
            after each stage, with the cost of the call.
    """

    latency_us: dict[str, list[Figure]]
    profiles: dict[str, Profile] = {}
    overhead_us: Figure = 0.0
    launch_us: dict[str, list[Figure]] = {}
    dispatch_us: Figure | None = None
    waited_us: dict[str, list[Figure]] = {}
    serial: list[str] = []
    pause_us: Figure | None = None
    rounds: Count = 0
    piece_us: dict[str, list[list[Figure]]] = {}


class Counters(Struct, omit_defaults=True):
    """Nsight Compute's readings for one launch. Unread ones are None."""

    occupancy_percent: Figure | None = None
    dram_bytes: Figure | None = None
    dram_percent: Figure | None = None
    sm_percent: Figure | None = None


class Kernel(Struct, omit_defaults=True):
    """One piece of device work. ``node`` is None if no node launched it."""

    name: str
    kind: Work
    node: str | None
    duration_us: Figure
    bytes: Count | None = None
    counters: Counters | None = None


class Execution(Struct, omit_defaults=True):
    """One profiled inference of a level: nodes and kernels in the order they were started."""

    order: list[str]
    on_cpu: list[str] = []
    kernels: list[Kernel] = []


class GpuSample(Struct, omit_defaults=True):
    """One NVML reading. Fields that the GPU does not support are None."""

    utilization_percent: Count | None = None
    memory_bytes: Count | None = None
    power_w: Figure | None = None
    sm_clock_mhz: Count | None = None
    temperature_c: int | None = None
    throttled: list[str] | None = None
    other_processes: Count | None = None


class Ceilings(Struct):
    """The fastest that ORT's own kernels ran here, with the same provider and threads.

    Attributes:
        flops_per_s: Of a large MatMul, by the element type of its operands.
        bytes_per_s: Read and written by Add, by the size of a tensor, smallest first.
    """

    flops_per_s: dict[str, _Rate]
    bytes_per_s: list[tuple[Annotated[int, Meta(ge=1, le=2**50)], _Rate]]


class WhatIf(Struct, omit_defaults=True):
    """The last level with some optimizers disabled.

    Attributes:
        sites: The rewrites that each optimizer then takes part in.
        changed: Whether the graph differs from the last level's. Only then is it timed.
        failure: Why it does not work, if it does not.
        same_outputs: Against ``disable``; None where that cannot be told.
    """

    disabled: list[str]
    nodes: Count | None = None
    sites: dict[str, Count] = {}
    changed: bool = False
    failure: str | None = None
    same_outputs: bool | None = None


class Pair(Struct, omit_defaults=True):
    """Side B of a capture whose levels are A's executed graph and B's, and how the two correspond.

    Attributes:
        kept: A's name for each unchanged node of B. Every other node is in one of ``sites``.
        problem: Why they could not be matched. One site then holds all nodes.
        precision: How B is less precise than A, if it is.
        weights_differ: Whether the graphs were matched by topology and names, for lack of values.
        output_sqnr_db: Of B's worst float output.
        unweighed: The sites whose effect on the outputs there was no time to find.
    """

    model: str
    environment: Environment
    inputs: list[Input]
    kept: dict[str, str] = {}
    sites: list[PairSite] = []
    matches: list[TensorMatch] = []
    problem: str | None = None
    precision: Precision | None = None
    weights_differ: bool = False
    output_sqnr_db: Decibels = None
    overflow: Overflow | None = None
    unweighed: Count = 0


class Capture(Struct):
    """One run of ``explain``.

    Attributes:
        levels: They end before ``failure``, if there is one.
        deterministic: Whether the baseline gave the same outputs twice.
        ablated: Whether the ablation steps were timed.
        executions: By level. Empty where nodes could not be timed one by one.
        kernel_gap_us: The device's pause between two kernels that are both already queued.
        file_graph: The graph as the file has it, before ORT loaded it.
        switches: By row of gains that costs time: the optimizers whose disabling undoes it.
        tight: Whether sampling stopped because it had converged.
        pieces: What was timed in place, in execution order: by level against the measured level
            before it, and by ``without/N`` for what-if N against the last level.
        timing_s: How long all replicates took.
        cpu_reasons: Why each node of the last level that ran on the CPU was not on the device.
        pair: For two configurations. The levels are then ``before`` and ``after``.
    """

    model: str
    file_nodes: Count
    environment: Environment
    levels: list[Level]
    failure: Failure | None = None
    inputs: list[Input] = []
    assumed: dict[str, Count] = {}
    seed: Annotated[int, Meta(ge=0)] = 0
    deterministic: bool = True
    outputs: list[OutputDifference] = []
    replicates: list[Replicate] = []
    ablated: bool = False
    executions: dict[str, Execution] = {}
    kernel_source: Literal["cupti", "ort"] | None = None
    kernel_gap_us: Figure = 0.0
    gpu_samples: list[GpuSample] = []
    warnings: list[str] = []
    file_graph: Graph | None = None
    missed: list[Miss] = []
    ceilings: Ceilings | None = None
    what_ifs: list[WhatIf] = []
    switches: dict[str, list[str]] = {}
    tight: bool = False
    cpu_reasons: dict[str, str] = {}
    dataset: DatasetScores | None = None
    format: str = FORMAT
    version: int = VERSION
    pieces: dict[str, list[PiecePair]] = {}
    timing_s: Figure | None = None
    pair: Pair | None = None


def distinct(levels: list[Level]) -> list[tuple[Level, Graph]]:
    """The levels that have a graph of their own. Only these are measured."""
    return [(level, level.graph) for level in levels if level.graph is not None]


def ablation_key(level: Level, index: int) -> str:
    """The configuration that times an ablation step. A level's last is the level itself."""
    return level.name if index == len(level.rungs) - 1 else f"{level.name}/{index}"


def what_if_key(index: int) -> str:
    return f"without/{index}"
