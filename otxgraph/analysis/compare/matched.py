"""Two sides that ran just now, held against each other by the sites that their values showed."""

from collections.abc import Sequence
from typing import get_args

from msgspec import structs

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.gains import Gain, combined
from otxgraph.analysis.compare.differences import (
    by_cause_and_size,
    compare_sides,
    fold,
    fusion_row,
    untimed_result,
)
from otxgraph.analysis.compare.fusions import Change, made_by
from otxgraph.analysis.compare.gates import Gate
from otxgraph.analysis.compare.rows import Cause, CauseRow, CompareResult, GainRow, TotalRow
from otxgraph.analysis.compare.sides import BLOCKED, Side, Unit
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.rows import UNMEASURED, EstimateRow, figures
from otxgraph.analysis.statistics import Estimate
from otxgraph.capture.misses import NO_OPTIMIZER
from otxgraph.capture.pair import AFTER, BEFORE, SAME
from otxgraph.common.groups import grouped
from otxgraph.model.graph import Node
from otxgraph.model.ops import ANCHORS, CARRIERS, HEAVY, QDQ

_NOT_WORK = CARRIERS | {"Flatten", "Identity", "Squeeze", "Unsqueeze", "Shape", "Concat", "Gather"}


def compare_matched(a: Side, b: Side, gates: Sequence[Gate], analysis: Analysis) -> CompareResult:
    """``analysis`` is of the pair's capture, whose graphs have the sides' executed nodes."""
    rewrites = analysis.history.steps[0].rewrites
    units = [{name: unit for unit in side.units for name in unit.executed} for side in (a, b)]
    lost: list[Change] = []
    gained: list[Change] = []
    causes: dict[int, Change | None] = {}
    for rewrite in rewrites:
        sides = zip((rewrite.before, rewrite.after), units, strict=True)
        old, new = (_units_of(nodes, own) for nodes, own in sides)
        had, has = _in_pieces(old, new), _in_pieces(new, old)
        if had and has:  # The smaller fusion gave way to the larger.
            had, has = (had, []) if _largest(had) > _largest(has) else ([], has)
        less = [_change(site, new, b, rewrite) for site in had]
        more = [_change(site, old, a, rewrite) for site in has]
        lost += less
        gained += more
        causes[id(rewrite)] = next(iter([*less, *more]), None)
    found: dict[Cause, list[list[Change]]] = {"lost": fold(lost), "gained": fold(gained)}
    rows: list[tuple[Cause, str, list[Rewrite]]] = []
    taken: set[int] = set()
    for cause, kinds in found.items():
        for changes in kinds:
            listed = set(map(id, changes))
            own = [rewrite for rewrite in rewrites if id(causes[id(rewrite)]) in listed]
            rows.append((cause, changes[0].site.kind, own))
            taken.update(map(id, own))
    for kind, own in grouped((r for r in rewrites if id(r) not in taken), lambda r: r.kind).items():
        rows.append(("kernel" if kind.startswith(SAME) else "graph", kind.removeprefix(SAME), own))
    gains = [_gain_row(analysis, *row) for row in rows]
    fusions, unchanged = iter(gains), _unchanged_rows(analysis)
    result = structs.replace(
        _with_totals(untimed_result(a, b, True), analysis, rows, unchanged),
        lost=[fusion_row(changes, next(fusions), a, b) for changes in found["lost"]],
        gained=[fusion_row(changes, next(fusions), b, a) for changes in found["gained"]],
        gains=sorted([*gains, *unchanged], key=by_cause_and_size),
    )
    if not result.comparable:
        untimed = [GainRow(*UNMEASURED, *structs.astuple(row)[4:8]) for row in result.gains]
        result = structs.replace(result, gains=untimed, total=None, by_cause=[], remainder=None)
    return structs.replace(result, gates=[gate.judge(result) for gate in gates])


def compare_unmatched(a: Side, b: Side, gates: Sequence[Gate], analysis: Analysis) -> CompareResult:
    """Where the values matched nothing: fusions by names and ops, and the whole's time."""
    result = structs.replace(compare_sides(a, b), interleaved=True, speed_correction=None)
    if result.comparable:
        result = _with_totals(result, analysis)
    return structs.replace(result, gates=[gate.judge(result) for gate in gates])


def _units_of(nodes: Sequence[Node], units: dict[str, Unit]) -> list[Unit]:
    return list(dict.fromkeys(units[node.name] for node in nodes))


