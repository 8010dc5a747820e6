"""Holding two sides against each other: their fusions, their time and their outputs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from otxgraph.analysis.compare.extracts import extract_differences
from otxgraph.analysis.compare.fusions import Change, blocker_of, find_changes, same_nodes
from otxgraph.analysis.compare.gates import Gate
from otxgraph.analysis.compare.sides import Side, Unit
from otxgraph.analysis.compare.times import Clock, Row, incomparable, other_rows
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.comparison import Comparison
from otxgraph.analysis.results.records import ESTIMATE_COLUMNS, SCHEMA, Record, input_records

_CAUSES = ("lost", "gained", "kernel", "graph")
_UNEXPLAINED = 0.3


def compare_sides(
    a: Side,
    b: Side,
    gates: Sequence[Gate] = (),
    race: Latencies | None = None,
    differences: Mapping[str, str] | None = None,
) -> Comparison:
    """Compare two sides.

    Args:
        race: Their runs, if they were interleaved.
        differences: Between their whole outputs, if both were at hand.
    """
    if race:
        # A side's own runs show each round's pace too, but only the race has both at one pace.
        a, b = (
            replace(side, latency_us=race.latencies(key), inflation_us=race.inflation_us(key))
            for side, key in ((a, "0"), (b, "1"))
        )
    names = same_nodes(a.graph, b.graph)
    lost, gained = find_changes(a, b, names)
    free = dict.fromkeys([*a.units, *b.units])
    groups = [*_fold("lost", lost, a, b), *_fold("gained", gained, b, a)]
    for _, changes in groups:
        for change in changes:
            del free[change.site]
    rows = [_fusion_row(record, changes, free) for record, changes in groups]
    rows += other_rows([u for u in a.units if u in free], [u for u in b.units if u in free], names)

    reasons = incomparable(a, b)
    clock = None if reasons else Clock(a, b, race)
    warnings = [f"{label}: {w}" for label, side in (("A", a), ("B", b)) for w in side.warnings]
    account = _account(rows, clock, a.profiled and b.profiled, warnings)
    for (record, _), row in zip(groups, account["gains"], strict=False):
        record |= {key: row[key] for key in ESTIMATE_COLUMNS.split()}
    account["gains"].sort(key=lambda row: (_CAUSES.index(row["cause"]), -abs(row["gain_us"] or 0)))
    result: Record = {
        "schema": SCHEMA,
        "a": _side_record(a),
        "b": _side_record(b),
        "lost": [record for record, _ in groups if record["cause"] == "lost"],
        "gained": [record for record, _ in groups if record["cause"] == "gained"],
        "comparable": not reasons,
        "incomparable": reasons,
        "interleaved": race is not None,
        "speed_correction": clock and clock.speed,
        **account,
        "outputs": _outputs(a, b, differences),
        "warnings": warnings + (race.warnings("1") if race and clock else []),
    }
    return Comparison(result | {"gates": [gate.judge(result) for gate in gates]})


def _fold(
    cause: str, changes: Sequence[Change], fusing: Side, lacking: Side
) -> list[tuple[Record, list[Change]]]:
    groups: dict[object, list[Change]] = {}
    for change in changes:
        groups.setdefault((change.site.kind, id(change.miss)), []).append(change)
    folded = []
    for group in groups.values():
        blockers = [blocker_of(change, fusing, lacking) for change in group]
        miss, site = group[0].miss, group[0].site
        record = {
            "cause": cause,
            "kind": site.kind,
            "sites": len(group),
            "optimizers": list(site.optimizers),
            "instead": [piece.op for piece in group[0].pieces],
            "blocker": msgspec.to_builtins(blockers[0]),
            "remedy": miss and miss.remedy,
            "places": [
                {
                    "node": blocker.node,
                    "nodes": change.nodes or list(change.site.nodes),
                    "certain": change.certain,
                }
                for change, blocker in zip(group, blockers, strict=True)
            ],
        }
        folded.append((record, group))
    return folded


def _fusion_row(record: Record, changes: Sequence[Change], free: dict[Unit, None]) -> Row:
    """A piece that two fusions would take in counts for the first."""

    def claim(units: Iterable[Unit]) -> list[Unit]:
        taken = [unit for unit in dict.fromkeys(units) if unit in free]
        for unit in taken:
            del free[unit]
        return taken

    sites = [change.site for change in changes] + claim(u for c in changes for u in c.beside)
    pieces = claim(piece for change in changes for piece in change.pieces)
    sides = (sites, pieces) if record["cause"] == "lost" else (pieces, sites)
    return Row(record["cause"], record["kind"], *sides)


def _account(rows: list[Row], clock: Clock | None, profiled: bool, warnings: list[str]) -> Record:
    blank = dict.fromkeys(f"before_us after_us {ESTIMATE_COLUMNS}".split())
    gains: list[Record] = [
        {"cause": r.cause, "kind": r.kind, "nodes_a": len(r.before), "nodes_b": len(r.after)}
        | blank
        for r in rows
    ]
    account: Record = {"total": None, "gains": gains, "by_cause": [], "remainder": None}
    if clock is None:
        return account
    whole = {"before_us": clock.before_us, "after_us": clock.after_us}
    account |= {"total": clock.total.to_dict() | whole, "remainder": clock.total.to_dict()}
    if not profiled:
        warnings.append("Nodes could not be timed on both sides, so only the total is known.")
        return account
    remainder, per_us = clock.remainder(rows), 0.0
    if remainder.verdict != "within_noise":
        per_us = remainder.gain_us / (sum(sum(clock.times_us(row)) for row in rows) or 1)
    for row, record in zip(rows, gains, strict=True):
        record["before_us"], record["after_us"] = clock.times_us(row)
        record |= clock.gain([row], per_us).to_dict()
    if per_us and abs(remainder.gain_us) > _UNEXPLAINED * sum(abs(g["gain_us"]) for g in gains):
        warnings.append("The rows leave much of the total unexplained, so rely on the total.")
    causes = {cause: [row for row in rows if row.cause == cause] for cause in _CAUSES}
    by_cause = [
        {"cause": c} | clock.gain(own, per_us).to_dict() for c, own in causes.items() if own
    ]
    return account | {"by_cause": by_cause, "remainder": remainder.to_dict()}


def _side_record(side: Side) -> Record:
    return {
        "model": side.model,
        "source": side.source,
        "environment": msgspec.structs.asdict(side.environment),
        "inputs": input_records(side.inputs),
        "latency_us": float(side.latency_us.mean()),
        "replicates": len(side.latency_us),
        "nodes": len(side.units),
        "fusions": dict(Counter(unit.kind for unit in side.units if unit.fused)),
        "failure": msgspec.to_builtins(side.failure),
    }


def _outputs(a: Side, b: Side, differences: Mapping[str, str] | None) -> Record:
    """B's outputs against A's, and against its own unoptimized ones."""
    unknown = None
    if not (a.deterministic and b.deterministic):
        unknown = "they vary from run to run"
    elif a.fed is None or b.fed is None:
        unknown = "a capture holds none"
    elif a.fed != b.fed:
        unknown = "the sides had different inputs"
    whole = differences is not None
    if unknown:
        differences = {}
    elif differences is None:
        differences = extract_differences(a.outputs, b.outputs)
    faults = [f"Output {name} differs: {detail}." for name, detail in differences.items()][:3]
    if b.failure and not a.failure:
        faults.append(f"B fails at level {b.failure.level}: {b.failure.message}.")
    if b.wrong and not a.wrong:
        faults.append(f"Optimization changes B's output {b.wrong}.")
    if a.deterministic and not b.deterministic:
        faults.append("B's outputs vary from run to run, and A's do not.")
    same = "Outputs match." if whole else "Outputs match in the figures that the baseline keeps."
    return {
        "verdict": "differs" if faults else "unknown" if unknown else "same",
        "message": " ".join(faults)
        or (f"Outputs were not compared: {unknown}." if unknown else same),
        "differences": dict(differences),
    }
