"""The saved format: everything measured, and nothing that can be derived from it.

A capture is gzipped JSON of :class:`Capture`. Released captures must keep opening, so new
fields need defaults, and any other change needs a new version with a migration.
"""

import gzip
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from otxgraph import limits
from otxgraph.errors import OtxgraphError
from otxgraph.files import StrPath, write_atomically
from otxgraph.graph import Graph
from otxgraph.misses import Miss
from otxgraph.reading import read_utf8
from otxgraph.scores import DatasetScores

FORMAT = "otxgraph-capture"
VERSION = 1
FILE_NAME = "capture.json.gz"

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


class Environment(Struct, omit_defaults=True):
    """Where it ran. ``threads`` is None for ORT's default."""

    otxgraph_version: str
    ort_version: str
    provider: str
    provider_options: dict[str, str]
    threads: int | None
    cpu: str
    cores: int
    system: str
    created: str
    gpu: str | None = None
    driver: str | None = None


class Input(Struct):
    """One model input as it was fed, and in words where its values came from."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    values: str


class Rung(Struct):
    """One step of the ladder: a level with ``disabled`` off, which adds ``optimizers``."""

    optimizers: list[str]
    disabled: list[str]


class Level(Struct, omit_defaults=True):
    """ORT's graph at one level.

    Attributes:
        graph: None where it equals the previous level's.
        changed_by: Optimizers that changed each node of the previous level's graph.
        added_by: Optimizers that added each new node of this graph.
        rungs: The steps from the previous level that changed the graph, in order.
        verified: Whether the ladder's last rung reproduced this graph.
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
    max_abs: float | None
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

    host_us: list[float]
    calls: list[float]
    unmapped_us: float = 0.0
    device_us: list[float] | None = None
    launches: list[float] | None = None
    unattributed_us: float | None = None
    dropped: int = 0
    waited: float = 0.0
    pause_us: float | None = None


class Replicate(Struct, omit_defaults=True):
    """Fresh sessions in a fresh process: the unit of sampling.

    Attributes:
        latency_us: Unprofiled runs by variant: a level, ``control`` (a second ``disable``),
            ``level/N`` for rung N of a level, or ``without/N`` for what-if N.
        profiles: By level.
        overhead_us: What the profiler added to the time of each node of a probe model.
        launch_us: On CUDA, by level: the same runs until their last kernel was launched.
        dispatch_us: The unprofiled time of one node of the probe: the cost of running any node.
        waited_us: By variant: how long each run waited for a core. Absent if none did.
        serial: The variants that one CPU thread runs, so that all of a wait is lost time.
        pause_us: The probe's, as in a profile.
    """

    latency_us: dict[str, list[float]]
    profiles: dict[str, Profile] = {}
    overhead_us: float = 0.0
    launch_us: dict[str, list[float]] = {}
    dispatch_us: float | None = None
    waited_us: dict[str, list[float]] = {}
    serial: list[str] = []
    pause_us: float | None = None


class Counters(Struct, omit_defaults=True):
    """Nsight Compute's readings for one launch. Unread ones are None."""

    occupancy_percent: float | None = None
    dram_bytes: float | None = None
    dram_percent: float | None = None
    sm_percent: float | None = None


class Kernel(Struct, omit_defaults=True):
    """One piece of device work. ``node`` is None if no node launched it."""

    name: str
    kind: Work
    node: str | None
    duration_us: float
    bytes: int | None = None
    counters: Counters | None = None


class Execution(Struct, omit_defaults=True):
    """One profiled inference of a level: nodes and kernels in the order they were started."""

    order: list[str]
    on_cpu: list[str] = []
    kernels: list[Kernel] = []


class GpuSample(Struct, omit_defaults=True):
    """One NVML reading. Fields that the card does not support are None."""

    utilization_percent: int | None = None
    memory_bytes: int | None = None
    power_w: float | None = None
    sm_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttled: list[str] | None = None
    other_processes: int | None = None


class Ceilings(Struct):
    """The fastest that ORT's own kernels ran here, with the same provider and threads.

    Attributes:
        flops_per_s: Of a large MatMul, by the element type of its operands.
        bytes_per_s: Read and written by Add, by the size of a tensor, smallest first.
    """

    flops_per_s: dict[str, float]
    bytes_per_s: list[tuple[int, float]]


class WhatIf(Struct, omit_defaults=True):
    """The last level with some optimizers disabled.

    Attributes:
        sites: The rewrites that each optimizer then takes part in.
        changed: Whether the graph differs from the last level's. Only then is it timed.
        failure: Why it does not work, if it does not.
        same_outputs: Against ``disable``; None where that cannot be told.
    """

    disabled: list[str]
    nodes: int | None = None
    sites: dict[str, int] = {}
    changed: bool = False
    failure: str | None = None
    same_outputs: bool | None = None


