"""The time of each cluster of the baseline, and of whatever its nodes became."""

from dataclasses import dataclass, field

from otxgraph.analysis.attribution.costs import level_costs, node_times
from otxgraph.analysis.attribution.gains import DeviceUse, device_use, shared_total
from otxgraph.analysis.clusters import Cluster, find_clusters
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.records import Capture, distinct
from otxgraph.model import ops

_Shares = dict[int, float]


@dataclass(frozen=True)
class ClusterTime:
    """A cluster at ``disable``, with its time there and at the last level.

    The times are None where nodes could not be timed one by one.

    Attributes:
        unfused_us: The time of its elementwise ops that are still nodes of their own.
        shares: The part of each rewrite, by its ``id``, that lies in this cluster.
    """

    cluster: Cluster
    scope: str
    before_us: float | None = None
    after_us: float | None = None
    device_before: DeviceUse | None = None
    device_after: DeviceUse | None = None
    unfused_us: float | None = None
    shares: dict[int, float] = field(default_factory=dict)


def cluster_times(capture: Capture, steps: list[Step]) -> list[ClusterTime]:
    """Follow each cluster through the rewrites.

    A node fused from several clusters is shared among them as their old nodes' times were.
    """
    levels = distinct(capture.levels)
    first, last = levels[0][1], levels[-1][1]
    clusters = find_clusters(first)
    scopes = [first.by_name[cluster.anchor].scope for cluster in clusters]
    if not capture.executions:
        return [ClusterTime(*pair) for pair in zip(clusters, scopes, strict=True)]

    times = [node_times(capture, level.name, graph) for level, graph in levels]
    costs = [level_costs(level_times) for level_times in times]
    shares = original = {name: {i: 1.0} for i, c in enumerate(clusters) for name in c.nodes}
    rewritten: list[_Shares] = [{} for _ in clusters]
    for step, cost in zip(steps, costs, strict=False):
        shares = _carry(step, shares, cost.mean(axis=0).tolist(), rewritten)

    sides = []
    for graph, owners, index in ((first, original, 0), (last, shares, -1)):
        members: list[_Shares] = [{} for _ in clusters]
        for name, owner in owners.items():
            for cluster, share in owner.items():
                members[cluster][graph.position[name]] = share
        sides.append(
            [
                (shared_total(costs[index], member), device_use(times[index], costs[index], member))
                for member in members
            ]
        )
    unfused = [
        shared_total(
            costs[-1], {i: s for i, s in member.items() if last.nodes[i].op in ops.ELEMENTWISE}
        )
        for member in members
    ]
    return [
        ClusterTime(
            cluster, scopes[i], before[0], after[0], before[1], after[1], unfused[i], rewritten[i]
        )
        for i, (cluster, before, after) in enumerate(zip(clusters, *sides, strict=True))
    ]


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
