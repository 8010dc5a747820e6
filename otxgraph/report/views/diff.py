"""``diff`` in the terminal."""

from collections import Counter
from typing import get_args

from rich.console import Console

from otxgraph.analysis.diff.dropped import FateKind
from otxgraph.analysis.diff.rows import (
    ChangeRow,
    DiffResult,
    FateRow,
    NodeLineageRow,
    ScopedNodeRow,
)
from otxgraph.common.groups import grouped
from otxgraph.common.units import count
from otxgraph.report.screen import say, table
from otxgraph.report.text import tally, times
from otxgraph.report.words import run as words
from otxgraph.report.words.terms import explained

_LISTED = 30


def show_diff(console: Console, result: DiffResult) -> None:
    if result.other:
        before, after = (level.nodes for level in result.levels)
        say(console, f"{result.model} ({count(before, 'node')})", "bold")
        say(console, f"against {result.other} ({count(after, 'node')})", "bold")
    else:
        say(console, result.model, "bold")
        say(console, words.setting(result.environment))
        nodes = words.node_counts({row.level: row.nodes for row in result.levels})
        say(console, f"{nodes} ({result.file_nodes:,} in the file)")
    console.print()
    if result.node:
        _show_node(console, result, result.node)
    else:
        _show_rewrites(console, result)
        _show_fates(console, result)
    say(console, words.failure(result.failure), "bold red")


def _show_rewrites(console: Console, result: DiffResult) -> None:
    kinds = grouped(result.rewrites, lambda r: (r.level, r.kind, tuple(r.optimizers), r.certain))
    rows = []
    for (level, kind, optimizers, certain), sites in kinds.items():
        before, after = sum(len(r.before) for r in sites), sum(len(r.after) for r in sites)
        label = times(kind, len(sites)) + ("" if certain else " (uncertain)")
        cells = [label] if result.other else [level, label, ", ".join(optimizers) or "unknown"]
        rows.append(([*cells, f"{before} to {after}"], ""))
    if rows:
        headers = ["Rewrite"] if result.other else ["Level", "Rewrite", "Optimizers"]
        console.print(table([*headers, ">Nodes"], rows))
        say(console, explained(result.rewrites), "dim")
    elif result.other:
        say(console, "The two graphs do the same work with the same weights.")
    elif not result.failure:
        say(console, "Optimization changes nothing.")


def _show_fates(console: Console, result: DiffResult) -> None:
    lineage = result.lineage
    fates = Counter(node.fate for node in lineage.nodes)
    inserted = [node.op for node in lineage.executed if node.inserted]
    if not inserted and fates.keys() <= {"kept"}:
        return
    console.print()
    loading = [rewrite.kind for rewrite in lineage.loading]
    if loading:
        kinds = ["float32 ops" if kind.startswith("float32 ") else kind for kind in loading]
        say(console, f"On loading: {tally(kinds, 6)}")
    counts = (f"{fates[fate]:,} {fate}" for fate in get_args(FateKind) if fates[fate])
    say(console, f"The file's nodes: {', '.join(counts)}")
    if inserted:
        say(console, f"Inserted: {tally(inserted)}")
    say(console, "Follow one with --node NAME.", "dim")


def _show_node(console: Console, result: DiffResult, found: NodeLineageRow) -> None:
    lineage, level = result.lineage, result.lineage.level
    ends = "in the second file" if result.other else f"at {level}"
    starts = "in the first file" if result.other else "in the file"
    named = {match.name for match in found.matches if match.level == lineage.start}
    records = {node.name: node for node in lineage.nodes}
    for match in found.matches:
        if match.name != found.query:
            say(console, f"{found.query} stands for {match.name}.")
        elif match.level not in (lineage.start, level) and not found.executed:
            say(console, f"{_heading(match)} is last seen at {match.level}.")
    for first in (records[name] for name in sorted(named)):
        say(console, f"{_heading(first)}, {starts}", "bold")
        for step in first.steps:
            say(console, f"  {_told(step, result.other is not None)}")
        if not first.steps:
            say(console, "  kept as it is")
        if not first.into:
            say(console, f"  Nothing does its work {ends}.")
    for node in found.executed[:_LISTED]:
        if named:
            console.print()
        say(console, f"{_heading(node)}, {ends}", "bold")
        if why := node.inserted:
            by = f" by {', '.join(why.optimizers)}" if why.optimizers else ""
            say(console, f"  inserted at {why.level}{by}: {why.reason}")
        elif not node.origins:
            say(console, "  Its origins could not be established.")
        else:
            say(console, f"Does the work of {count(len(node.origins), 'node')} {starts}:")
            _show_origins(console, [records[name] for name in node.origins])
    if len(found.executed) > _LISTED:
        say(console, f"And {len(found.executed) - _LISTED:,} more: see --json.")
    if not named and not found.executed:
        _show_origins(console, found.nodes)


def _show_origins(console: Console, nodes: list[FateRow]) -> None:
    rows = []
    for node in nodes[:_LISTED]:
        steps = [step for step in node.steps if step.fate != "kept"] or node.steps
        fate = node.fate + (", and shared" if node.fate == "kept" and steps else "")
        levels = ", ".join(dict.fromkeys(step.level for step in steps))
        optimizers = ", ".join(dict.fromkeys(name for step in steps for name in step.optimizers))
        rows.append(([node.name, node.op, fate, levels, optimizers], ""))
    if rows:
        console.print(table(["Node", "Op", "Fate", "Level", "Optimizers"], rows))
    if len(nodes) > _LISTED:
        say(console, f"And {len(nodes) - _LISTED:,} more: see --json.")


def _heading(node: ScopedNodeRow) -> str:
    return f"{node.name} ({node.op}" + (f" in {node.scope})" if node.scope else ")")


def _told(step: ChangeRow, two_files: bool) -> str:
    """``extended: fused into BiasGelu_token_7, by GeluFusionL2, BiasGeluFusion``."""
    fate, detail = step.fate, step.detail
    if fate == "fused":
        detail = f"into {tally(step.into, 4)}"
    joined = fate in ("fused", "folded", "merged", "moved", "converted")
    phrase = f"{fate} {detail}" if joined else f"{fate} ({detail})"
    phrase += f", by {', '.join(step.optimizers)}" if step.optimizers else ""
    phrase += "" if step.certain else f" (uncertain: matched by {step.evidence})"
    return phrase if two_files else f"{step.level}: {phrase}"