class Capture(Struct):
    """One run of ``explain``.

    Attributes:
        levels: They end before ``failure``, if there is one.
        deterministic: Whether the baseline gave the same outputs twice.
        ablated: Whether the rungs were timed.
        executions: By level. Empty where nodes could not be timed one by one.
        kernel_gap_us: The device's pause between two kernels that are both already queued.
        file_graph: The graph as the file has it, before ORT loaded it.
        switches: By row of gains that costs time: the optimizers whose disabling undoes it.
        tight: Whether sampling stopped because the intervals were tight.
    """

    model: str
    file_nodes: int
    environment: Environment
    levels: list[Level]
    failure: Failure | None = None
    inputs: list[Input] = []
    assumed: dict[str, int] = {}
    seed: int = 0
    deterministic: bool = True
    outputs: list[OutputDifference] = []
    replicates: list[Replicate] = []
    ablated: bool = False
    executions: dict[str, Execution] = {}
    kernel_source: Literal["cupti", "ort"] | None = None
    kernel_gap_us: float = 0.0
    gpu_samples: list[GpuSample] = []
    warnings: list[str] = []
    file_graph: Graph | None = None
    missed: list[Miss] = []
    ceilings: Ceilings | None = None
    what_ifs: list[WhatIf] = []
    switches: dict[str, list[str]] = {}
    tight: bool = False
    dataset: DatasetScores | None = None
    format: str = FORMAT
    version: int = VERSION


def distinct(levels: list[Level]) -> list[tuple[Level, Graph]]:
    """The levels that have a graph of their own. Only these are measured."""
    return [(level, level.graph) for level in levels if level.graph is not None]


def rung_variant(level: Level, index: int) -> str:
    """The variant that times a rung. A level's last rung is the level itself."""
    return level.name if index == len(level.rungs) - 1 else f"{level.name}/{index}"


def what_if_variant(index: int) -> str:
    return f"without/{index}"


def save_capture(capture: Capture, path: StrPath) -> Path:
    """Write a capture atomically."""
    return write_atomically(path, gzip.compress(msgspec.json.encode(capture), 6, mtime=0))


class _Header(Struct):
    format: str = ""
    version: int = 0


def read_capture(path: StrPath) -> Capture:
    """Read a capture from its file, or from the directory that ``explain`` wrote."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    data = read_utf8(file, limits.CAPTURE_BYTES)
    remedy = "Make one with `otxgraph explain MODEL -o DIR`."
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format != FORMAT:
            raise OtxgraphError(f"{file}: is not an otxgraph capture. {remedy}")
        if header.version > VERSION:
            raise OtxgraphError(
                f"{file}: has capture format {header.version}, and this otxgraph reads up to "
                f"{VERSION}. Upgrade otxgraph."
            )
        capture = msgspec.json.decode(data, type=Capture)
        _check(capture)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise OtxgraphError(f"{file}: is damaged or not a capture ({error}). {remedy}") from error
    return capture


def _check(capture: Capture) -> None:
    """Raise ValueError where the parts of a well-typed capture do not fit together."""
    if not capture.levels or capture.levels[0].graph is None or len(capture.replicates) < 2:
        raise ValueError("it holds no measurements")
    variants = [CONTROL]
    for level, graph in distinct(capture.levels):
        used = {tensor for node in graph.nodes for tensor in (*node.reads, *node.writes)}
        if not {*used, *graph.inputs, *graph.outputs} <= graph.tensors.keys():
            raise ValueError(f"level {level.name} uses unlisted tensors")
        if capture.executions and not _fits(capture, level.name, graph):
            raise ValueError(f"a profile of level {level.name} does not fit its graph")
        rungs = len(level.rungs) if capture.ablated or not capture.executions else 0
        variants += [level.name, *(rung_variant(level, index) for index in range(rungs))]
    variants += [what_if_variant(i) for i, tried in enumerate(capture.what_ifs) if tried.changed]
    variants += capture.replicates[0].latency_us
    for variant in variants:
        if not all(replicate.latency_us.get(variant) for replicate in capture.replicates):
            raise ValueError(f"{variant} lacks timings")
    for replicate in capture.replicates:
        for variant, waits in replicate.waited_us.items():
            if len(waits) != len(replicate.latency_us.get(variant, ())):
                raise ValueError(f"the waits of {variant} do not fit its timings")


def _fits(capture: Capture, level: str, graph: Graph) -> bool:
    execution = capture.executions.get(level)
    if execution is None:
        return False
    columns: list[list[float] | None] = []
    for replicate in capture.replicates:
        profile = replicate.profiles.get(level)
        if profile is None:
            return False
        columns += [profile.host_us, profile.calls]
        columns += [profile.device_us, profile.launches] if capture.kernel_source else []
    named = {*execution.order, *execution.on_cpu, *(k.node for k in execution.kernels if k.node)}
    sizes = {None if column is None else len(column) for column in columns}
    return named <= graph.by_name.keys() and sizes == {len(graph.nodes)}
