"""What ``check`` finds."""

from typing import Generic, Literal, TypeVar

from msgspec import field

from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.analysis.outputs import ComparisonRow
from otxgraph.analysis.rows import EnvironmentRow, InputRow, NodeRow
from otxgraph.capture.records import Failure
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.rows import Result, Row
from otxgraph.model.declared import StaleShape
from otxgraph.model.graph import SourceLine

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


class OtherInputs(Row, frozen=True):
    """The deployed level on inputs other than the first.

    Attributes:
        change: In what they differ, such as ``batch=2``.
        replaces_given: Whether that is a size or a value that the user had given.
    """

    change: str
    replaces_given: bool
    verdict: Verdict

    @property
    def faulty(self) -> bool:
        return self.verdict in ("differs", "fails")


class Branch(Row, frozen=True):
    """An If's name, and ``then_branch`` or ``else_branch``."""

    node: str
    branch: str


class Cure(Row, frozen=True):
    """Settings that avoid the fault.

    Attributes:
        config: Session configuration entries.
        options: Attributes of ``SessionOptions``.
        latency_us: Roughly, from one process. None if it was not timed.
    """

    level: str
    disabled: list[str]
    config: dict[str, str] = field(default_factory=dict)
    options: dict[str, bool] = field(default_factory=dict)
    latency_us: float | None = None


class Workaround(Cure, frozen=True, kw_only=True):
    """The cheapest cure.

    Attributes:
        verified: Whether a fresh process confirmed it.
        faulty_latency_us: That of the session with the fault, if it runs.
        others: The cures that are no faster.
    """

    python: str
    verified: bool
    faulty_latency_us: float | None = None
    others: list[Cure] = field(default_factory=list)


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
        source: With ``scope`` and ``module_class``, where in the user's code ``before`` is from.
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
    scope: str = ""
    module_class: str = ""
    source: SourceLine | None = None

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
    """The fields of :class:`otxgraph.Check`, and some that only its JSON has.

    Attributes:
        seeded: Whether the random nodes were given seeds.
        found_with: If the fault showed only on other inputs than the first, in what those differ.
            The rest of the result is then about them.
        unchecked_branches: Those that no input ran. Looked for only if there is no fault.
        stale_shapes: Wrong declarations in the file, without which there is no fault.
        source: With ``scope`` and ``module_class``, where in the user's code the fault is.
    """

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
    seeded: bool = False
    other_inputs: list[OtherInputs] = field(default_factory=list)
    found_with: str | None = None
    unchecked_branches: list[Branch] = field(default_factory=list)
    stale_shapes: list[StaleShape] = field(default_factory=list)
    scope: str = ""
    module_class: str = ""
    source: SourceLine | None = None

    @property
    def first_faulty(self) -> LevelResult:
        return next(level for level in self.levels if level.faulty)

    @property
    def last_faulty(self) -> LevelResult:
        return next(level for level in reversed(self.levels) if level.faulty)

    @property
    def is_amplified_rounding(self) -> bool:
        """Whether outputs differ though no rewrite is out of tolerance by itself."""
        harmless = all(place.origin in ("inherited", "rounding") for place in self.places)
        return bool(self.places) and harmless and not any(each.failure for each in self.levels)

    @property
    def first_new_error(self) -> Place | None:
        """The first place that is wrong by itself at ``first_level``."""
        here = (place for place in self.places if place.level == self.first_level)
        return next((place for place in here if place.origin == "new"), None)

    @property
    def first_place(self) -> Place | None:
        return next((place for place in self.places if place.tensor == self.first_tensor), None)
