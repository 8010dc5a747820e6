"""``sweep`` in words."""

from collections import Counter
from collections.abc import Sequence

from otxgraph.analysis.sweep import Setting, SignChange, SweepResult, hardware, setting_of
from otxgraph.capture.sweep import CellGain, Outcome
from otxgraph.common.groups import grouped
from otxgraph.common.units import count


def setting_name(setting: Setting) -> str:
    """``example:encoder, sequence=8, threads=1, cpu``."""
    return ", ".join(
        f"{name.removeprefix('dim_')}={value}" if isinstance(value, int) else value
        for name, value in setting.items()
        if value is not None
    )


def cell_name(cell: Outcome) -> str:
    return setting_name(setting_of(cell))


def headline(result: SweepResult) -> str:
    parts, changes = [count(len(result.cells), "cell")], len(result.sign_changes)
    if failed := len(result.cells) - len(result.measured):
        parts.append(f"{failed} failed")
    if result.resumed:
        parts.append(f"{result.resumed} from an earlier run")
    if changes:
        return f"{', '.join(parts)}; {count(changes, 'change')} of sign"
    return f"{', '.join(parts)}; no gain changes sign beyond noise"


def change_line(change: SignChange) -> str:
    fixed = {name: value for name, value in change.fixed.items() if name != "hardware"}
    return (
        f"{change.kind} turns {change.becomes} between {change.axis.removeprefix('dim_')} "
        f"{change.start} and {change.end} ({setting_name(fixed)})"
    )


def totals(result: SweepResult) -> list[tuple[Outcome, CellGain]]:
    """Each cell that was measured, with its total."""
    return [(cell, gain) for cell in result.cells for gain in cell.fusions if gain.kind == "total"]


def failures(result: SweepResult) -> list[str]:
    """One line for each error, however many cells had it."""
    failed = [cell for cell in result.cells if cell.error is not None]
    errors = grouped(failed, lambda cell: " ".join(str(cell.error).split()))
    return [
        f"Failed: {cell_name(first)}"
        + (f" on {first.machine.host}" if first.machine else "")
        + (f", and {count(len(rest), 'more cell')}" if rest else "")
        + f". {error}"
        for error, (first, *rest) in errors.items()
    ]


def sweep_warnings(cells: Sequence[Outcome]) -> list[str]:
    counts = Counter(warning for cell in cells for warning in cell.warnings)
    found = [f"In {n} of {len(cells)} cells: {warning}" for warning, n in counts.most_common(3)]
    if len(counts) > len(found):
        found.append(f"The cells have {len(counts) - len(found)} more warnings; see the page.")
    if len({hardware(cell.machine) for cell in cells if cell.machine and cell.error is None}) > 1:
        found.append("Cells ran on different hardware or ORT versions, which share no curve.")
    return found
