"""Switching neighbouring rewrites on one after another, with graphs between before and after.

On several threads a rewrite decides on which core the next one finds its input. If both change at
once, part of the first one's gain shows in the second.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from otxgraph.runtime.pieces.cut import Pair
from otxgraph.runtime.pieces.executed import ExecutedGraph
from otxgraph.runtime.pieces.files import Call
from otxgraph.runtime.pieces.memory import LARGE_BYTES


def stages_of(
    graphs: Sequence[ExecutedGraph], pairs: Sequence[Pair], order: Mapping[Hashable, int]
) -> list[int]:
    """Each pair's stage. There are as few as keep neighbours of different optimizers apart.

    Args:
        order: For each kind of site, when ORT makes it.
    """
    turns = [max((order[kind] for kind in pair.kinds), default=-1) for pair in pairs]
    neighbours = set()
    for side, graph in enumerate(graphs):
        changed = ((pair, turn) for pair, turn in zip(pairs, turns, strict=True) if pair.kinds)
        turn_of = {index: turn for pair, turn in changed for index in pair.sides[side]}
        for index, turn in turn_of.items():
            for name in graph.scope.reads[index]:
                other = turn_of.get(graph.scope.producer_position.get(name, -1), turn)
                if other != turn and graph.size_bytes(name) >= LARGE_BYTES:
                    neighbours.add((max(turn, other), min(turn, other)))
    starts: list[int] = []
    for later, earlier in sorted(neighbours):
        if not starts or starts[-1] <= earlier:
            starts.append(later)
    return [sum(start <= turn for start in starts) for turn in turns]


def sides_between(
    calls: Sequence[Sequence[Call]],
    tensors: Sequence[Mapping[str, Any]],
    wanted: Sequence[Sequence[int]],
) -> list[int] | None:
    """For each pair, the side whose piece runs. None if the pieces do not fit together.

    Args:
        calls: Of each side, and ``tensors`` likewise: the type and shape of the planned ones.
        wanted: The sides that each pair may take.
    """
    written: dict[str, Any] = {}

    def fits(call: Call, own: Mapping[str, Any]) -> bool:
        planned = (name for name in call.inputs.values() if name in own)
        is_fed = all(written.get(name) == own[name] for name in planned)
        return is_fed and written.keys().isdisjoint(call.outputs.values())

    sides = []
    for number, allowed in enumerate(wanted):
        side = next((side for side in allowed if fits(calls[side][number], tensors[side])), None)
        if side is None:
            return None
        written |= {name: tensors[side][name] for name in calls[side][number].outputs.values()}
        sides.append(side)
    return sides
