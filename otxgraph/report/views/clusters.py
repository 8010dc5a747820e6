"""``clusters`` in the terminal."""

from rich.console import Console

from otxgraph.analysis.clusters import Cluster, ClustersResult
from otxgraph.common.units import count
from otxgraph.model.graph import Graph
from otxgraph.report.screen import say, table
from otxgraph.report.text import tally, times

_ROWS = 15


def show_clusters(console: Console, result: ClustersResult, graph: Graph) -> None:
    say(console, result.model, "bold")
    inside = sum(len(cluster.nodes) for cluster in result.clusters)
    where = f"at level {result.level}" if result.level else "in the file"
    found, nodes = count(len(result.clusters), "cluster"), count(len(graph.nodes), "node")
    say(console, f"{found} {where}, with {inside:,} of {nodes}")
    if not result.clusters:
        say(console, "No node is an anchor. Add --conv, or name op types with --anchors.")
        return
    patterns: dict[tuple[str, str, tuple[str, ...]], list[Cluster]] = {}
    for cluster in result.clusters:
        members = tuple(sorted(graph.by_name[name].op for name in cluster.nodes))
        epilogue = tally(graph.by_name[n].op for n in cluster.epilogue) if cluster.epilogue else "-"
        patterns.setdefault((cluster.op, epilogue, members), []).append(cluster)
    commonest = sorted(patterns.items(), key=lambda pattern: -len(pattern[1]))[:_ROWS]
    rows = [
        ([times(op, len(alike)), epilogue, len(members), alike[0].elementwise, alike[0].anchor], "")
        for (op, epilogue, members), alike in commonest
    ]
    console.print()
    console.print(table(["Anchor", "Epilogue", ">Nodes", ">Elementwise", "First anchor"], rows))
    if len(patterns) > len(rows):
        say(console, f"{len(patterns) - len(rows)} rarer patterns are in --json and -o DIR.", "dim")
