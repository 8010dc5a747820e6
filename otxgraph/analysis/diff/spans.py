"""The rewrites from one graph to another, however many levels lie between."""

from collections.abc import Sequence
from dataclasses import dataclass

from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.capture.records import Level
from otxgraph.common.groups import connected
from otxgraph.model.graph import Node


@dataclass(frozen=True)
class Span:
    """``kept`` gives the name in the first graph of each unchanged node of the last."""

    rewrites: list[Rewrite]
    kept: dict[str, str]


def find_span(levels: Sequence[Level]) -> Span:
    """Join rewrites that feed each other, since the graphs between them were not timed."""
    history = History(list(levels))
    lives, names = history.lives, list(history.graphs)
    first, last = names[0], names[-1]

    def nodes(level: str, found: list[str]) -> tuple[Node, ...]:
        graph = history.graphs[level]
        return tuple(graph.nodes[index] for index in sorted(graph.position[n] for n in found))

    feeds = [
        (life.made_by, life.taken_by)
        for life in lives.all
        if life.made_by is not None and life.taken_by is not None
    ]
    rewrites = []
    for indexes in connected(range(len(lives.transitions)), feeds):
        links = [lives.transitions[index] for index in indexes]
        before = [old.names[first] for link in links for old in link.before if first in old.names]
        after = [new.names[last] for link in links for new in link.after if last in new.names]
        chain = [link.rewrite for link in links]
        if before or after:
            rewrites.append(
                Rewrite(
                    level=chain[-1].level,
                    kind=chain[-1].kind,
                    optimizers=tuple(dict.fromkeys(n for each in chain for n in each.optimizers)),
                    before=nodes(first, before),
                    after=nodes(last, after),
                    certain=all(each.certain for each in chain),
                )
            )
    ends = {name: lives.at[last, name].names for name in history.graphs[last].by_name}
    return Span(rewrites, {name: at[first] for name, at in ends.items() if first in at})
