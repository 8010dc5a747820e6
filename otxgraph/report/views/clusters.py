"""``clusters`` in the terminal."""

from collections import Counter

from rich.console import Console

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import count
from otxgraph.report.screen import say, table
from otxgraph.report.text import tally, times

_ROWS = 15


def show_clusters(console: Console, result: Record, ops: dict[str, str]) -> None:
    """``ops`` gives each node's op type."""
    clusters = result["clusters"]
    say(console, result["model"], "bold")
    inside = sum(len(cluster["nodes"]) for cluster in clusters)
    where = f"at level {result['level']}" if result["level"] else "in the file"
    say(
        console,
        f"{count(len(clusters), 'cluster')} {where}, with {inside:,} of {count(len(ops), 'node')}",
    )
    if not clusters:
        say(console, "No node is an anchor. Add --conv, or name op types with --anchors.")
        return
    examples: dict[tuple[object, ...], str] = {}
    patterns: Counter[tuple[object, ...]] = Counter()
    for cluster in clusters:
        members = tuple(sorted(ops[name] for name in cluster["nodes"]))
        epilogue = tally(ops[name] for name in cluster["epilogue"]) if cluster["epilogue"] else "-"
        key = cluster["op"], epilogue, len(members), cluster["elementwise"], members
        examples.setdefault(key, cluster["anchor"])
        patterns[key] += 1
    rows = [
        ([times(str(key[0]), repeats), *key[1:4], examples[key]], "")
        for key, repeats in patterns.most_common(_ROWS)
    ]
    console.print()
    console.print(table(["Anchor", "Epilogue", ">Nodes", ">Elementwise", "First anchor"], rows))
    if len(patterns) > len(rows):
        say(console, f"{len(patterns) - len(rows)} rarer patterns are in --json and -o DIR.", "dim")
