"""``compare`` in words."""

from typing import NamedTuple

from otxgraph.analysis.compare.rows import CompareResult, FusionRow, GainRow, GateRow, SideRow
from otxgraph.analysis.rows import EstimateRow
from otxgraph.common.units import count, duration, interval
from otxgraph.report.text import listed, printable, tally, times
from otxgraph.report.words import gains, run

_CAUSES = {
    "lost": "Lost fusions",
    "gained": "Gained fusions",
    "kernel": "Same nodes, other speed",
    "graph": "Other nodes",
}
_STATUS = {"pass": "passed", "fail": "FAILED", "unknown": "not judged"}
_ROWS, _FUSIONS, _NODES = 4, 12, 4


class TimeLine(NamedTuple):
    """A line of the table of times. ``cells`` has its nodes, A's and B's time, and its gain."""

    label: str
    is_sum: bool
    gain: EstimateRow
    cells: list[str]


def headline(result: CompareResult) -> str:
    lost, gained = (sum(row.sites for row in rows) for rows in (result.lost, result.gained))
    fusions = "B loses no fusion"
    if lost:
        fusions = f"B loses {count(lost, 'fusion')}" + (f" and gains {gained}" if gained else "")
    elif gained:
        fusions = f"B gains {count(gained, 'fusion')} and loses none"
    total = result.total
    if total is None:
        return f"{fusions}; the times are not comparable"
    change = f"{duration(total.before_us)} to {duration(total.after_us)}"
    if total.verdict == "within_noise":
        return f"{fusions}; its time is within noise of A's: {change}"
    return (
        f"{fusions}; it is {gains.ratio(total.before_us, total.after_us, total.verdict)}: {change}"
    )


def describe(side: SideRow) -> str:
    origin = "live" if side.source == "live" else f"{side.source}, {side.environment.created[:10]}"
    parts = [
        run.setting(side.environment, timed=True),
        run.sizes(side.inputs),
        f"{count(side.nodes, 'node')}, {sum(side.fusions.values())} of them fusions",
        (run.failure(side.failure) or "").rstrip("."),
    ]
    return f"{side.model} ({origin}) on {'. '.join(filter(None, parts))}."


def method(result: CompareResult) -> str:
    if not result.comparable:
        return f"Not comparable in time: {'; '.join(result.incomparable)}."
    if result.interleaved:
        return f"A and B were interleaved, in {result.a.replicates} rounds of fresh processes."
    if speed := result.speed_correction:
        return (
            f"A and B ran at different times. A fixed MatMul took {speed:.2f} times as long "
            f"beside B, so A's {duration(result.a.latency_us)} is scaled to match."
        )
    return "A and B ran at different times, so the intervals allow for the machine's drift."


def fusion_lines(row: FusionRow) -> list[str]:
    """What it is, why the other side lacks it, and what to do."""
    lacking = "B" if row.cause == "lost" else "A"
    lines = [
        f"{row.cause.capitalize()} {times(row.kind, row.sites)} "
        f"({', '.join(row.optimizers) or 'optimizer unknown'}) at "
        f"{listed(list(dict.fromkeys(place.node for place in row.places)), _NODES)}",
        f"{lacking} runs {tally(row.instead)} instead.",
        f"Blocker in {lacking}, {row.blocker.code}: {row.blocker.message}",
    ]
    if not all(place.certain for place in row.places):
        lines.append("The nodes could not be told apart, so the place may be another like it.")
    return lines + ([f"Remedy: {row.remedy}"] if row.cause == "lost" and row.remedy else [])


def time_lines(result: CompareResult, brief: bool = False) -> list[TimeLine]:
    """Each cause and its rows (if ``brief``, the largest), then the remainder and the total."""

    def line(label: str, is_sum: bool, gain: EstimateRow, *cells: str) -> TimeLine:
        figures = gains.marked(gain), interval(gain.low_us, gain.high_us)
        return TimeLine(label, is_sum, gain, [*cells, *figures])

    lines = []
    for cause in result.by_cause:
        own = [row for row in result.gains if row.cause == cause.cause]
        if cause.cause == "kernel" and result.interleaved and not cause.gain_us:
            lines.append(TimeLine("Unchanged nodes", True, cause, [*_sums(own), "", ""]))
            continue
        lines.append(line(_CAUSES[cause.cause], True, cause, *_sums(own)))
        own.sort(key=lambda row: row.verdict == "within_noise")
        shown = own[:_ROWS] if brief else own
        lines += [line(r.kind, False, r.measured, *_sums([r])) for r in shown if r.measured]
    if lines and result.remainder:
        lines.append(line("Remainder", True, result.remainder, "", "", ""))
    if total := result.total:
        latencies = duration(total.before_us), duration(total.after_us)
        lines.append(
            line("Total", True, total, f"{result.a.nodes} to {result.b.nodes}", *latencies)
        )
    return lines


def _sums(rows: list[GainRow]) -> list[str]:
    return [
        f"{sum(row.nodes_a for row in rows)} to {sum(row.nodes_b for row in rows)}",
        duration(sum(row.before_us or 0 for row in rows)),
        duration(sum(row.after_us or 0 for row in rows)),
    ]


def gate_line(gate: GateRow) -> str:
    return f"Gate {gate.gate} {_STATUS[gate.status]}. {gate.message}"


def leading_fusions(result: CompareResult) -> tuple[list[FusionRow], str | None]:
    rows = [*result.lost, *result.gained]
    hidden = len(rows) - _FUSIONS
    note = f"{hidden} more kinds are in the JSON and the page." if hidden > 0 else None
    return rows[:_FUSIONS], note


def gate_notes(result: CompareResult) -> list[tuple[str, bool]]:
    """For the top of the page: each gate and each lost fusion, and whether it is bad news."""
    notes = [(gate_line(gate), gate.status != "pass") for gate in result.gates]
    for first, *rest in map(fusion_lines, result.lost[:_FUSIONS]):
        notes.append((f"{first}. {' '.join(rest)}", True))
    return notes


def failure_text(result: CompareResult) -> str:
    """The message of a failed assertion."""
    lines = [gate_line(gate) for gate in result.gates if gate.status == "fail"]
    lines += [line for row in result.lost[:_FUSIONS] for line in fusion_lines(row)]
    return "\n".join(map(printable, lines))
