"""Finding the graph node behind each event of a profile."""

from collections.abc import Sequence

from otxgraph.graph import Graph, Node
from otxgraph.runtime.traces.events import NodeEvent


def place_events(events: Sequence[NodeEvent], graph: Graph) -> list[Node | None]:
    """The node of each event, or None. ``graph`` is the one that the profiled session ran.

    Names repeat between subgraphs, so an event is looked up among its parent's nodes. Nodes
    without a name are told apart by the order in which they run.
    """
    named: dict[tuple[str | None, str, str], list[Node]] = {}
    for node in graph.nodes:
        name = node.name if node.original_name is None else node.original_name
        named.setdefault((node.parent, node.op, name), []).append(node)
    children: dict[int | None, list[int]] = {}
    for index, event in enumerate(events):
        children.setdefault(event.parent, []).append(index)

    placed: list[Node | None] = [None] * len(events)
    groups: list[tuple[str | None, list[int]]] = [(None, children.get(None, []))]
    for parent, members in groups:
        branch = _branch_taken([events[index] for index in members], parent, named)
        # Each node in the order of its first run, under the name that it has in the graph.
        slots: dict[tuple[str, str], dict[object, list[int]]] = {}
        users: dict[str, set[int | None]] = {}
        for index in members:
            users.setdefault(events[index].name, set()).add(events[index].slot)
        for index in members:
            event = events[index]
            # ORT calls an unnamed node OP_SLOT, which a named one may be called too.
            unnamed = event.name == f"{event.op}_{event.slot}" and (
                (parent, event.op, event.name) not in named or len(users[event.name]) > 1
            )
            key = (event.op, "" if unnamed else event.name)
            slots.setdefault(key, {}).setdefault(event.slot, []).append(index)
        for (op, name), found in slots.items():
            nodes = named.get((parent, op, name), [])
            nodes = [node for node in nodes if branch in (None, node.branch)]
            if len(nodes) == len(found):
                for node, indexes in zip(nodes, found.values(), strict=True):
                    for index in indexes:
                        placed[index] = node
                        if index in children:
                            groups.append((node.name, children[index]))
    return placed


def _branch_taken(
    events: list[NodeEvent],
    parent: str | None,
    named: dict[tuple[str | None, str, str], list[Node]],
) -> str | None:
    """The one subgraph of ``parent`` that has all of these names, if only one does."""
    branches = [
        {node.branch for node in named[key]}
        for key in {(parent, event.op, event.name) for event in events}
        if key in named
    ]
    common = set.intersection(*branches) if branches else set()
    return common.pop() if len(common) == 1 else None
