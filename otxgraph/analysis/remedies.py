"""What is known of a remedy, and which remedies to combine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from otxgraph.analysis.advice import Outcome, Recommendation, RemedyRow
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import optional_figures
from otxgraph.analysis.statistics import Estimate
from otxgraph.fusions.site import OFFLINE, Fix, sentence, session_changes, worth_disabling

DEFAULT = "default"


@dataclass
class Remedy:
    """Fixes that are tried together. See :class:`RemedyRow` for the fields that it shares.

    Attributes:
        key: Its name in a benchmark.
        ops: Those of the graph that then runs, counted.
        validated: Whether its outputs are known to be the original's.
    """

    key: str
    fixes: tuple[Fix, ...]
    misses: list[int] = field(default_factory=list)
    outcome: Outcome = "untimed"
    detail: str = ""
    interface: list[str] = field(default_factory=list)
    ops: Counter[tuple[str, str, int]] | None = None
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


def merit(remedy: Remedy) -> float:
    """Halfway between its gain and the least that this may be, so that noise does not lead."""
    return (remedy.gain.gain_us + remedy.gain.low_us) / 2 if remedy.gain else 0.0


def combinations(best: Remedy, ranked: Sequence[Remedy]) -> Iterator[tuple[Fix, ...]]:
    """What to try next, the most promising first, given the single remedies by merit."""
    yield _union(best, *(r for r in ranked if r.outcome == "faster" and OFFLINE not in r.fixes))
    yield from ((*best.fixes, fix) for fix in worth_disabling(best.fires))
    yield from (_union(best, other) for other in ranked if other.gain_us > 0)
    # A remedy may lose by one of the fusions that it lets fire, and gain by another.
    for other in ranked:
        if len(other.fires) > 1:
            yield from ((*other.fixes, fix) for fix in worth_disabling(other.fires))
    yield from (_union(best, other) for other in ranked if other.outcome != "slower")


def _union(*remedies: Remedy) -> tuple[Fix, ...]:
    return tuple(dict.fromkeys(fix for remedy in remedies for fix in remedy.fixes))


def leader(latencies: Latencies, best: Remedy, combined: Sequence[Remedy]) -> Remedy:
    """``best``, unless a combination is significantly faster than both it and the default."""
    rival = best.key if latencies.gain(DEFAULT, best.key).gain_us > 0 else DEFAULT
    ahead = [each for each in combined if latencies.gain(rival, each.key).verdict == "faster"]
    return min(ahead, key=lambda each: latencies.latency_us(each.key), default=best)
