"""Matching two files whose names cannot be relied on.

The second graph's tensors take the names of the partners that topology finds for them, and
matching by name does the rest.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from otxgraph.analysis.diff import values
from otxgraph.analysis.diff.growth import Pairs, Side
from otxgraph.analysis.diff.matching import Matching, match
from otxgraph.analysis.diff.regions import Cut
from otxgraph.model.graph import Graph, Node, collector_paused

_AGREEMENT = 0.9


@collector_paused()
def match_files(before: Graph, after: Graph) -> Matching:
    """Match by names as far as topology bears them out, and by topology otherwise."""
    by_name = match(before, after)
    if _names_suffice(by_name):
        return by_name
    old, new = Side(before), Side(after)
    pairs = Pairs(old, new)
    pairs.grow()
    common = [tensor for tensor in after.producer if tensor in before.producer]
    checked = [old.value(t) == pairs.tensors[new.value(t)] for t in common if pairs.knows(t)]
    ends_named = all(tensor in before.tensors for tensor in after.outputs)
    borne_out = ends_named and sum(checked) >= _AGREEMENT * len(checked)
    if borne_out and checked and len(common) >= _AGREEMENT * len(after.producer):
        return by_name
    pairs.bridge()
    names, nodes = _Naming(pairs).run()
    matching = match(before, _relabelled(after, names, before))
    matching.paired = nodes
    matching.inferred = {names[tensor] for tensor in pairs.inferred if tensor in names}
    return min(by_name, matching, key=_vagueness) if borne_out else matching


def _names_suffice(matching: Matching) -> bool:
    """Whether every tensor keeps its name, and every node is either as it was or a new op."""
    before, after = matching.before, matching.after
    ops = {node.op for node in before.nodes}
    for node in after.nodes:
        old = before.producer.get(node.outputs[0]) if node.outputs else None
        same = old and matching.kept.get(node.name) == old.name and old.inputs == node.inputs
        if old is None or not (same or node.op not in ops):
            return False
    return (before.inputs, before.outputs) == (after.inputs, after.outputs)


def _vagueness(matching: Matching) -> int:
    """How many changed nodes there are, plus the pairs of old and new that share a region."""
    regions = Cut(matching, {}).regions
    return sum((1 + len(region.before)) * (1 + len(region.after)) - 1 for region in regions)


class _Naming:
    """Carries the pairs back to the whole graphs, where duplicates are told apart by consumers."""

    def __init__(self, pairs: Pairs) -> None:
        self._old, self._new, self._pairs = pairs.old, pairs.new, pairs
        self._names: dict[str, str] = {}
        self._nodes: dict[str, str] = {}
        self._used_names: set[str] = set()
        self._used_nodes: set[str] = set()

    def run(self) -> tuple[dict[str, str], dict[str, str]]:
        """The old tensor whose name each new tensor is to take, and each new node's partner."""
        pairs = self._pairs
        for now, was in pairs.ends.items():
            self._give(now, was)
        self._follow(list(pairs.ends.items()))
        for new in reversed(self._new.nodes):
            if new.name in pairs.nodes:
                self._follow(self._pair(new, self._old.graph.by_name[pairs.nodes[new.name]]))
        for now, was in pairs.tensors.items():
            self._give(now, was)
        return self._names, self._nodes

    def _agree(self, now: str, was: str) -> bool:
        return self._pairs.tensors.get(self._new.value(now)) == self._old.value(was)

    def _give(self, now: str, was: str) -> None:
        if now and was and now not in self._names and was not in self._used_names:
            self._names[now] = was
            self._used_names.add(was)

    def _pair(self, new: Node, old: Node) -> list[tuple[str, str]]:
        """Pair two nodes, unless either has a partner, and return what they read side by side."""
        if new.name in self._nodes or old.name in self._used_nodes:
            return []
        self._nodes[new.name] = old.name
        self._used_nodes.add(old.name)
        for now, was in zip(new.outputs, old.outputs, strict=False):
            if self._agree(now, was):
                self._give(now, was)
        reads = self._new.slots(new), self._old.slots(old)
        return [(now, was) for now, was in zip(*reads, strict=False) if now and was]

    def _follow(self, reads: list[tuple[str, str]]) -> None:
        while reads:
            now, was = reads.pop()
            new, old = self._new.graph.producer.get(now), self._old.graph.producer.get(was)
            stored = self._new.is_stored(now) and self._old.is_stored(was)
            if not stored and not self._agree(now, was):
                continue
            if new and old and values.operator(new) == values.operator(old):
                if new.name not in self._nodes and old.name not in self._used_nodes:
                    self._give(now, was)
                reads += self._pair(new, old)
            elif old and (source := values.passed_through(self._old.graph, old)):
                if old.name not in self._used_nodes:
                    self._used_nodes.add(old.name)
                    reads.append((now, source))
            elif not stored and old and old.op == "Cast":
                self._give(now, was)


def _relabelled(graph: Graph, names: dict[str, str], other: Graph) -> Graph:
    """``graph`` with its tensors under ``names``, and the rest under keys that ``other`` lacks."""
    keys = {"": ""}
    for key in graph.tensors:
        fresh = key
        while key not in names and (
            fresh in other.tensors or (fresh != key and fresh in graph.tensors)
        ):
            fresh += "'"
        keys[key] = names.get(key, fresh)

    def convert(tensors: Iterable[str]) -> tuple[str, ...]:
        return tuple(keys[tensor] for tensor in tensors)

    nodes = [
        replace(
            node,
            inputs=convert(node.inputs),
            outputs=convert(node.outputs),
            implicit_inputs=convert(node.implicit_inputs),
        )
        for node in graph.nodes
    ]
    tensors = {keys[key]: tensor for key, tensor in graph.tensors.items()}
    inputs, outputs = list(convert(graph.inputs)), list(convert(graph.outputs))
    return replace(graph, nodes=nodes, tensors=tensors, inputs=inputs, outputs=outputs)
