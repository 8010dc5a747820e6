"""The same gains, summed by optimizer, by level and by cluster."""

from collections.abc import Sequence

from otxgraph.analysis.attribution.cluster_times import ClusterTime
from otxgraph.analysis.attribution.gains import Gain, combined
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.records import Record
from otxgraph.analysis.statistics import Estimate


def by_optimizer(gains: Sequence[Gain]) -> list[Record]:
    """Optimizers that made a rewrite together share its row: neither gains it alone."""
    groups: dict[frozenset[str], list[Gain]] = {}
    for gain in gains:
        groups.setdefault(frozenset(gain.optimizers), []).append(gain)
    records = [{"optimizers": list(rows[0].optimizers)} | _summed(rows) for rows in groups.values()]
    return sorted(records, key=lambda row: -abs(row["gain_us"]))


def by_level(gains: Sequence[Gain], steps: Sequence[Step], race: Latencies) -> list[Record]:
    """Each level's rewrites, beside what that level gains end to end on the one before."""
    return [
        {"level": step.target}
        | _summed([gain for gain in gains if gain.level == step.target])
        | {"end_to_end": race.gain(step.source, step.target).to_dict()}
        for step in steps
    ]


def by_cluster(
    gains: Sequence[Gain], clusters: Sequence[ClusterTime]
) -> tuple[list[Estimate], Estimate]:
    """Each cluster's share of the sites' gains, and the share that lies in no cluster."""
    sites = {id(site.rewrites[0]): site for gain in gains for site in gain.sites}
    outside = dict.fromkeys(sites, 1.0)
    for cluster in clusters:
        for rewrite, share in cluster.shares.items():
            outside[rewrite] -= share
    found = [
        combined([sites[rewrite] for rewrite in shares], list(shares.values()))
        for shares in (*(cluster.shares for cluster in clusters), outside)
    ]
    return found[:-1], found[-1]


def _summed(rows: Sequence[Gain]) -> Record:
    record: Record = {"sites": sum(len(row.rewrites) for row in rows)}
    return record | combined(rows).to_dict()
