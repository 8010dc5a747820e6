"""The result of ``advise``."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from otxgraph.analysis.attribution.what_if import disabling
from otxgraph.analysis.results.records import ESTIMATE_COLUMNS, SCHEMA, Record, frame, input_records
from otxgraph.analysis.statistics import Estimate
from otxgraph.capture.misses import Miss
from otxgraph.capture.records import Environment, Input

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = {
    "faster": "recommended",
    "slower": "against",
    "changes_results": "against",
    "fails": "against",
}
_MISS_COLUMNS = "optimizer sites status code node message remedy stake_us nodes"
_REMEDY_COLUMNS = (
    "remedy kinds outcome advice gain_us low_us high_us nodes fires stops interface detail"
)


@dataclass
class Remedy:
    """A change that was tried on a copy of the model.

    Attributes:
        outcome: A verdict on its time against ORT's default, or why it has none:
            ``changes_results``, ``fails``, ``no_effect``, ``unchecked`` or ``untimed``.
        misses: The indexes of the misses that it is meant for.
        interface: How it changes the model's inputs or outputs.
        nodes: In the graph that then runs.
        fires: Optimizers that fire only with it.
        stops: Optimizers that fire only without it.
        corrects: It undoes a change of outputs by ORT's default, and may be worth its time.
    """

    remedy: str
    kinds: list[str]
    disabled: list[str]
    config: dict[str, str] = field(default_factory=dict)
    misses: list[int] = field(default_factory=list)
    outcome: str = "untimed"
    detail: str = ""
    interface: list[str] = field(default_factory=list)
    nodes: int | None = None
    fires: list[str] = field(default_factory=list)
    stops: list[str] = field(default_factory=list)
    corrects: bool = False
    gain: Estimate | None = None

    def to_dict(self) -> Record:
        record = {name: value for name, value in vars(self).items() if name != "gain"}
        advice = {"advice": _ADVICE.get(self.outcome, "none")}
        if self.corrects and self.outcome == "slower":
            advice = {"advice": "none"}
        return record | advice | _figures(self.gain)


@dataclass(frozen=True)
class Applied:
    """What ``apply`` found. Its figures are from samples that played no part in the choice.

    Attributes:
        remedy: The winner, or None if nothing beat ORT's default.
        gain: Of the best candidate over the default, also where that was not enough.
        combinations: Those tried beyond the single remedies.
        files: The model and its session options, if there is a winner.
    """

    message: str
    remedy: Remedy | None = None
    gain: Estimate | None = None
    default_us: float | None = None
    combinations: list[Remedy] = field(default_factory=list)
    files: list[str] = field(default_factory=list)

    @property
    def speedup(self) -> float:
        if not (self.remedy and self.gain and self.default_us):
            return 1.0
        return self.default_us / (self.default_us - self.gain.gain_us)

    def to_dict(self) -> Record:
        return {
            "improved": self.remedy is not None,
            "message": self.message,
            "remedy": self.remedy and self.remedy.to_dict(),
            "default_us": self.default_us,
            **_figures(self.gain),
            "speedup": self.speedup,
            "combinations": [each.to_dict() for each in self.combinations],
            "files": self.files,
            "python": (self.remedy and self.files and _python(self.files[0], self.remedy)) or None,
        }


@dataclass
class Advice:
    """The fusions that ORT missed, and what became of each remedy.

    Attributes:
        default_us: The latency with ORT's defaults. None if nothing was timed.
        applied: None without ``apply``.
    """

    model: str
    environment: Environment = field(repr=False)
    warnings: list[str]
    _misses: list[Miss] = field(repr=False)
    _remedies: list[Remedy] = field(default_factory=list, repr=False)
    _inputs: list[Input] = field(default_factory=list, repr=False)
    _assumed: dict[str, int] = field(default_factory=dict, repr=False)
    default_nodes: int | None = None
    default_us: float | None = None
    applied: Applied | None = None

    @property
    def missed(self) -> "pd.DataFrame":
        """One row per miss, most at stake first."""
        rows = msgspec.to_builtins(self._misses)
        return frame((row | row["blocker"] for row in rows), _MISS_COLUMNS)

    @property
    def remedies(self) -> "pd.DataFrame":
        """One row per remedy tried, the largest gain first."""
        return frame((remedy.to_dict() for remedy in self._remedies), _REMEDY_COLUMNS)

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "environment": msgspec.structs.asdict(self.environment),
            "missed": msgspec.to_builtins(self._misses),
            "remedies": [remedy.to_dict() for remedy in self._remedies],
            "inputs": input_records(self._inputs),
            "assumed": self._assumed,
            "default_nodes": self.default_nodes,
            "default_us": self.default_us,
            "applied": self.applied and self.applied.to_dict(),
            "warnings": self.warnings,
        }


def _figures(gain: Estimate | None) -> dict[str, Any]:
    return gain.to_dict() if gain else dict.fromkeys(ESTIMATE_COLUMNS.split())


def _python(path: str, remedy: Remedy) -> str:
    lines = ["options = onnxruntime.SessionOptions()"]
    lines += [disabling(remedy.disabled)] if remedy.disabled else []
    lines += [f"options.add_session_config_entry{entry!a}" for entry in remedy.config.items()]
    return "\n".join([*lines, f"session = onnxruntime.InferenceSession({path!a}, options)"])
