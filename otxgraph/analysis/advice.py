"""The rows of ``advise``."""

from typing import Any, Literal

from msgspec import field

from otxgraph.analysis.rows import EnvironmentRow, InputRow, OptionalEstimateRow
from otxgraph.analysis.statistics import Estimate, Verdict
from otxgraph.capture.misses import Miss
from otxgraph.capture.session import SessionSettings
from otxgraph.common.rows import Result, as_json
from otxgraph.fusions.site import Kind

# A verdict on a remedy's time against ORT's default, or why it has none.
Outcome = Verdict | Literal["changes_results", "fails", "no_effect", "unchecked", "untimed"]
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


class AppliedRow(_TimedRow, frozen=True, kw_only=True):
    """What ``apply`` found. Its figures are from samples that played no part in the choice.

    Attributes:
        remedy: The winner, or None if nothing beat ORT's default.
        gain: Of the best candidate over the default, also where that was not enough.
        combinations: Those tried beyond the single remedies.
        files: The model and its session options, if there is a winner.
        python: Code that opens the winner's session.
    """

    message: str
    improved: bool = False
    remedy: RemedyRow | None = None
    default_us: float | None = None
    speedup: float = 1.0
    combinations: list[RemedyRow] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    python: str | None = None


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
