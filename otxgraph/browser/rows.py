"""What ``web`` finds, as ``--json`` prints it."""

from typing import Literal

from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow, OptionalEstimateRow
from otxgraph.common.rows import Result, Row


class OutputsRow(Row, frozen=True):
    """A session's outputs against native ORT's. ``detail`` is about the first that differs."""

    verdict: Literal["same", "differs"]
    max_abs: float | None
    detail: str | None


class CellRow(OptionalEstimateRow, frozen=True):
    """One framework on one backend, at one level if it has levels, with its gain over ``disable``.

    Attributes:
        status: ``ok``, ``unavailable`` (never started), ``error``, ``crash`` or ``hang``.
        same_as: An earlier level that runs the same nodes, and was timed in its place.
        outputs: None if they cannot be compared.
    """

    framework: str
    backend: str
    level: str | None
    status: str
    message: str | None
    version: str | None
    threads: int | None
    nodes: int | None
    same_as: str | None
    latency_us: float | None
    runs: int | None
    percentiles_us: dict[str, float] | None
    outputs: OutputsRow | None


class UnmatchedNodeRow(Row, frozen=True):
    name: str
    op: str


class AgreementRow(Row, frozen=True):
    """A natively derived graph against the nodes that the browser ran.

    Attributes:
        mapped: The share of node time that belongs to nodes of the file.
        only_in_browser: Nodes that ran but are not in the graph.
        only_native: Nodes of the graph that did not run.
        doubtful: The kinds of rewrite that involve those.
    """

    level: str
    mapped: float
    only_in_browser: list[UnmatchedNodeRow]
    only_native: list[UnmatchedNodeRow]
    doubtful: list[str]


class NodeTimeRow(Row, frozen=True):
    """A node's time per run on a GPU backend, from the profiler's lines."""

    level: str | None
    node: str | None
    op: str | None
    provider: str | None
    host_us: float | None
    gpu_us: float | None
    programs: list[str]


class GainOverTfjsRow(EstimateRow, frozen=True):
    """What ORT's last working level saves over TensorFlow.js."""

    level: str | None


class BackendRow(Row, frozen=True):
    """What was measured on one backend, beside its cells.

    Attributes:
        control: What two identical sessions seemed to gain on each other.
        log: The warnings and errors that the frameworks printed.
    """

    backend: str
    gpu: str | None
    software_gpu: bool | None
    pages: int
    control: EstimateRow | None
    against_tfjs: GainOverTfjsRow | None
    agreement: list[AgreementRow]
    times: list[NodeTimeRow]
    log: list[str]
    explanation: ExplanationResult | None


class WebResult(Result, frozen=True):
    model: str
    browser: str
    environment: EnvironmentRow
    inputs: list[InputRow]
    assumed: dict[str, int]
    cells: list[CellRow]
    backends: list[BackendRow]
