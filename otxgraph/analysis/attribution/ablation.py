"""Gains from end-to-end timing alone: each ablation step against the one before."""

from itertools import pairwise

import numpy as np

from otxgraph.analysis.attribution.gains import Gain, Site
from otxgraph.analysis.attribution.sampling import Sampling
from otxgraph.analysis.attribution.uncertainty import Source, Uncertainty
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import Capture, ablation_key
from otxgraph.common.groups import connected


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

    made_in = [steps_of(rewrite) for rewrite in step.rewrites]
    gains = []
    for own in connected(dict.fromkeys(i for steps in made_in for i in steps), made_in):
        sites = [Site(r) for r, at in zip(step.rewrites, made_in, strict=True) if at[0] in own]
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
