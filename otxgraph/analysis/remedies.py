"""What is known of a remedy."""

from collections import Counter
from dataclasses import dataclass, field

from otxgraph.analysis.advice import Outcome, Recommendation, RemedyRow
from otxgraph.analysis.rows import optional_figures
from otxgraph.analysis.statistics import Estimate
from otxgraph.fusions.site import Fix, sentence, session_changes

DEFAULT = "default"


@dataclass
class Remedy:
    """Fixes that are tried together. See :class:`RemedyRow` for the fields that it shares.

    Attributes:
        key: Its name in a benchmark.
        ops: Those of the graph that then runs, counted.
        acting: The optimizers that can be disabled, and that changed its graph or may have.
        fired: Those of them that did.
        validated: Whether its outputs are known to be the original's.
    """

    key: str
    fixes: tuple[Fix, ...]
    misses: list[int] = field(default_factory=list)
    outcome: Outcome = "untimed"
    detail: str = ""
    interface: list[str] = field(default_factory=list)
    ops: Counter[tuple[str, str, int]] | None = None
    acting: list[str] = field(default_factory=list)
    fired: list[str] = field(default_factory=list)
    fires: list[str] = field(default_factory=list)
    stops: list[str] = field(default_factory=list)
    validated: bool = False
    corrects: bool = False
    gain: Estimate | None = None

    @property
    def narrows(self) -> bool:
        """Whether some callers of the original could not use it."""
        return any(fix.kind in ("fix_shapes", "drop_output") for fix in self.fixes)

    @property
    def nodes(self) -> int | None:
        return None if self.ops is None else self.ops.total()

    @property
    def gain_us(self) -> float:
        return self.gain.gain_us if self.gain else 0.0

    @property
    def advice(self) -> Recommendation:
        if self.outcome == "slower":
            return "none" if self.corrects else "against"
        if self.outcome in ("changes_results", "fails"):
            return "against"
        return "recommended" if self.outcome == "faster" else "none"

    def compare_with(self, base: "Remedy") -> None:
        self.fires = [name for name in self.fired if name not in base.fired]
        self.stops = [name for name in base.fired if name not in self.fired]

    def row(self) -> RemedyRow:
        disabled, config = session_changes(self.fixes)
        return RemedyRow(
            *optional_figures(self.gain),
            remedy=sentence(self.fixes),
            kinds=list(dict.fromkeys(fix.kind for fix in self.fixes)),
            disabled=list(disabled),
            config=config,
            misses=self.misses,
            outcome=self.outcome,
            advice=self.advice,
            detail=self.detail,
            interface=self.interface,
            nodes=self.nodes,
            fires=self.fires,
            stops=self.stops,
            corrects=self.corrects,
        )
