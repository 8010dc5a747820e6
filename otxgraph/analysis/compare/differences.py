"""Holding two sides against each other: their fusions, their time and their outputs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from msgspec import structs

from otxgraph.analysis.compare.fusions import Change, blocker_of, find_changes, same_nodes
from otxgraph.analysis.compare.gates import Gate
from otxgraph.analysis.compare.outputs import judge_outputs
from otxgraph.analysis.compare.rows import (
    Cause,
    CompareResult,
    FusionRow,
    GainRow,
    PlaceRow,
    SideRow,
)
from otxgraph.analysis.compare.sides import Side, Unit
from otxgraph.analysis.compare.times import Group, incomparable, other_groups, with_times
from otxgraph.analysis.rows import UNMEASURED, EnvironmentRow, InputRow
from otxgraph.common.groups import grouped


def compare_sides(a: Side, b: Side, gates: Sequence[Gate] = ()) -> CompareResult:
    """Compare two sides of which at least one is stored, by their nodes' names and ops."""
    names = same_nodes(a.graph, b.graph)
    lost, gained = find_changes(a, b, names)
    fused = {change.site for change in (*lost, *gained)}
    free = {*a.units, *b.units} - fused
    lost_kinds, gained_kinds = fold(lost), fold(gained)
    groups = [_fusion_group("lost", changes, free) for changes in lost_kinds]
    groups += [_fusion_group("gained", changes, free) for changes in gained_kinds]
    before, after = ([unit for unit in side.units if unit in free] for side in (a, b))
    groups += other_groups(before, after, names)
    untimed = [GainRow(*UNMEASURED, *group.heading) for group in groups]
    result = structs.replace(untimed_result(a, b, False), gains=untimed)
    if result.comparable:
        result = with_times(result, a, b, groups)
    gains = iter(result.gains)
    result = structs.replace(
        result,
        lost=[fusion_row(changes, next(gains), a, b) for changes in lost_kinds],
        gained=[fusion_row(changes, next(gains), b, a) for changes in gained_kinds],
        gains=sorted(result.gains, key=by_cause_and_size),
    )
    return structs.replace(result, gates=[gate.judge(result) for gate in gates])


def untimed_result(a: Side, b: Side, interleaved: bool) -> CompareResult:
    """The sides and their outputs, without any row yet."""
    reasons = incomparable(a, b)
    warnings = [f"{label}: {w}" for label, side in (("A", a), ("B", b)) for w in side.warnings]
    return CompareResult(
        a=_side_row(a),
        b=_side_row(b),
        comparable=not reasons,
        incomparable=reasons,
        interleaved=interleaved,
        gains=[],
        outputs=judge_outputs(a, b, warnings),
        warnings=warnings,
    )


def by_cause_and_size(row: GainRow) -> tuple[int, float]:
    return get_args(Cause).index(row.cause), -abs(row.gain_us or 0)


def fold(changes: Sequence[Change]) -> list[list[Change]]:
    """Group the changes by kind of fusion and by blocker."""
    return list(grouped(changes, lambda change: (change.site.kind, id(change.miss))).values())


def _fusion_group(cause: Cause, changes: Sequence[Change], free: set[Unit]) -> Group:
    """Take some changes' nodes out of ``free``. A piece of two fusions counts for the first."""

    def claim(units: Iterable[Unit]) -> list[Unit]:
        taken = [unit for unit in dict.fromkeys(units) if unit in free]
        free.difference_update(taken)
        return taken

    sites = [change.site for change in changes] + claim(u for c in changes for u in c.beside)
    pieces = claim(piece for change in changes for piece in change.pieces)
    before, after = (sites, pieces) if cause == "lost" else (pieces, sites)
    return Group(cause, changes[0].site.kind, before, after)


def fusion_row(changes: Sequence[Change], gain: GainRow, fusing: Side, lacking: Side) -> FusionRow:
    first, blockers = changes[0], [blocker_of(change, fusing, lacking) for change in changes]
    return FusionRow(
        *(gain.gain_us, gain.low_us, gain.high_us, gain.verdict),
        cause=gain.cause,
        kind=gain.kind,
        sites=len(changes),
        optimizers=list(first.site.optimizers),
        instead=[piece.op for piece in first.pieces],
        blocker=blockers[0],
        remedy=first.miss.remedy if first.miss and first.miss.status == "confirmed" else None,
        places=[
            PlaceRow(blocker.node, change.nodes or list(change.site.nodes), change.certain)
            for change, blocker in zip(changes, blockers, strict=True)
        ],
    )


def _side_row(side: Side) -> SideRow:
    return SideRow(
        side.model,
        side.source,
        EnvironmentRow.of(side.environment),
        [InputRow.of(fed) for fed in side.inputs],
        latency_us=float(side.latency_us.mean()),
        replicates=len(side.latency_us),
        nodes=len(side.units),
        fusions=dict(Counter(unit.kind for unit in side.units if unit.fused)),
        failure=side.failure,
    )