def _in_pieces(own: list[Unit], other: list[Unit]) -> list[Unit]:
    """The fusions of one side of a site whose work the other side does in more nodes.

    A fusion that gave way to a larger one, or to one as large, leaves no more nodes than it had.
    One in NCHWc or in integers is also lost to the plain op.
    """
    found, spare = [], [unit.op for unit in other]
    for site in (unit for unit in own if unit.fused):
        if site.op in spare:
            spare.remove(site.op)
            continue
        ignored = _NOT_WORK - (QDQ if QDQ.intersection(site.ops) else frozenset())
        was, now = (sum(unit.op not in ignored for unit in units) for units in (own, other))
        plain = site.op.removeprefix(BLOCKED)
        if is_quantized := QDQ.issubset(site.ops):
            plain = next((op for op in site.ops if op not in QDQ), plain)
        is_plain = not {plain, f"Fused{plain}"}.isdisjoint(spare)
        if now > was or ((site.blocked or is_quantized) and is_plain):
            found.append(site)
    return found


def _largest(fusions: Sequence[Unit]) -> int:
    return max(len(unit.ops) for unit in fusions)


def _change(site: Unit, others: list[Unit], lacking: Side, rewrite: Rewrite) -> Change:
    shown = _NOT_WORK - {*QDQ, "DynamicQuantizeLinear"}
    pieces = [unit for unit in others if unit.op not in shown] or others
    # The node that does most of the fusion's work names the place.
    working = sorted(others, key=lambda unit: not any(op in HEAVY | ANCHORS for op in unit.ops))
    nodes = list(dict.fromkeys(name for unit in working for name in unit.nodes))
    near = [
        (made_by(site, miss), len({*nodes} & {*place}), miss, place)
        for miss in lacking.missed
        if miss.optimizer != NO_OPTIMIZER
        for place in miss.places or [miss.nodes]
        if not {*nodes}.isdisjoint(place)
    ]
    # Another optimizer's miss explains the loss only if it is about the same ops.
    ops = {name: op for unit in others for name, op in zip(unit.nodes, unit.ops, strict=True)}
    near = [each for each in near if each[0] or all(ops.get(n) in site.ops for n in each[3])]
    _, _, miss, place = max(near, key=lambda each: each[:2], default=(0, 0, None, []))
    return Change(site, pieces, list(dict.fromkeys([*place, *nodes])), miss, rewrite.certain)


def _gain(analysis: Analysis, rewrites: Sequence[Rewrite]) -> Gain[Rewrite] | None:
    if not analysis.capture.executions:
        return None
    return combined([analysis.site_gains[id(rewrite)] for rewrite in rewrites])


def _gain_row(analysis: Analysis, cause: Cause, kind: str, rewrites: Sequence[Rewrite]) -> GainRow:
    sizes = sum(len(r.before) for r in rewrites), sum(len(r.after) for r in rewrites)
    if (gain := _gain(analysis, rewrites)) is None:
        return GainRow(*UNMEASURED, cause, kind, *sizes)
    return GainRow(*figures(gain.estimate), cause, kind, *sizes, gain.before_us, gain.after_us)


def _unchanged_rows(analysis: Analysis) -> list[GainRow]:
    """They gain nothing, and whatever they may differ by is in the remainder."""
    matching, rest = analysis.history.steps[0].matching, analysis.account.remainder
    by_op = grouped(matching.kept, lambda name: matching.after.by_name[name].op)
    if not analysis.capture.executions:
        return [GainRow(*UNMEASURED, "kernel", op, len(own), len(own)) for op, own in by_op.items()]
    times_us, rows = analysis.node_times[AFTER].costs.mean(axis=0), []
    for op, names in by_op.items():
        time_us = float(times_us[[matching.after.position[name] for name in names]].sum())
        margin_us = max(-rest.low_us, rest.high_us) * time_us / analysis.account.latency_us
        found = figures(Estimate(0.0, -margin_us, margin_us))
        rows.append(GainRow(*found, "kernel", op, len(names), len(names), time_us, time_us))
    return rows


def _with_totals(
    result: CompareResult,
    analysis: Analysis,
    rows: Sequence[tuple[Cause, str, list[Rewrite]]] = (),
    unchanged: Sequence[GainRow] = (),
) -> CompareResult:
    account, latencies = analysis.account, analysis.latencies
    causes = []
    for cause in get_args(Cause):
        own = [rewrite for row in rows if row[0] == cause for rewrite in row[2]]
        if own and (gain := _gain(analysis, own)):
            causes.append(CauseRow(*figures(gain.estimate), cause))
        elif cause == "kernel" and (timed := [r for r in unchanged if r.measured]):
            margin_us = sum(row.high_us or 0 for row in timed)
            causes.append(CauseRow(*figures(Estimate(0.0, -margin_us, margin_us)), cause))
    return structs.replace(
        result,
        total=TotalRow(*figures(account.total), *map(latencies.latency_us, (BEFORE, AFTER))),
        by_cause=causes,
        remainder=EstimateRow(*figures(account.remainder if causes else account.total)),
    )
