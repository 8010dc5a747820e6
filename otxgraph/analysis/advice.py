"""The rows of ``advise``."""

from typing import Any, Literal

from msgspec import field

from otxgraph.analysis.rows import EnvironmentRow, InputRow, OptionalEstimateRow
from otxgraph.analysis.statistics import Estimate, Verdict
from otxgraph.capture.misses import Miss
from otxgraph.capture.session import SessionSettings
from otxgraph.common.rows import Result, Row, as_json
from otxgraph.fusions.site import Kind
from otxgraph.model.graph import SourceLine

# A verdict on a remedy's time against ORT's default, or why it has none.
Outcome = Verdict | Literal["changes_results", "fails", "no_effect", "unchecked", "untimed"]
# Or that it was faster, but a rival gained more, or it is right only under an assumption.
ChangeOutcome = Outcome | Literal["displaced", "assumes"]
Recommendation = Literal["recommended", "against", "none"]


def baseline_name(session: SessionSettings) -> str:
    """What the remedies are timed against."""
    return "ORT's default" if session == SessionSettings() else "the given session"


class _TimedRow(OptionalEstimateRow, frozen=True):
    @property
    def gain(self) -> Estimate | None:
        row = self.measured
        return Estimate(row.gain_us, row.low_us, row.high_us) if row else None

    def to_dict(self) -> dict[str, Any]:
        return dict(as_json(self))


class RemedyRow(_TimedRow, frozen=True, kw_only=True):
    """A change that was tried on a copy of the model.

    Attributes:
        misses: The indexes of the misses that it is meant for.
        interface: How it changes the model's inputs or outputs.
        nodes: In the graph that then runs.
        fires: Optimizers that fire only with it.
        stops: Optimizers that fire only without it.
        corrects: It undoes a change of outputs by ORT's default, and may be worth its time.
    """

    remedy: str
    kinds: list[Kind]
    disabled: list[str]
    config: dict[str, str]
    misses: list[int]
    outcome: Outcome
    advice: Recommendation
    detail: str
    interface: list[str]
    nodes: int | None
    fires: list[str]
    stops: list[str]
    corrects: bool


class ChangeRow(_TimedRow, frozen=True, kw_only=True):
    """The sites of one kind of change. Its gain is over what had been chosen before it.

    Attributes:
        by: ``otxgraph`` for the catalogue, ``remedy``, or the outside tool's name.
        nodes: The file's nodes that it replaces.
        scope: With ``module_class`` and ``source``, where most of those were written.
    """

    change: str
    by: str
    sites: int
    outcome: ChangeOutcome
    detail: str
    lossy: bool
    nodes: list[str]
    scope: str
    module_class: str
    source: SourceLine | None


class SecondSizeRow(_TimedRow, frozen=True, kw_only=True):
    """The winner against the default on inputs of another size."""

    inputs: list[InputRow]
    default_us: float
    speedup: float


class LossyRow(Row, frozen=True, kw_only=True):
    """A change that moves the outputs, in as many layers as the least SQNR allows.

    Attributes:
        layers: Those that it could change and that would be faster. ``changed`` of them are.
        speedup: From those layers' times in place.
        sqnr_db: Of the worst output on any inputs tried. None if it is exact.
        all_layers_sqnr_db: The same with all of ``layers`` changed.
        kept_in_float: The file's nodes of the others, the most harmful first.
    """

    change: str
    layers: int
    changed: int
    speedup: float
    size_bytes: int
    sqnr_db: float | None
    all_layers_sqnr_db: float | None
    kept_in_float: list[str]
    applied: bool = False


class ToolRow(Row, frozen=True):
    """An outside tool. ``sites`` is None if it gave no result, and ``detail`` then says why."""

    tool: str
    sites: int | None
    detail: str = ""


class AppliedRow(_TimedRow, frozen=True, kw_only=True):
    """What ``apply`` found. Its figures are from samples that played no part in the choice.

    Attributes:
        remedy: The winner, or None if nothing beat ORT's default.
        gain: Of the best candidate over the default, also where that was not enough.
        combinations: Each set of changes that was timed, against the best before it.
        files: The winner's model, its session options, and its weights if they are apart.
        python: Code that opens the winner's session.
        conclusive: False if there is no winner, but the intervals leave room for one.
        needed_budget_s: The budget that would then be likely to settle it.
        changes: The winner's. The choice was made on their figures, which are thus a little high.
        rejected: The other changes of the catalogue and of outside tools.
        needs: What the written model needs that the original did not.
        validated_on: The inputs on which its outputs were compared.
        sqnr_db: Of a lossy winner's worst output.
    """

    message: str
    improved: bool = False
    remedy: RemedyRow | None = None
    default_us: float | None = None
    speedup: float = 1.0
    combinations: list[RemedyRow] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    python: str | None = None
    conclusive: bool = True
    needed_budget_s: int | None = None
    changes: list[ChangeRow] = field(default_factory=list)
    rejected: list[ChangeRow] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    validated_on: list[str] = field(default_factory=list)
    second_size: SecondSizeRow | None = None
    tools: list[ToolRow] = field(default_factory=list)
    lossy: list[LossyRow] = field(default_factory=list)
    sqnr_db: float | None = None
    original_bytes: int | None = None
    size_bytes: int | None = None


class AdviceResult(Result, frozen=True, kw_only=True):
    """The fields after ``not_searched`` are filled only if remedies were tried.

    Attributes:
        not_searched: The session's optimizers for which there is no miss rule.
    """

    model: str
    environment: EnvironmentRow
    missed: list[Miss]
    not_searched: list[str] = field(default_factory=list)
    remedies: list[RemedyRow] = field(default_factory=list)
    inputs: list[InputRow] = field(default_factory=list)
    assumed: dict[str, int] = field(default_factory=dict)
    default_nodes: int | None = None
    default_us: float | None = None
    applied: AppliedRow | None = None
