"""``doctor`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.doctor import DoctorResult
from otxgraph.report.screen import table


def show_doctor(console: Console, result: DoctorResult) -> None:
    styles = {"ok": "", "absent": "dim", "problem": "bold red"}
    rows = [([c.name, c.status, c.detail], styles[c.status]) for c in result.checks]
    console.print(table(["Check", "Status", "Detail"], rows))
