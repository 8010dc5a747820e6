"""The rewrites from one graph to another, however many levels lie between."""

from collections.abc import Sequence
from dataclasses import dataclass

from otxgraph.analysis.diff.disjoint_sets import Groups
from otxgraph.analysis.diff.rewrites import Rewrite, find_steps
from otxgraph.capture.records import Level, distinct
from otxgraph.model.graph import Node


@dataclass(frozen=True)
class Span:
    """``kept`` gives the name in the first graph of each unchanged node of the last."""

    rewrites: list[Rewrite]
    kept: dict[str, str]


def find_span(levels: Sequence[Level]) -> Span:
    """Join rewrites that feed each other, since the graphs between them were not timed."""
    graphs = [graph for _, graph in distinct(list(levels))]
    steps = find_steps(list(levels))
    sets: Groups[tuple[int, str]] = Groups()
    found: list[tuple[tuple[int, str], Rewrite]] = []
    for index, step in enumerate(steps):
        for new, old in step.matching.kept.items():
            sets.join((index, old), (index + 1, new))
        for rewrite in step.rewrites:
            members = [(index, node.name) for node in rewrite.before]
            members += [(index + 1, node.name) for node in rewrite.after]
            for member in members[1:]:
                sets.join(members[0], member)
            found.append((members[0], rewrite))
    chains: dict[tuple[int, str], list[Rewrite]] = {}
    for member, rewrite in found:
        chains.setdefault(sets.root(member), []).append(rewrite)

    sides: list[dict[tuple[int, str], list[Node]]] = []
    for index in (0, len(steps)):
        sides.append({})
        for node in graphs[index].nodes:
            sides[-1].setdefault(sets.root((index, node.name)), []).append(node)
    rewrites = [
        Rewrite(
            level=chain[-1].level,
            kind=chain[-1].kind,
            optimizers=tuple(dict.fromkeys(name for link in chain for name in link.optimizers)),
            before=tuple(sides[0].get(key, ())),
            after=tuple(sides[1].get(key, ())),
            certain=all(link.certain for link in chain),
        )
        for key, chain in chains.items()
        if key in sides[0] or key in sides[1]
    ]
    kept = {
        new[0].name: sides[0][key][0].name for key, new in sides[1].items() if key not in chains
    }
    return Span(rewrites, kept)
