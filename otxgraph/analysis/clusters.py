"""MatMul-like anchors with the elementwise work around them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from otxgraph.common.rows import Result, Row
from otxgraph.model import ops
from otxgraph.model.graph import Graph, Node, collector_paused

# In the order that wins a tie, so that a producer's epilogue comes first.
_FOLLOWING, _PREVIOUS, _SIDE = range(3)


class Cluster(Row, frozen=True):
    """One anchor and the nodes that are nearer to it than to any other.

    Attributes:
        anchor: The anchor's name.
        op: Its op type.
        nodes: All members in file order, the anchor among them.
        elementwise: How many members are elementwise ops.
        epilogue: The chain of elementwise nodes after the anchor in which each is the only
            consumer of the one before: what one kernel could absorb. Its end may be nearer to
            the next anchor, and so not among ``nodes``.
        side_inputs: Members that feed the following nodes from elsewhere.
        previous_paths: Into the anchor: one shortest path from each outermost node.
        following_paths: Away from the anchor: one shortest path to each outermost node.
    """

    anchor: str
    op: str
    nodes: list[str]
    elementwise: int
    epilogue: list[str]
    side_inputs: list[str]
    previous_paths: list[list[str]]
    following_paths: list[list[str]]


class ClustersResult(Result, frozen=True, kw_only=True):
    """``level`` is None for the file's own graph. ``groups`` are those of :func:`group_order`."""

    model: str
    level: str | None
    clusters: list[Cluster]
    groups: list[list[str]]


class _Claim(NamedTuple):
    direction: int
    anchor: int
    reached_from: str


@collector_paused()
def find_clusters(
    graph: Graph,
    anchors: frozenset[str] = ops.ANCHORS,
    stops: frozenset[str] = ops.STOPS,
    elementwise: frozenset[str] = ops.ELEMENTWISE,
    with_paths: bool = False,
) -> list[Cluster]:
    """Grow all clusters at once, a hop at a time, so that the nearest anchor owns each node.

    The paths are left empty unless asked for, as they can grow with the square of the nodes.
    """
    nodes, above, below = graph.nodes, graph.topology.predecessors, graph.topology.successors
    roots = [index for index, node in enumerate(nodes) if node.op in anchors]
    depths = _depths(graph, anchors)
    claims: list[_Claim | None] = [None] * len(nodes)
    frontier = {root: _Claim(_FOLLOWING, number, "") for number, root in enumerate(roots)}

    def is_skip(source: int, target: int) -> bool:
        # An edge that goes around a layer which its source also feeds: the residual stream, or the
        # scale of a quantized convolution's input, which joins only after some nodes of its own.
        return nodes[target].op not in anchors and (
            depths.next_layer[source] <= depths.own[target]
            or depths.next_stop[source] <= depths.joined[target]
        )

    while frontier:
        for index, won in frontier.items():
            claims[index] = won
        bids: dict[int, _Claim] = {}
        for index, won in frontier.items():
            node = nodes[index]
            upward = _PREVIOUS if node.op in anchors or won.direction == _PREVIOUS else _SIDE
            moves = [(i, upward) for i in above(index) if not (claims[i] or is_skip(i, index))]
            if won.direction == _FOLLOWING:
                moves += [
                    (i, _FOLLOWING) for i in below(index) if not (claims[i] or is_skip(index, i))
                ]
            for position, direction in moves:
                other = nodes[position]
                same_graph = (other.parent, other.branch) == (node.parent, node.branch)
                if same_graph and other.op not in stops:
                    bid = _Claim(direction, won.anchor, node.name)
                    bids[position] = min(bid, bids.get(position, bid))
        frontier = bids

    members: list[list[tuple[Node, _Claim]]] = [[] for _ in roots]
    for node, claim in zip(nodes, claims, strict=True):
        if claim:
            members[claim.anchor].append((node, claim))
    outputs = set(graph.outputs)

    def epilogue(number: int) -> Iterator[str]:
        last = roots[number]
        while len(consumers := list(below(last))) == 1 and outputs.isdisjoint(nodes[last].outputs):
            (last,) = consumers
            node, claim = nodes[last], claims[last]
            if claim is None or node.op not in elementwise or node.op in anchors:
                return
            if claim.anchor != number and claim.direction == _FOLLOWING:
                return  # Another anchor's epilogue.
            yield node.name

    def cluster(number: int) -> Cluster:
        anchor = nodes[roots[number]]
        others = [(node, claim) for node, claim in members[number] if node is not anchor]
        following, previous, side = (
            {node.name: claim.reached_from for node, claim in others if claim.direction == way}
            for way in (_FOLLOWING, _PREVIOUS, _SIDE)
        )
        return Cluster(
            anchor=anchor.name,
            op=anchor.op,
            nodes=[node.name for node, _ in members[number]],
            elementwise=sum(node.op in elementwise for node, _ in others),
            epilogue=list(epilogue(number)),
            side_inputs=list(side),
            previous_paths=_paths_inwards(previous) if with_paths else [],
            following_paths=[p[::-1] for p in _paths_inwards(following)] if with_paths else [],
        )

    return [cluster(number) for number in range(len(roots))]


class _Depths(NamedTuple):
    """For each node, counted in layers: anchors and heavy ops.

    Attributes:
        joined: The depth that all its results reach before any of them enters another layer.
        next_layer: That of the first layer that it feeds.
        next_stop: The same among the layers that are no anchors.
    """

    own: list[int]
    joined: list[int]
    next_layer: list[float]
    next_stop: list[float]


def _depths(graph: Graph, anchors: frozenset[str]) -> _Depths:
    layers = anchors | ops.HEAVY
    above, below = graph.topology.predecessors, graph.topology.successors
    order: Sequence[int] = range(len(graph.nodes))
    if graph.sorted_nodes is not graph.nodes:
        order = [graph.position[node.name] for node in graph.sorted_nodes]
    is_layer = [node.op in layers for node in graph.nodes]
    depth = [0] * len(order)
    for index in order:
        depth[index] = max((depth[i] for i in above(index)), default=0) + is_layer[index]
    found = _Depths(depth, list(depth), [math.inf] * len(order), [math.inf] * len(order))
    for index in reversed(order):
        joined = []
        for i in below(index):
            joined.append(depth[index] if is_layer[i] else found.joined[i])
            layer = depth[i] if is_layer[i] else found.next_layer[i]
            found.next_layer[index] = min(found.next_layer[index], layer)
            if graph.nodes[i].op not in anchors:
                stop = depth[i] if is_layer[i] else found.next_stop[i]
                found.next_stop[index] = min(found.next_stop[index], stop)
        found.joined[index] = min(joined, default=depth[index])
    return found


def _paths_inwards(reached_from: dict[str, str]) -> list[list[str]]:
    inner = set(reached_from.values())
    paths = [[name] for name in reached_from if name not in inner]
    for path in paths:
        while reached_from[path[-1]] in reached_from:
            path.append(reached_from[path[-1]])
    return paths


def group_order(order: Sequence[str], clusters: Iterable[Cluster]) -> list[list[str]]:
    """Group the consecutive run of each cluster's nodes around its anchor; the rest stand alone."""
    owner = {name: cluster.anchor for cluster in clusters for name in cluster.nodes}
    groups: list[list[str]] = []
    for anchor, run in groupby(order, owner.get):
        names = list(run)
        groups += [names] if anchor in names else [[name] for name in names]
    return groups
