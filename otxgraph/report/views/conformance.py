"""``conformance`` in the terminal."""

import re
from collections import Counter

from rich.console import Console

from otxgraph.analysis.conformance import ConformanceResult
from otxgraph.common.units import count
from otxgraph.report.screen import say, table
from otxgraph.report.words.run import setting

_TITLES = {
    "passes": "Passes at every level",
    "unsupported": "Unsupported",
    "random": "Random",
    "wrong": "Wrong without optimization too",
    "broken": "Broken only by optimization",
    "excluded": "Excluded",
}
_SHOWN, _REASONS, _WIDTH = 25, 6, 110


def show_conformance(console: Console, result: ConformanceResult) -> None:
    cases = result.cases
    say(console, f"{count(len(cases), 'case')} of onnx {result.onnx_version}", "bold")
    say(console, f"{setting(result.environment)}, at {', '.join(result.levels)}")
    console.print()
    rows = [([_TITLES[name], f"{n:,}"], "") for name, n in result.counts.items()]
    console.print(table(["Outcome", ">Cases"], rows))
    by_outcome = {name: [case for case in cases if case.outcome == name] for name in _TITLES}
    # Kernels that are missing are too many to list one by one.
    reasons = Counter(
        re.sub(r"(no kernel) for .*", r"\1 for the operator with these types", case.reason)
        for case in by_outcome["unsupported"]
    )
    lines = [[_clip(reason), f"{n:,}"] for reason, n in reasons.most_common()]
    _section(console, [_TITLES["unsupported"], ">Cases"], lines, _REASONS, "reason")
    lines = [[case.name, _clip(case.reason)] for case in by_outcome["wrong"]]
    _section(console, [_TITLES["wrong"], "How"], lines, _SHOWN, "case")
    lines = [
        [case.name, case.first_level or "", ", ".join(case.culprits), _clip(case.reason)]
        for case in by_outcome["broken"]
    ]
    _section(console, [_TITLES["broken"], "From", "Culprits", "How"], lines, _SHOWN, "case")


def _clip(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH // 3]}…{text[-2 * _WIDTH // 3 :]}"


def _section(
    console: Console, headers: list[str], rows: list[list[str]], limit: int, noun: str
) -> None:
    if rows:
        console.print()
        console.print(table(headers, ((row, "") for row in rows[:limit])))
    if len(rows) > limit:
        say(console, f"{count(len(rows) - limit, f'more {noun}')} in --json.")
