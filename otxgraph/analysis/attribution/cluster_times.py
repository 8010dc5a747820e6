"""The time of each cluster of the baseline, and of whatever its nodes became."""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace

from otxgraph.analysis.attribution.costs import NodeTimes
from otxgraph.analysis.attribution.device import device_use, shared_total
from otxgraph.analysis.attribution.gains import Gain, combined
from otxgraph.analysis.attribution.rows import ClusterRow, TimesRow
from otxgraph.analysis.clusters import Cluster, find_clusters
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.lives import Life
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.rows import UNMEASURED, EstimateRow, figures
from otxgraph.model import ops
from otxgraph.model.graph import Graph


def cluster_rows(
    history: History, times: Mapping[str, NodeTimes], sites: Mapping[int, Gain[Rewrite]]
) -> tuple[list[ClusterRow], EstimateRow | None]:
    """Follow each cluster through the rewrites. Also returns the gain that lies in no cluster.

    Args:
        times: By measured level. Empty where nodes could not be timed one by one.
        sites: The gain of each rewrite, by its ``id``.
    """
    graphs = history.graphs
    first, last = next(iter(graphs)), [*graphs][-1]
    clusters = find_clusters(graphs[first])
    rows = [_untimed_row(cluster, graphs[first]) for cluster in clusters]
    if not times:
        return rows, None

    before, after = times[first], times[last]
    members, rewritten = _follow(history, clusters, times)
    outside = dict.fromkeys(sites, 1.0)
    for i, own in enumerate(members):
        for rewrite, share in rewritten[i].items():
            outside[rewrite] = max(outside[rewrite] - share, 0.0)
        gain = combined([sites[rewrite] for rewrite in rewritten[i]], list(rewritten[i].values()))
        old, new = _at_level(own, first, graphs[first]), _at_level(own, last, graphs[last])
        costs_us = shared_total(before.costs, old), shared_total(after.costs, new)
        uses = *device_use(before, before.costs, old), *device_use(after, after.costs, new)
        timed = TimesRow(*figures(gain.estimate), *costs_us, *uses)
        left = {n: share for n, share in new.items() if graphs[last].nodes[n].op in ops.ELEMENTWISE}
        rows[i] = replace(rows[i], **asdict(timed), unfused_us=shared_total(after.costs, left))
    order = sorted((-row.unfused_us, i) for i, row in enumerate(rows) if row.unfused_us)
    for rank, (_, i) in enumerate(order, 1):
        rows[i] = replace(rows[i], unfused_rank=rank)
    rest = combined(list(sites.values()), list(outside.values()))
    return rows, EstimateRow(*figures(rest.estimate))


def _untimed_row(of: Cluster, graph: Graph) -> ClusterRow:
    scope, size = graph.by_name[of.anchor].scope, of.elementwise
    return ClusterRow(
        *UNMEASURED, anchor=of.anchor, op=of.op, scope=scope, nodes=of.nodes, elementwise=size
    )


def _follow(
    history: History, clusters: Sequence[Cluster], times: Mapping[str, NodeTimes]
) -> tuple[list[dict[Life, float]], list[dict[int, float]]]:
    """Each cluster's share of each node of any level, and of each rewrite by its ``id``.

    A node fused from several clusters is shared among them as their old nodes' times were.
    """
    lives = history.lives
    owners = {
        lives.at[history.levels[0].name, name]: {i: 1.0}
        for i, c in enumerate(clusters)
        for name in c.nodes
    }
    mean_us = {level: each.costs.mean(axis=0).tolist() for level, each in times.items()}
    rewritten: list[dict[int, float]] = [{} for _ in clusters]
    for step, rewrite, before, after in lives.transitions:
        position = step.matching.before.position
        weights = [mean_us[step.source][position[node.name]] + 1e-9 for node in rewrite.before]
        total = sum(weights)
        mixed: dict[int, float] = {}
        for life, weight in zip(before, weights, strict=True):
            for i, share in owners.get(life, {}).items():
                rewritten[i][id(rewrite)] = mixed[i] = mixed.get(i, 0.0) + share * weight / total
        owners |= dict.fromkeys(after, mixed)
    members: list[dict[Life, float]] = [{} for _ in clusters]
    for life, shares in owners.items():
        for i, share in shares.items():
            members[i][life] = share
    return members, rewritten


def _at_level(shares: Mapping[Life, float], level: str, graph: Graph) -> dict[int, float]:
    """The shares of those nodes that a level has, by their positions in its graph."""
    return {graph.position[n.names[level]]: s for n, s in shares.items() if level in n.names}
