"""What ``check`` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from otxgraph.analysis.outputs import ComparisonRow
from otxgraph.analysis.results.records import SCHEMA, Record, dataset_frame, frame
from otxgraph.capture.records import Environment, Failure, Input
from otxgraph.capture.scores import DatasetScores

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["same", "differs", "fails", "nondeterministic"]


class LevelResult(Struct):
    """One level against ``disable``. The row of ``disable`` is the baseline against itself."""

    level: str
    verdict: Verdict
    outputs: dict[str, ComparisonRow] = {}
    failure: Failure | None = None

    @property
    def faulty(self) -> bool:
        return self.verdict in ("differs", "fails")


class Workaround(Struct):
    """Settings that avoid the fault. ``verified`` says that a fresh process confirmed them."""

    level: str
    disabled: list[str]
    python: str
    verified: bool


class Reference(Struct):
    """Both sides of a place against ONNX's reference evaluator.

    Attributes:
        right: Which side agrees with it, or ``unknown`` with a ``reason``.
    """

    right: Literal["baseline", "optimized", "both", "neither", "unknown"]
    baseline_max_abs: float | None = None
    optimized_max_abs: float | None = None
    reason: str = ""


class Place(Struct):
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
    origin: Literal["new", "inherited", "rounding", "unknown"]
    before: list[Record]
    after: list[Record]
    rewrites: list[Record]
    total: ComparisonRow
    own: ComparisonRow | None
    reference: Reference | None = None

    @property
    def optimizers(self) -> list[str]:
        return list(dict.fromkeys(n for rewrite in self.rewrites for n in rewrite["optimizers"]))


class Reproducer(Struct):
    """The smallest part of the model found to show the fault.

    Attributes:
        minimal: Whether taking out any one node loses the fault. False if time ran out first.
        symptom: What goes wrong with it.
        confirmed: Whether the written script showed the fault. None if nothing was written.
    """

    level: str
    nodes: list[Record]
    culprits: list[str]
    minimal: bool
    symptom: str
    confirmed: bool | None = None
    files: list[str] = []


@dataclass
class Check:
    """Whether optimization changes what a model computes, and if so who does it and where.

    Attributes:
        model: The model as it was named.
        verdict: That of the first level with a fault; else ``same`` or ``nondeterministic``.
        first_level: The first level with a fault.
        culprits: A minimal set of optimizers whose disabling repairs the workaround's level.
        alternatives: Optimizers that can be disabled in a culprit's place.
        first_tensor: The first tensor that differs on the way to a wrong output.
        failure: Why ``first_level`` does not run, if it does not.
        unstable: Outputs that vary from run to run without optimization, and were not compared.
        random_nodes: The nodes that draw random numbers.
        warnings: What to know before relying on the result.
    """

    model: str
    verdict: Verdict
    environment: Environment = field(repr=False)
    inputs: list[Input] = field(repr=False)
    assumed: dict[str, int] = field(repr=False)
    _levels: list[LevelResult] = field(repr=False)
    first_level: str | None = None
    culprits: list[str] = field(default_factory=list)
    alternatives: dict[str, list[str]] = field(default_factory=dict)
    workaround: Workaround | None = field(default=None, repr=False)
    first_tensor: str | None = None
    failure: Failure | None = None
    reproducer: Reproducer | None = field(default=None, repr=False)
    unstable: list[str] = field(default_factory=list)
    random_nodes: list[Record] = field(default_factory=list, repr=False)
    warnings: list[str] = field(default_factory=list)
    _places: list[Place] = field(default_factory=list, repr=False)
    _dataset: DatasetScores | None = field(default=None, repr=False)

    @property
    def dataset(self) -> "pd.DataFrame | None":
        """For an :class:`otxgraph.Model`, one row per level with its scores over the dataset."""
        return dataset_frame(self._dataset)

    @property
    def outputs(self) -> "pd.DataFrame":
        """One row per level and output."""
        rows = (
            {"level": level.level, "output": name, **msgspec.structs.asdict(found)}
            for level in self._levels
            for name, found in level.outputs.items()
        )
        return frame(rows, " ".join(["level", "output", *ComparisonRow.__struct_fields__]))

    @property
    def places(self) -> "pd.DataFrame":
        """One row per place that makes or passes on the error, in the order they are computed."""
        rows = (
            msgspec.structs.asdict(place)
            | {
                "optimizers": place.optimizers,
                "max_abs": place.total.max_abs,
                "own_max_abs": place.own.max_abs if place.own else None,
                "right": place.reference.right if place.reference else None,
            }
            for place in self._places
        )
        return frame(rows, "tensor level origin optimizers max_abs own_max_abs right before after")

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        record = {name.lstrip("_"): value for name, value in vars(self).items()}
        record["environment"] = msgspec.structs.asdict(self.environment)
        plain: Record = msgspec.json.decode(msgspec.json.encode({"schema": SCHEMA} | record))
        return plain
