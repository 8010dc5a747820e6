"""``sweep`` in words."""

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import count


def setting_name(setting: Record) -> str:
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
        f"{change['end']} ({setting_name(fixed)})"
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
        f"Failed: {setting_name(first)}"
        + (f" on {first['host']}" if first["host"] else "")
        + (f", and {count(len(rest), 'more cell')}" if rest else "")
        + f". {error}"
        for error, (first, *rest) in errors.items()
    ]
