"""The time of each cluster of the baseline, and of whatever its nodes became."""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict

from otxgraph.analysis.attribution.costs import NodeTimes, level_costs
from otxgraph.analysis.attribution.device import device_use, shared_total, times_row
from otxgraph.analysis.attribution.gains import Gain, combined
from otxgraph.analysis.attribution.rows import ClusterRow, TimesRow
from otxgraph.analysis.clusters import Cluster, find_clusters
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.rows import UNMEASURED, EstimateRow, figures
from otxgraph.model import ops
from otxgraph.model.graph import Graph

_Shares = dict[int, float]


def cluster_rows(
    history: History, times: Sequence[NodeTimes], sites: Mapping[int, Gain[Rewrite]]
) -> tuple[list[ClusterRow], EstimateRow | None]:
    """Follow each cluster through the rewrites. Also returns the gain that lies in no cluster.

    A node fused from several clusters is shared among them as their old nodes' times were.

    Args:
        times: Of each measured level. Empty where nodes could not be timed one by one.
        sites: The gain of each rewrite, by its ``id``.
    """
    first, last = history.graph("disable"), history.graph(history.levels[-1].name)
    clusters = find_clusters(first)
    if not times:
        return [_row(first, each, TimesRow(*UNMEASURED), None, None) for each in clusters], None

    costs = [level_costs(level_times) for level_times in times]
    shares = original = {name: {i: 1.0} for i, c in enumerate(clusters) for name in c.nodes}
    rewritten: list[_Shares] = [{} for _ in clusters]
    for step, cost in zip(history.steps, costs, strict=False):
        shares = _carry(step, shares, cost.mean(axis=0).tolist(), rewritten)
    old, new = _members(first, original, len(clusters)), _members(last, shares, len(clusters))
    unfused = [
        shared_total(
            costs[-1], {i: s for i, s in own.items() if last.nodes[i].op in ops.ELEMENTWISE}
        )
        for own in new
    ]
    order = sorted((-time_us, i) for i, time_us in enumerate(unfused) if time_us)
    ranks = {i: rank for rank, (_, i) in enumerate(order, 1)}

    rows, outside = [], dict.fromkeys(sites, 1.0)
    for i, cluster in enumerate(clusters):
        for rewrite, share in rewritten[i].items():
            outside[rewrite] = max(outside[rewrite] - share, 0.0)
        gain = combined([sites[rewrite] for rewrite in rewritten[i]], list(rewritten[i].values()))
        before_us, after_us = shared_total(costs[0], old[i]), shared_total(costs[-1], new[i])
        uses = device_use(times[0], costs[0], old[i]), device_use(times[-1], costs[-1], new[i])
        timed = times_row(gain.estimate, before_us, after_us, uses)
        rows.append(_row(first, cluster, timed, unfused[i], ranks.get(i)))
    rest = combined(list(sites.values()), list(outside.values()))
    return rows, EstimateRow(*figures(rest.estimate))


def _row(
    graph: Graph, cluster: Cluster, timed: TimesRow, unfused_us: float | None, rank: int | None
) -> ClusterRow:
    return ClusterRow(
        **asdict(timed),
        anchor=cluster.anchor,
        op=cluster.op,
        scope=graph.by_name[cluster.anchor].scope,
        nodes=list(cluster.nodes),
        elementwise=cluster.elementwise,
        unfused_us=unfused_us,
        unfused_rank=rank,
    )


def _members(graph: Graph, shares: dict[str, _Shares], clusters: int) -> list[_Shares]:
    """Each cluster's share of each node, by the node's position."""
    members: list[_Shares] = [{} for _ in range(clusters)]
    for name, owners in shares.items():
        for cluster, share in owners.items():
            members[cluster][graph.position[name]] = share
    return members


def _carry(
    step: Step, shares: dict[str, _Shares], costs: list[float], rewritten: list[_Shares]
) -> dict[str, _Shares]:
    """Each node's clusters after a step. Notes each rewrite in ``rewritten``, by cluster."""
    carried = {new: shares[old] for new, old in step.matching.kept.items() if old in shares}
    position = step.matching.before.position
    for rewrite in step.rewrites:
        weights = {node.name: costs[position[node.name]] + 1e-9 for node in rewrite.before}
        total = sum(weights.values())
        mixed: _Shares = {}
        for name, weight in weights.items():
            for cluster, share in shares.get(name, {}).items():
                mixed[cluster] = mixed.get(cluster, 0.0) + share * weight / total
        for cluster, share in mixed.items():
            rewritten[cluster][id(rewrite)] = share
        carried.update((node.name, mixed) for node in rewrite.after)
    return carried
