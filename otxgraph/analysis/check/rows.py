"""What ``check`` finds."""

from typing import Generic, Literal, TypeVar

from msgspec import field

from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.analysis.outputs import ComparisonRow
from otxgraph.analysis.rows import EnvironmentRow, InputRow, NodeRow
from otxgraph.capture.records import Failure
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.rows import Result, Row

Verdict = Literal["same", "differs", "fails", "nondeterministic"]
Origin = Literal["new", "inherited", "rounding", "unknown"]
Side = Literal["baseline", "optimized", "both", "neither", "unknown"]
_Node = TypeVar("_Node")


class LevelResult(Row, frozen=True):
    """One level against ``disable``. The row of ``disable`` is the baseline against itself."""

    level: str
    verdict: Verdict
    outputs: dict[str, ComparisonRow] = field(default_factory=dict)
    failure: Failure | None = None

    @property
    def faulty(self) -> bool:
        return self.verdict in ("differs", "fails")


class Workaround(Row, frozen=True):
    """Settings that avoid the fault. ``verified`` says that a fresh process confirmed them."""

    level: str
    disabled: list[str]
    python: str
    verified: bool


class Reference(Row, frozen=True):
    """Both sides of a place against ONNX's reference evaluator.

    Attributes:
        right: Which side agrees with it, or ``unknown`` with a ``reason``.
    """

    right: Side
    baseline_max_abs: float | None = None
    optimized_max_abs: float | None = None
    reason: str = ""


class Place(Row, frozen=True):
    """A tensor that both graphs compute, and the nodes since the last such tensors.

    Attributes:
        origin: ``new`` if it is wrong even from the baseline's inputs; ``inherited`` if it is wrong
            only because its inputs differ; ``rounding`` if it adds error within tolerance;
            ``unknown`` if it could not be run alone.
        before: Its nodes at ``disable``; ``after`` has those at ``level``.
        rewrites: The rewrites among those nodes, as ``diff`` lists them.
        total: The tensor in the whole optimized model.
        own: The tensor when ``after`` is fed the baseline's inputs.
    """

    tensor: str
    level: str
    origin: Origin
    before: list[NodeRow]
    after: list[NodeRow]
    rewrites: list[RewriteRow]
    total: ComparisonRow
    own: ComparisonRow | None
    reference: Reference | None = None

    @property
    def optimizers(self) -> list[str]:
        return list(dict.fromkeys(n for rewrite in self.rewrites for n in rewrite.optimizers))

    @property
    def own_max_abs(self) -> float | None:
        return self.own.max_abs if self.own else None


class Reproducer(Row, Generic[_Node], frozen=True):
    """The smallest part of the model found to show the fault.

    Attributes:
        nodes: In :class:`otxgraph.Check`, each is a dict.
        minimal: Whether taking out any one node loses the fault. False if time ran out first.
        symptom: What goes wrong with it.
        confirmed: Whether the written script showed the fault. None if nothing was written.
    """

    level: str
    nodes: list[_Node]
    culprits: list[str]
    minimal: bool
    symptom: str
    confirmed: bool | None = None
    files: list[str] = field(default_factory=list)


class CheckResult(Result, frozen=True, kw_only=True):
    """The fields are those of :class:`otxgraph.Check`."""

    model: str
    verdict: Verdict
    environment: EnvironmentRow
    inputs: list[InputRow]
    assumed: dict[str, int]
    levels: list[LevelResult]
    first_level: str | None
    failure: Failure | None
    unstable: list[str]
    random_nodes: list[NodeRow]
    dataset: DatasetScores | None
    culprits: list[str] = field(default_factory=list)
    alternatives: dict[str, list[str]] = field(default_factory=dict)
    workaround: Workaround | None = None
    places: list[Place] = field(default_factory=list)
    first_tensor: str | None = None
    reproducer: Reproducer[NodeRow] | None = None

    @property
    def first_new_error(self) -> Place | None:
        """The first place that is wrong by itself at ``first_level``."""
        here = (place for place in self.places if place.level == self.first_level)
        return next((place for place in here if place.origin == "new"), None)

    @property
    def first_place(self) -> Place | None:
        return next((place for place in self.places if place.tensor == self.first_tensor), None)
