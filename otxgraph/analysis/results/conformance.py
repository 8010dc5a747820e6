"""What ``conformance`` returns, and how a case is sorted."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

import msgspec
from msgspec import Struct

from otxgraph.analysis.results.records import SCHEMA, Record, frame
from otxgraph.capture.records import Environment

if TYPE_CHECKING:
    import pandas as pd

Outcome = Literal["passes", "unsupported", "random", "wrong", "broken", "excluded"]
Status = Literal["pass", "unsupported", "random", "differs", "error", "crash", "hang"]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
FAULTS = ("wrong", "broken")


class Trial(Struct, frozen=True):
    """One case at one level."""

    status: Status
    detail: str = ""


class CaseResult(Struct):
    """One case at every level.

    Attributes:
        outcome: ``wrong`` is wrong even at ``disable``; ``broken`` only by optimization.
        reason: Why it does not pass.
        first_level: The first level with a fault.
        culprits: For a broken case, a minimal set of optimizers whose disabling repairs it.
    """

    name: str
    kind: str
    outcome: Outcome
    reason: str = ""
    first_level: str | None = None
    culprits: list[str] = []
    levels: dict[str, Trial] = {}
    seconds: float = 0.0


def sort_case(name: str, kind: str, levels: Mapping[str, Trial]) -> CaseResult:
    """Name the outcome of a case from its trials, of which ``disable`` is the first."""

    def result(outcome: Outcome, reason: str = "", level: str | None = None) -> CaseResult:
        return CaseResult(name, kind, outcome, reason, level, levels=dict(levels))

    (lowest, baseline), *_ = levels.items()
    passing = [level for level, trial in levels.items() if trial.status == "pass"]
    but = f" (it passes at {', '.join(passing)})" if passing else ""
    if baseline.status not in ("pass", "random", "unsupported"):
        return result("wrong", baseline.detail + but, lowest)
    # Optimization may let a model load that the baseline cannot, and that must be right too.
    for level, trial in levels.items():
        if trial.status not in ("pass", baseline.status):
            worked = baseline.status != "unsupported" or passing
            return result("broken" if worked else "wrong", trial.detail, level)
    if baseline.status == "pass":
        return result("passes")
    return result("random" if baseline.status == "random" else "unsupported", baseline.detail + but)


@dataclass(frozen=True)
class Conformance:
    """ONNX's test suite on one ORT build and provider.

    Attributes:
        onnx_version: Whose cases they are.
        environment: The ORT version, provider and machine.
        levels: Those that were run.
        warnings: What to know before relying on the result.
    """

    onnx_version: str
    environment: Environment = field(repr=False)
    levels: list[str]
    warnings: list[str]
    _cases: list[CaseResult] = field(repr=False)

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each outcome."""
        found = Counter(case.outcome for case in self._cases)
        return {outcome: found[outcome] for outcome in OUTCOMES}

    @property
    def cases(self) -> "pd.DataFrame":
        """One row per case, with its status at each level."""
        rows = (
            msgspec.structs.asdict(case) | {name: t.status for name, t in case.levels.items()}
            for case in self._cases
        )
        columns = ["name kind outcome reason first_level culprits", *self.levels]
        return frame(rows, " ".join(columns))

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "onnx_version": self.onnx_version,
            "environment": msgspec.structs.asdict(self.environment),
            "levels": self.levels,
            "counts": self.counts,
            "cases": msgspec.to_builtins(self._cases),
            "warnings": self.warnings,
        }
