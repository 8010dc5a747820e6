"""``compare`` in words."""

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import count, duration, interval
from otxgraph.report import sentences
from otxgraph.report.text import printable, shape, tally, times

_CAUSES = {
    "lost": "Lost fusions",
    "gained": "Gained fusions",
    "kernel": "Same nodes, other speed",
    "graph": "Other nodes",
}
_STATUS = {"pass": "passed", "fail": "FAILED", "unknown": "not judged"}
_ROWS, _FUSIONS, _NODES = 4, 12, 4


def headline(result: Record) -> str:
    lost, gained = (sum(row["sites"] for row in result[key]) for key in ("lost", "gained"))
    fusions = "B loses no fusion"
    if lost:
        fusions = f"B loses {count(lost, 'fusion')}" + f" and gains {gained}" * bool(gained)
    elif gained:
        fusions = f"B gains {count(gained, 'fusion')} and loses none"
    total = result["total"]
    if total is None:
        return f"{fusions}; the times are not comparable"
    before, after = total["before_us"], total["after_us"]
    change = f"{duration(before)} to {duration(after)}"
    if total["verdict"] == "within_noise":
        return f"{fusions}; its time is within noise of A's: {change}"
    ratio = max(before, after) / min(before, after)
    return f"{fusions}; it is {ratio:.2f}x {total['verdict']}: {change}"


def describe(side: Record) -> str:
    origin = f"{side['source']}, {side['environment']['created'][:10]}"
    origin = "live" if side["source"] == "live" else origin
    fed = tally((f"{i['name']} {shape(i['shape'])}" for i in side["inputs"]), 3)
    parts = [
        sentences.setting(side),
        f"Inputs: {fed}",
        f"{count(side['nodes'], 'node')}, {sum(side['fusions'].values())} of them fusions",
        (sentences.failure(side) or "").rstrip("."),
    ]
    return f"{side['model']} ({origin}) on {'. '.join(filter(None, parts))}."


def method(result: Record) -> str:
    if not result["comparable"]:
        return f"Not comparable in time: {'; '.join(result['incomparable'])}."
    if result["interleaved"]:
        return f"A and B were interleaved, in {result['a']['replicates']} pairs of fresh processes."
    if speed := result["speed_correction"]:
        return (
            f"A and B ran at different times. A fixed MatMul took {speed:.2f} times as long "
            f"beside B, so A's {duration(result['a']['latency_us'])} is scaled to match."
        )
    return "A and B ran at different times, so the intervals allow for the machine's drift."


def fusion_lines(row: Record) -> list[str]:
    """What it is, why the other side lacks it, and what to do."""
    lost, blocker = row["cause"] == "lost", row["blocker"]
    lacking = "B" if lost else "A"
    nodes = [place["node"] for place in row["places"]]
    more = f" and {len(nodes) - _NODES} more" if len(nodes) > _NODES else ""
    lines = [
        f"{'Lost' if lost else 'Gained'} {times(row['kind'], row['sites'])} "
        f"({', '.join(row['optimizers']) or 'optimizer unknown'}) at "
        f"{', '.join(nodes[:_NODES])}{more}",
        f"{lacking} runs {tally(row['instead'])} instead.",
        f"Blocker in {lacking}, {blocker['code']}: {blocker['message']}",
    ]
    if not all(place["certain"] for place in row["places"]):
        lines.append("Names did not match, so this was found by counting ops.")
    return lines + ([f"Remedy: {row['remedy']}"] if lost and row["remedy"] else [])


def time_rows(result: Record, brief: bool = False) -> list[Record]:
    """Each cause and its rows (if ``brief``, the largest), then the remainder and the total."""
    rows = []
    for cause in result["by_cause"]:
        own = [row for row in result["gains"] if row["cause"] == cause["cause"]]
        sums = {k: sum(r[k] for r in own) for k in ("nodes_a", "nodes_b", "before_us", "after_us")}
        rows.append(cause | sums | {"label": _CAUSES[cause["cause"]], "sum": True})
        own.sort(key=lambda row: row["verdict"] == "within_noise")
        rows += [
            row | {"label": row["kind"], "sum": False} for row in own[: _ROWS if brief else None]
        ]
    if rows:
        rows.append(result["remainder"] | {"label": "Remainder", "sum": True})
    if result["total"]:
        nodes = {"nodes_a": result["a"]["nodes"], "nodes_b": result["b"]["nodes"]}
        rows.append(result["total"] | nodes | {"label": "Total", "sum": True})
    return rows


def cells(row: Record) -> list[str]:
    """Nodes, A's time, B's time, the gain and its interval."""
    known = "before_us" in row
    return [
        f"{row['nodes_a']} to {row['nodes_b']}" if known else "",
        *(duration(row[key]) if known else "" for key in ("before_us", "after_us")),
        "~ " * (row["verdict"] == "within_noise") + duration(row["gain_us"], "+"),
        interval(row["low_us"], row["high_us"]),
    ]


def gate_line(gate: Record) -> str:
    return f"Gate {gate['gate']} {_STATUS[gate['status']]}. {gate['message']}"


def leading_fusions(result: Record) -> tuple[list[Record], str | None]:
    rows = [*result["lost"], *result["gained"]]
    hidden = len(rows) - _FUSIONS
    note = f"{hidden} more kinds are in the JSON and the page." if hidden > 0 else None
    return rows[:_FUSIONS], note


def failure_text(result: Record) -> str:
    """For an assertion."""
    lines = [gate_line(gate) for gate in result["gates"] if gate["status"] == "fail"]
    lines += [line for row in result["lost"][:_FUSIONS] for line in fusion_lines(row)]
    return "\n".join(map(printable, lines))
