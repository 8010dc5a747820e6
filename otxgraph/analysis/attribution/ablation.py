"""Gains from end-to-end timing alone: the ladder's rungs, each against the one before."""

from itertools import pairwise

import numpy as np
from networkx.utils import UnionFind

from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.statistics import estimate
from otxgraph.capture.records import Capture, ablation_key


def ablation_gains(capture: Capture, step: Step, race: Latencies) -> list[Gain]:
    """One gain per group of rewrites that the rungs can tell apart.

    Kinds of rewrite that share an optimizer are switched on together, so they share a row.
    So does a whole level whose rungs were not timed.
    """
    level = next(level for level in capture.levels if level.name == step.target)
    variants = [ablation_key(level, index) for index in range(len(level.rungs))]
    separable = level.verified and all(rewrite.optimizers for rewrite in step.rewrites)
    separable &= race.variants >= set(variants)
    chain = [step.source, *(variants if separable and variants else [step.target])]
    savings = [race.latencies(a) - race.latencies(b) for a, b in pairwise(chain)]

    def rungs_of(rewrite: Rewrite) -> list[int]:
        acted = set(rewrite.optimizers)
        found = [i for i, rung in enumerate(level.rungs) if acted.intersection(rung.optimizers)]
        return found if found and len(savings) > 1 else list(range(len(savings)))

    together: UnionFind[int] = UnionFind()
    for rewrite in step.rewrites:
        together.union(*rungs_of(rewrite))
    groups: dict[int, list[Rewrite]] = {}
    for rewrite in step.rewrites:
        groups.setdefault(together[rungs_of(rewrite)[0]], []).append(rewrite)

    gains = []
    for root, rewrites in groups.items():
        own = [i for i in range(len(savings)) if together[i] == root]
        saved = np.sum([savings[i] for i in own], axis=0)
        starts, ends = {chain[i] for i in own}, {chain[i + 1] for i in own}
        below, above = (
            sum(map(race.inflation_us, keys)) for keys in (starts - ends, ends - starts)
        )
        gains.append(
            Gain(
                level=step.target,
                kind=", ".join(dict.fromkeys(rewrite.kind for rewrite in rewrites)),
                optimizers=tuple(dict.fromkeys(name for r in rewrites for name in r.optimizers)),
                rewrites=tuple(rewrites),
                estimate=estimate(saved).widened(below, above),
                allowance=(below, above),
                per_replicate=saved,
            )
        )
    return gains


def rows_of(ablation: Gain, gains: list[Gain]) -> list[Gain]:
    """The rows from profiles that one row from ablation covers."""
    covered = set(map(id, ablation.rewrites))
    return [gain for gain in gains if id(gain.rewrites[0]) in covered]
