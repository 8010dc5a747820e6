"""What ``conformance`` finds: the status of a case at each level, and from those its outcome."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from msgspec import field

from otxgraph.analysis.outputs import Mismatch, Tolerance, compare
from otxgraph.analysis.rows import EnvironmentRow
from otxgraph.common.rows import Result, Row

Outcome = Literal["passes", "unsupported", "random", "wrong", "broken", "excluded"]
Status = Literal["pass", "unsupported", "random", "differs", "error", "crash", "hang"]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
FAULTS: tuple[Outcome, ...] = ("wrong", "broken")

_BFLOAT16_RTOL = 2**-6  # As ONNX's own runner allows.


class Trial(Row, frozen=True):
    """One case at one level."""

    status: Status
    detail: str = ""


class CaseResult(Row, frozen=True):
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
    culprits: list[str] = field(default_factory=list)
    levels: dict[str, Trial] = field(default_factory=dict)
    seconds: float = 0.0


class ConformanceResult(Result, frozen=True, kw_only=True):
    """The fields are those of :class:`otxgraph.Conformance`."""

    onnx_version: str
    environment: EnvironmentRow
    levels: list[str]
    counts: dict[Outcome, int]
    cases: list[CaseResult]


def first_mismatch(
    expected: Mapping[str, Any], outputs: Mapping[str, Any], rtol: float, atol: float
) -> tuple[Trial, Mismatch] | None:
    """How the first output that is out of the case's tolerance differs, if one is."""
    for name, want in expected.items():
        coarse = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
        tolerance = Tolerance(max(rtol, _BFLOAT16_RTOL) if coarse else rtol, atol)
        found = compare(want, outputs[name], tolerance)
        if found.kind:
            detail = f"output {name}: {found.detail}"
            if compare(want, outputs[name]).same:
                detail += ", within `check`'s default tolerance"
            return Trial("differs", detail), found.kind
    return None


def sort_case(
    name: str,
    kind: str,
    tried: Mapping[str, tuple[Trial, Mismatch | None]],
    random_ops: Sequence[str],
) -> CaseResult:
    """Name the outcome of a case from its trials, of which ``disable`` is the first.

    Args:
        random_ops: Those that make its runs vary. They excuse other numbers, and nothing else.
    """
    levels = {}
    for level, (trial, mismatch) in tried.items():
        if random_ops and (trial.status == "pass" or mismatch is Mismatch.MAGNITUDE):
            trial = Trial("random", f"its values are drawn at random by {', '.join(random_ops)}")
        levels[level] = trial

    def result(outcome: Outcome, reason: str = "", level: str | None = None) -> CaseResult:
        return CaseResult(name, kind, outcome, reason, level, levels=levels)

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
