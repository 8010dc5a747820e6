"""The results of the ``trt`` commands that read trtexec's files."""

from typing import Any, Literal

from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.analysis.rows import EnvironmentRow
from otxgraph.common.rows import SCHEMA, Result, Row
from otxgraph.model.graph import Shape
from otxgraph.trt.engine import Port, Role

FindingCode = Literal["reformat", "unfused_qdq", "higher_precision"]


class MemberRow(Row, frozen=True):
    """An ONNX node of a layer, and how it is known to be one.

    The evidence is ``metadata``, ``name``, ``tensor`` (it writes the layer's output) or ``between``
    (no layer names it, and it lies between this one's inputs and outputs).
    """

    name: str
    op: str
    evidence: str


class LayerRow(Row, frozen=True):
    name: str
    op: str
    type: str
    role: Role
    precision: str | None
    time_us: float | None
    nodes: list[MemberRow]
    assists: str | None
    region: int | None
    tactic: str
    inputs: list[Port]
    outputs: list[Port]


class FindingRow(Row, frozen=True):
    code: FindingCode
    layer: str
    time_us: float | None
    share: float | None
    message: str
    remedy: str


class EngineSummary(Row, frozen=True):
    """An engine's setting, totals and layers. ``gap_us`` is what profiling adds to the latency."""

    files: list[str]
    tensorrt_version: str | None
    device: str | None
    precision: str | None
    inputs: dict[str, Shape | None]
    detailed: bool
    samples: int | None
    iterations: int | None
    layer_us: float | None
    latency_us: float | None
    gap_us: float | None
    by_precision: dict[str, float]
    layers: list[LayerRow]


class EngineDetails(EngineSummary, frozen=True):
    """An engine in ``trace``, with the sections of its logs."""

    metadata: dict[str, Any]


class EngineRow(EngineSummary, frozen=True):
    rewrites: list[RewriteRow]
    findings: list[FindingRow]


class UnitRow(Row, frozen=True):
    """What a runtime runs as one, a node of ORT's or a layer, with the model's nodes in it."""

    name: str
    op: str
    nodes: list[str]
    ops: list[str]
    time_us: float | None


class ClusterRow(Row, frozen=True, omit_defaults=True):
    """A cluster of the model, with the units that touch it in each runtime that was compared."""

    anchor: str
    op: str
    nodes: list[str]
    ort: list[UnitRow] | None = None
    tensorrt: list[UnitRow] | None = None
    a: list[UnitRow] | None = None
    b: list[UnitRow] | None = None


class LayersResult(EngineRow, frozen=True):
    """``ort`` is where ORT's side of the clusters was made."""

    clusters: list[ClusterRow]
    ort: EnvironmentRow | None
    warnings: list[str]
    schema: int = SCHEMA


class Change(Row, frozen=True):
    """A time in each of two engines, and what B saves."""

    a_us: float
    b_us: float
    gain_us: float


class GainRow(Change, frozen=True):
    kind: str
    sites: int


class GroupRow(Row, frozen=True):
    """``*_overhead_us`` is the part of a side's time that is reformats and lone Q/DQ layers."""

    name: str
    kind: str
    aligned: bool
    evidence: list[str]
    a_layers: list[str]
    a_nodes: list[str]
    a_precision: str | None
    a_us: float
    a_overhead_us: float
    b_layers: list[str]
    b_nodes: list[str]
    b_precision: str | None
    b_us: float
    b_overhead_us: float
    gain_us: float


class AlignedShares(Row, frozen=True):
    """The share of each engine's time that is in aligned groups."""

    a: float
    b: float


class EngineComparisonResult(Result, frozen=True):
    """``total`` is of the layers' sums, and ``gap`` of their excess over the real latency."""

    total: Change
    latency: Change | None
    gap: Change | None
    aligned: AlignedShares
    gains: list[GainRow]
    groups: list[GroupRow]
    a: EngineRow
    b: EngineRow
    clusters: list[ClusterRow]
    ort: EnvironmentRow | None


class DrawResult(Result, frozen=True):
    file: str


class ProcessResult(Result, frozen=True):
    commands: dict[str, list[str]]
    files: list[str]


class LayerTimeRow(Row, frozen=True):
    name: str
    time_us: float | None


class LoggedProfile(Row, frozen=True):
    iterations: int
    layers: list[LayerTimeRow]


class LogResult(Row, frozen=True, kw_only=True):
    """A log. Its sections have whichever keys that version of trtexec prints."""

    schema: int = SCHEMA
    tensorrt_version: str | None
    command: str | None
    passed: bool | None
    model_options: dict[str, Any]
    build_options: dict[str, Any]
    system_options: dict[str, Any]
    inference_options: dict[str, Any]
    reporting_options: dict[str, Any]
    device_information: dict[str, Any]
    performance_summary: dict[str, Any]
    build_s: float | None
    engine_mib: float | None
    errors: list[str]
    log_warnings: list[str]
    lines: int
    layers: list[str]
    profile: LoggedProfile | None
    warnings: list[str]
