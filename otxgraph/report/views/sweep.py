"""``sweep`` in the terminal, as a page and as CSV."""

import csv
import io
from pathlib import PurePath

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.analysis.results.sweep import Sweep
from otxgraph.report.screen import VERDICT_STYLES, say, table
from otxgraph.report.templating import asset, templates
from otxgraph.report.text import count, duration, interval, printable, shorten

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 292, 10, 128
_CELLS, _CHANGES, _LABELS = 30, 10, 7


def words(setting: Record) -> str:
    """``example:encoder, sequence=8, threads=1, cpu``."""
    parts = []
    for name, value in setting.items():
        if name.startswith("dim_") or name == "threads":
            parts += [] if value is None else [f"{name.removeprefix('dim_')}={value}"]
        elif name in ("model", "provider", "hardware"):
            parts.append(value)
    return ", ".join(parts)


def headline(result: Record) -> str:
    cells, changes = result["cells"], len(result["sign_changes"])
    failed = sum(cell["error"] is not None for cell in cells)
    notes = [f"{failed} failed"] * bool(failed)
    notes += [f"{result['resumed']} from an earlier run"] * bool(result["resumed"])
    turns = (
        count(changes, "change") + " of sign" if changes else "no gain changes sign beyond noise"
    )
    return f"{count(len(cells), 'cell')}{''.join(f', {note}' for note in notes)}; {turns}"


def change_line(change: Record) -> str:
    axis = change["axis"].removeprefix("dim_")
    fixed = {name: value for name, value in change["fixed"].items() if name != "hardware"}
    return (
        f"{change['kind']} turns {change['becomes']} between {axis} {change['start']} and "
        f"{change['end']} ({words(fixed)})"
    )


def cell_rows(result: Record) -> list[tuple[Record, Record]]:
    """Each cell that was measured, with its total."""
    totals = {row["cell"]: row for row in result["rows"] if row["kind"] == "total"}
    return [(cell, totals[cell["cell"]]) for cell in result["cells"] if cell["cell"] in totals]


def failures(result: Record) -> list[str]:
    """One line for each error, however many cells had it."""
    errors: dict[str, list[Record]] = {}
    for cell in result["cells"]:
        if cell["error"] is not None:
            errors.setdefault(" ".join(cell["error"].split()), []).append(cell)
    return [
        f"Failed: {words(first)}"
        + (f" on {first['host']}" if first["host"] else "")
        + (f", and {count(len(rest), 'more cell')}" if rest else "")
        + f". {error}"
        for error, (first, *rest) in errors.items()
    ]


def show_sweep(console: Console, result: Record) -> None:
    say(console, headline(result), "bold")
    measured = cell_rows(result)
    rows = [
        (
            [
                words(cell),
                cell["host"],
                duration(cell["baseline_us"]),
                duration(cell["latency_us"]),
                "~ " * (total["verdict"] == "within_noise") + duration(total["gain_us"], "+"),
                interval(total["low_us"], total["high_us"]),
            ],
            VERDICT_STYLES[total["verdict"]],
        )
        for cell, total in measured[:_CELLS]
    ]
    if rows:
        headers = ["Cell", "Host", ">Unoptimized", ">Optimized", ">Gain", ">95% interval"]
        console.print(table(headers, rows))
    errors = failures(result)
    for change in result["sign_changes"][:_CHANGES]:
        say(console, change_line(change))
    for line in errors[:_CHANGES]:
        say(console, line, "red")
    if len(measured) > _CELLS or max(len(errors), len(result["sign_changes"])) > _CHANGES:
        say(console, "The page has the rest.", "dim")


def csv_text(sweep: Sweep) -> str:
    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    rows, out = sweep.rows(), io.StringIO()
    csv.writer(out).writerows(map(cell, row) for row in [rows[0], *(r.values() for r in rows)])
    return out.getvalue()


def _panel(chart: Record, curve: Record) -> Record:
    """Gains as shares of their cell's latency, or small sizes would vanish beside large ones."""
    values = chart["values"]
    step = (_RIGHT - _LEFT) / len(values)
    xs = {value: round(_LEFT + step * (index + 0.5), 1) for index, value in enumerate(values)}
    shares = [
        [100 * point[key] / point["baseline_us"] for key in ("gain_us", "low_us", "high_us")]
        for point in curve["points"]
    ]
    # One very wide interval runs off the panel rather than flatten it.
    reach = 2.5 * max(abs(gain) for gain, _, _ in shares)
    low = max(min(0, *(share[1] for share in shares)), -reach)
    high = min(max(0, *(share[2] for share in shares)), reach)

    def y(share: float) -> float:
        return round(
            _BOTTOM - (min(max(share, low), high) - low) / (high - low or 1) * (_BOTTOM - _TOP), 1
        )

    def label(value: object) -> str:
        text = PurePath(str(value)).stem if chart["axis"] == "model" else str(value)
        return shorten(text, max(int(step * stride / 6), 5))

    stride = -(-len(values) // _LABELS)
    ends = [(y(end), f"{end:+.{2 if abs(end) < 99 else 4}g}%") for end in (low, high)]
    return curve | {
        "points": [
            point | {"x": xs[point["value"]], "ys": [y(share) for share in own]}
            for point, own in zip(curve["points"], shares, strict=True)
        ],
        "zero": y(0),
        "y_ticks": [(y(0), "0"), *(end for end in ends if abs(end[0] - y(0)) > 11)],
        "x_ticks": [(xs[value], label(value)) for value in values[::stride]],
        "bands": [(xs[c["start"]], xs[c["end"]] - xs[c["start"]]) for c in curve["changes"]],
        "weight": max(abs(gain) for gain, _, _ in shares),
    }


def page(sweep: Sweep) -> str:
    result, charts = sweep.to_dict(), sweep.charts()
    for chart in charts:
        chart["panels"] = sorted(
            (_panel(chart, curve) for curve in chart["curves"]),
            key=lambda panel: (panel["kind"] != "total", not panel["changes"], -panel["weight"]),
        )
    return (
        templates()
        .get_template("sweep.html.j2")
        .render(
            result=result,
            title=headline(result),
            charts=charts,
            measured=cell_rows(result),
            failures=failures(result),
            words=words,
            change_line=change_line,
            box={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
            style="\n".join(map(asset, ("report.css", "charts.css", "compare.css"))),
        )
    )
