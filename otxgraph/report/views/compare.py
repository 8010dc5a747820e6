"""``compare`` in the terminal, as Markdown and as a page."""

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.report import sentences
from otxgraph.report.exports.markdown import _table, _text
from otxgraph.report.page.charts import Axis
from otxgraph.report.screen import VERDICT_STYLES, say, table
from otxgraph.report.templating import asset, templates
from otxgraph.report.text import count, duration, interval, printable, shape, tally, times

_CAUSES = {
    "lost": "Lost fusions",
    "gained": "Gained fusions",
    "kernel": "Same nodes, other speed",
    "graph": "Other nodes",
}
_STATUS = {"pass": "passed", "fail": "FAILED", "unknown": "not judged"}
_STATUS_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}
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


def time_rows(result: Record, limit: int | None = None) -> list[Record]:
    """Each cause and its largest rows, then the remainder and the total."""
    rows = []
    for cause in result["by_cause"]:
        own = [row for row in result["gains"] if row["cause"] == cause["cause"]]
        sums = {k: sum(r[k] for r in own) for k in ("nodes_a", "nodes_b", "before_us", "after_us")}
        rows.append(cause | sums | {"label": _CAUSES[cause["cause"]], "sum": True})
        own.sort(key=lambda row: row["verdict"] == "within_noise")
        rows += [row | {"label": row["kind"], "sum": False} for row in own[:limit]]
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


def _fusions(result: Record) -> tuple[list[Record], str | None]:
    rows = [*result["lost"], *result["gained"]]
    hidden = len(rows) - _FUSIONS
    return rows[
        :_FUSIONS
    ], f"{hidden} more kinds are in the JSON and the page." if hidden > 0 else None


def show_comparison(console: Console, result: Record) -> None:
    say(console, headline(result), "bold")
    say(console, f"A: {describe(result['a'])}")
    say(console, f"B: {describe(result['b'])}")
    fusions, hidden = _fusions(result)
    for row in fusions:
        first, *rest = fusion_lines(row)
        console.print()
        say(console, first, "bold red" if row["cause"] == "lost" else "green")
        for line in rest:
            say(console, f"  {line}")
    say(console, hidden, "dim")
    console.print()
    if rows := time_rows(result, _ROWS):
        body = [
            (["  " * (not row["sum"]) + row["label"], *cells(row)], VERDICT_STYLES[row["verdict"]])
            for row in rows
        ]
        console.print(table(["", ">Nodes", ">A", ">B", ">B's gain", ">95% interval"], body))
        say(console, "~ within noise. Only the largest rows of each cause are shown.", "dim")
    say(console, method(result), "" if result["comparable"] else "yellow")
    if all(gate["gate"] != "outputs" for gate in result["gates"]):
        wrong = result["outputs"]["verdict"] == "differs"
        say(console, result["outputs"]["message"], "bold red" if wrong else "")
    for gate in result["gates"]:
        say(console, gate_line(gate), _STATUS_STYLES[gate["status"]])


def failure_text(result: Record) -> str:
    """For an assertion."""
    lines = [gate_line(gate) for gate in result["gates"] if gate["status"] == "fail"]
    lines += [line for row in result["lost"][:_FUSIONS] for line in fusion_lines(row)]
    return "\n".join(map(printable, lines))


def markdown(result: Record) -> str:
    fusions, hidden = _fusions(result)
    notes = [f"A: {describe(result['a'])}", f"B: {describe(result['b'])}", method(result)]
    notes += [result["outputs"]["message"], *(f"Warning: {w}" for w in result["warnings"])]
    rows = [
        [row["label"] if row["sum"] else "", "" if row["sum"] else row["label"], *cells(row)]
        for row in time_rows(result, _ROWS)
    ]
    heading = "Cause | Kind | Nodes | A | B | B's gain | 95% interval"
    blocks = [
        f"### {_text(headline(result))}",
        "\n".join(f"- **{_text(gate_line(gate))}**" for gate in result["gates"]),
        *("\n- ".join(map(_text, fusion_lines(row))) for row in fusions),
        hidden,
        _table(heading, "-|-|-:|-:|-:|-:|-:", rows) if rows else "",
        "\n".join(f"- {_text(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def page(result: Record) -> str:
    rows = time_rows(result)
    reach = 1.1 * max((abs(row["gain_us"]) for row in rows), default=0)
    widest = max((max(-row["low_us"], row["high_us"]) for row in rows), default=0)
    reach = max(reach, min(widest, 2 * reach)) or 1.0
    return (
        templates()
        .get_template("compare.html.j2")
        .render(
            result=result,
            title=headline(result),
            describe=describe,
            method=method(result),
            fusion_lines=fusion_lines,
            gate_line=gate_line,
            cells=cells,
            rows=rows,
            axis=Axis(-reach, reach),
            style="\n".join(map(asset, ("report.css", "charts.css", "compare.css"))),
        )
    )
