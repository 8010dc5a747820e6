"""Finding the graph node behind each event of a profile."""

from collections import Counter
from collections.abc import Sequence

from otxgraph.common.groups import grouped
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import MEMCPY
from otxgraph.profiles.events import NodeEvent

_NOT_COMPARED = frozenset(["Constant", *MEMCPY])
_Identity = tuple[str, str, int | None]  # Name, op and slot: one node of one graph.


def place_events(events: Sequence[NodeEvent], graph: Graph) -> list[Node | None]:
    """The node of each event, or None where that cannot be told.

    Names repeat between subgraphs, so an event is looked up among its parent's nodes.
    """
    bodies: dict[str | None, dict[str | None, list[Node]]] = {}
    for node in graph.nodes:
        if node.op != "Constant":  # ORT makes initializers of them.
            bodies.setdefault(node.parent, {}).setdefault(node.branch, []).append(node)
    children = grouped(range(len(events)), lambda index: events[index].parent)

    placed: list[Node | None] = [None] * len(events)
    known: dict[tuple[str | None, tuple[_Identity, ...]], dict[_Identity, Node]] = {}
    groups: list[tuple[str | None, list[int]]] = [(None, children.get(None, []))]
    for parent, members in groups:
        identities = [(events[i].name, events[i].op, events[i].slot) for i in members]
        ran = tuple(dict.fromkeys(identities))
        if (fit := known.get((parent, ran))) is None:
            branches = list(bodies.get(parent, {}).values())
            fit = known[parent, ran] = _best([_place(ran, nodes) for nodes in branches], branches)
        for index, identity in zip(members, identities, strict=True):
            placed[index] = found = fit.get(identity)
            if found and index in children:
                groups.append((found.name, children[index]))
    return placed


def could_run(graph: Graph, placed: Sequence[Node | None]) -> bool:
    """Whether each node of the main graph first ran after the nodes that it reads from."""
    order = dict.fromkeys(node.name for node in placed if node and not node.parent)
    turn = {name: index for index, name in enumerate(order)}
    return all(
        turn.get(source.name, -1) < turn[name]
        for name in order
        for source in graph.predecessors(graph.by_name[name])
    )


def find_graph(
    events: Sequence[NodeEvent], graphs: Sequence[Graph | None], file: Graph
) -> tuple[int, list[Node | None]] | None:
    """The index of the graph that ran, and each event's node in it. None if no graph fits.

    Of graphs with the same ops, it is the one with most of the events' names.

    Args:
        file: The model that the graphs were made from.
    """
    ran = {(e.name, e.op, e.slot) for e in events if e.parent is None and e.run is not None}
    ran = ran or {(e.name, e.op, e.slot) for e in events if e.parent is None}
    ops = Counter(op for _, op, _ in ran if op not in MEMCPY)
    names = {name for name, op, slot in ran if name != f"{op}_{slot}" and slot is not None}
    is_named = all(node.original_name is None for node in file.nodes)
    best, most_shared = None, -1
    for index, graph in enumerate(graphs):
        if graph is None:
            continue
        outer = [n for n in graph.nodes if not n.parent and n.op not in _NOT_COMPARED]
        shared = len(names.intersection(node.name for node in outer))
        if ops != Counter(node.op for node in outer) or (is_named and names and not shared):
            continue
        placed = place_events(events, graph)
        if shared > most_shared and could_run(graph, placed) and _bodies_fit(graph, events, placed):
            best, most_shared = (index, placed), shared
    return best


def _bodies_fit(graph: Graph, events: Sequence[NodeEvent], placed: list[Node | None]) -> bool:
    """Whether each subgraph that ran has the ops of one of its parent's branches."""
    bodies: dict[str, dict[str | None, Counter[str]]] = {}
    for node in graph.nodes:
        if node.parent and node.op not in _NOT_COMPARED:
            bodies.setdefault(node.parent, {}).setdefault(node.branch, Counter())[node.op] += 1
    ran: dict[int, set[_Identity]] = {}
    for event in events:
        if event.parent is not None and event.slot is not None and event.op not in _NOT_COMPARED:
            ran.setdefault(event.parent, set()).add((event.name, event.op, event.slot))
    return all(
        Counter(op for _, op, _ in inner) in bodies.get(parent.name, {}).values()
        for index, inner in ran.items()
        if (parent := placed[index])
    )


def _file_name(node: Node) -> str:
    return node.name if node.original_name is None else node.original_name


def _best(fits: list[dict[_Identity, Node]], bodies: list[list[Node]]) -> dict[_Identity, Node]:
    """The branch that was taken: the one that fits best, if one does."""
    scores = [
        (sum(_file_name(node) == ran[0] for ran, node in fit.items()), len(fit), -len(body))
        for fit, body in zip(fits, bodies, strict=True)
    ]
    return fits[scores.index(max(scores))] if scores and scores.count(max(scores)) == 1 else {}


def _place(ran: Sequence[_Identity], nodes: list[Node]) -> dict[_Identity, Node]:
    """Match one graph's nodes to those that ran, given in the order of their first run."""

    def is_at_slot(name: str, op: str, slot: int | None) -> bool:
        if slot is None or not 0 <= slot < len(nodes) or nodes[slot].op != op:
            return False
        return name in (_file_name(nodes[slot]), f"{op}_{slot}")

    # A graph that ORT left alone is in the order of its slots.
    # It may still have added copies between devices, which take later slots.
    own = [each for each in ran if each[1] not in MEMCPY or is_at_slot(*each)]
    if len(own) == len(nodes) and all(is_at_slot(*identity) for identity in own):
        return {identity: nodes[identity[2] or 0] for identity in own}

    named = {(_file_name(node), node.op): node for node in nodes}
    found: dict[_Identity, Node] = {}
    # ORT calls an unnamed node OP_SLOT, which a named one may be called too; that one goes first.
    for identity in sorted(ran, key=lambda each: each[0] == f"{each[1]}_{each[2]}"):
        if identity[0] and (node := named.pop(identity[:2], None)):
            found[identity] = node

    # The rest have no name or a generated one. ORT saves a graph in the order that it runs.
    taken = {node.name for node in found.values()}
    left = grouped((node for node in nodes if node.name not in taken), lambda node: node.op)
    unplaced = grouped((each for each in ran if each not in found), lambda each: each[1])
    for op, identities in unplaced.items():
        if len(identities) == len(left.get(op, ())):
            found.update(zip(identities, left[op], strict=True))
    return found
