"""What ``compare`` finds. A gain is time that B saves."""

from typing import Literal

from msgspec import field

from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow, OptionalEstimateRow
from otxgraph.capture.misses import Blocker
from otxgraph.capture.records import Failure
from otxgraph.common.rows import Result, Row

Source = Literal["live", "capture", "baseline"]
Cause = Literal["lost", "gained", "kernel", "graph"]
Status = Literal["pass", "fail", "unknown"]


class SideRow(Row, frozen=True):
    model: str
    source: Source
    environment: EnvironmentRow
    inputs: list[InputRow]
    latency_us: float
    replicates: int
    nodes: int
    fusions: dict[str, int]
    failure: Failure | None


class PlaceRow(Row, frozen=True):
    node: str
    nodes: list[str]
    certain: bool


class FusionRow(OptionalEstimateRow, frozen=True):
    """The fusions of one kind that one blocker keeps from one side."""

    cause: Cause
    kind: str
    sites: int
    optimizers: list[str]
    instead: list[str]
    blocker: Blocker
    remedy: str | None
    places: list[PlaceRow]


class GainRow(OptionalEstimateRow, frozen=True):
    cause: Cause
    kind: str
    nodes_a: int
    nodes_b: int
    before_us: float | None = None
    after_us: float | None = None


class CauseRow(EstimateRow, frozen=True):
    cause: Cause


class TotalRow(EstimateRow, frozen=True):
    before_us: float
    after_us: float


class OutputsRow(Row, frozen=True):
    verdict: Literal["same", "differs", "unknown"]
    message: str
    differences: dict[str, str]


class GateRow(Row, frozen=True):
    gate: str
    status: Status
    message: str


class CompareResult(Result, frozen=True):
    a: SideRow
    b: SideRow
    comparable: bool
    incomparable: list[str]
    interleaved: bool
    gains: list[GainRow]
    outputs: OutputsRow
    lost: list[FusionRow] = field(default_factory=list)
    gained: list[FusionRow] = field(default_factory=list)
    speed_correction: float | None = None
    total: TotalRow | None = None
    by_cause: list[CauseRow] = field(default_factory=list)
    remainder: EstimateRow | None = None
    gates: list[GateRow] = field(default_factory=list)


class BaselineResult(Result, frozen=True):
    """What ``--save-baseline`` prints."""

    baseline: str
