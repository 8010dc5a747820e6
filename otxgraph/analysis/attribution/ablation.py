"""Gains from end-to-end timing alone: each ablation step against the one before."""

from itertools import pairwise

import numpy as np
from networkx.utils import UnionFind

from otxgraph.analysis.attribution.gains import Gain, Site
from otxgraph.analysis.attribution.sampling import Sampling
from otxgraph.analysis.attribution.uncertainty import Source, Uncertainty
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import Capture, ablation_key


def ablation_gains(capture: Capture, step: Step, latencies: Latencies) -> list[Gain[Rewrite]]:
    """One gain per group of rewrites that the ablation can tell apart. Their sites have no nodes.

    Kinds of rewrite that share an optimizer are switched on together, so they share a row.
    So does a whole level whose ablation steps were not timed.
    """
    level = next(level for level in capture.levels if level.name == step.target)
    keys = [ablation_key(level, index) for index in range(len(level.rungs))]
    separable = level.verified and all(rewrite.optimizers for rewrite in step.rewrites)
    separable &= capture.replicates[0].latency_us.keys() >= set(keys)
    chain = [step.source, *(keys if separable and keys else [step.target])]
    savings = [latencies.latencies(a) - latencies.latencies(b) for a, b in pairwise(chain)]

    def steps_of(rewrite: Rewrite) -> list[int]:
        acted = set(rewrite.optimizers)
        found = [i for i, each in enumerate(level.rungs) if acted.intersection(each.optimizers)]
        return found if found and len(savings) > 1 else list(range(len(savings)))

    together: UnionFind[int] = UnionFind()
    for rewrite in step.rewrites:
        together.union(*steps_of(rewrite))
    groups: dict[int, list[Site[Rewrite]]] = {}
    for rewrite in step.rewrites:
        groups.setdefault(together[steps_of(rewrite)[0]], []).append(Site(rewrite))

    gains = []
    for root, sites in groups.items():
        own = [i for i in range(len(savings)) if together[i] == root]
        saved = np.sum([savings[i] for i in own], axis=0)
        starts, ends = {chain[i] for i in own}, {chain[i + 1] for i in own}
        waits = (sum(map(latencies.inflation_us, each)) for each in (starts - ends, ends - starts))
        uncertainty = Uncertainty.of(Source.CORE_WAITS, *waits)
        gains.append(Gain(Sampling.PAIRED, (saved,), uncertainty, sites))
    return gains


def rows_of(ablation: Gain[Rewrite], attributed: list[Gain[Rewrite]]) -> list[Gain[Rewrite]]:
    """The rows from profiles that one row from ablation covers."""
    covered = set(map(id, ablation.changes))
    return [gain for gain in attributed if id(gain.sites[0].change) in covered]
