"""The places where two neighbouring levels differ, and who changed them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from networkx.utils import UnionFind

from otxgraph.analysis import nchwc
from otxgraph.analysis.matching import Matching, match
from otxgraph.capture import Level, distinct
from otxgraph.graph import Graph, Node

_LAYOUTS = {nchwc.DOMAIN: "NCHWc ", "com.ms.internal.nhwc": "NHWC "}
_GLUE = frozenset(
    [
        "Cast",
        "MemcpyFromHost",
        "MemcpyToHost",
        "ReorderInput",
        "ReorderOutput",
        "Reshape",
        "Transpose",
    ]
)


@dataclass(frozen=True)
class Rewrite:
    """One place changed between two neighbouring levels.

    Attributes:
        level: The level that made the change.
        kind: A short label, the same for every repeat of the change.
        optimizers: Those that acted on it, in order. Empty if that could not be established.
        before: Its nodes at the previous level.
        after: Its nodes at ``level``.
    """

    level: str
    kind: str
    optimizers: tuple[str, ...]
    before: tuple[Node, ...]
    after: tuple[Node, ...]

    @property
    def scope(self) -> str:
        """The module that most of its nodes came from."""
        scopes = Counter(node.scope for node in self.before or self.after if node.scope)
        return scopes.most_common(1)[0][0] if scopes else ""


@dataclass(frozen=True)
class Step:
    """Everything that differs from one distinct level to the next."""

    source: str
    target: str
    matching: Matching
    rewrites: list[Rewrite]


def find_steps(levels: list[Level]) -> list[Step]:
    """Diff each level that has a graph of its own against the one before."""
    steps = []
    for (source, before), (target, after) in pairwise(distinct(levels)):
        matching = match(before, after)
        steps.append(Step(source.name, target.name, matching, find_rewrites(matching, target)))
    return steps


def find_rewrites(matching: Matching, level: Level) -> list[Rewrite]:
    """Split the changed nodes into rewrites. Each is in exactly one."""
    rank = {name: i for i, rung in enumerate(level.rungs) for name in rung.optimizers}
    foldable = _computed_from_constants(matching.before)
    rewrites = []
    for before, after in _regions(matching, foldable):
        acted = [name for node in before for name in level.changed_by.get(node.name, ())]
        acted = acted or [name for node in after for name in level.added_by.get(node.name, ())]
        optimizers = sorted(set(acted), key=lambda name: (rank.get(name, len(rank)), name))
        folded = not after and all(node.name in foldable for node in before)
        kind = "folded constants" if folded else _kind(before, after)
        rewrites.append(Rewrite(level.name, kind, tuple(optimizers), tuple(before), tuple(after)))
    return rewrites


def _computed_from_constants(graph: Graph) -> set[str]:
    found: set[str] = set()
    for node in graph.nodes:
        # ORT leaves a weight's DequantizeLinear unfolded, as part of the fusion that reads it.
        if node.op != "DequantizeLinear" and node.reads:
            sources = (graph.producer.get(t) for t in node.reads if not graph.is_constant(t))
            if all(source and source.name in found for source in sources):
                found.add(node.name)
    return found


def _regions(matching: Matching, foldable: set[str]) -> list[tuple[list[Node], list[Node]]]:
    """Cut both graphs at the tensors they share; what stays connected is one region."""
    before, after = matching.before, matching.after
    removed, added = matching.removed, matching.added
    old = {node.name: index for index, node in enumerate(removed)}
    new = {node.name: index for index, node in enumerate(added, len(removed))}
    holds, twins = nchwc.align_nchwc(matching)
    shared = {name: name for name in after.tensors if name in before.tensors}
    shared |= holds | matching.renamed
    for name, old_name in matching.kept.items():
        pairs = zip(after.by_name[name].inputs, before.by_name[old_name].inputs, strict=True)
        for now, was in pairs:
            maker, old_maker = after.producer.get(now), before.producer.get(now)
            # The NHWC pass names a tensor after its node, so a Conv that took in its
            # BatchNormalization keeps an output name that now stands for another value.
            reused = maker and old_maker and maker.name in new and maker.op == old_maker.op
            if maker and (reused or now not in shared):
                shared[now] = was
    surviving = set(shared.values())

    sets: UnionFind[int] = UnionFind()
    for node in removed:
        for tensor in node.reads:
            source = before.producer.get(tensor)
            if source is None or source.name not in old or tensor in surviving:
                continue
            # Computing a weight is a rewrite of its own, whatever then happens to its reader.
            if source.name not in foldable or node.name in foldable:
                sets.union(old[source.name], old[node.name])
        if node.parent in old:
            sets.union(old[node.parent], old[node.name])
    for node in added:
        for tensor in node.reads:
            source = after.producer.get(tensor)
            if source and source.name in new and tensor not in shared:
                sets.union(new[source.name], new[node.name])
        origins = [before.producer.get(shared.get(tensor, "")) for tensor in node.writes]
        for origin in (*origins, twins.get(node.name)):
            if origin and origin.name in old:
                sets.union(old[origin.name], new[node.name])

    # An inserted Reorder, Cast or copy counts against the rewrite that needed it.
    replacing = {sets[index] for index in old.values()}
    for node in added:
        if sets[new[node.name]] not in replacing:
            near = (new.get(n.name) for n in (*after.successors(node), *after.predecessors(node)))
            host = next((i for i in near if i is not None and sets[i] in replacing), None)
            if host is not None:
                sets.union(host, new[node.name])
                replacing.add(sets[host])

    regions: dict[int, tuple[list[Node], list[Node]]] = {}
    for side, nodes, indexes in ((0, removed, old), (1, added, new)):
        for node in nodes:
            regions.setdefault(sets[indexes[node.name]], ([], []))[side].append(node)
    return list(regions.values())


def _kind(before: list[Node], after: list[Node]) -> str:
    if not after:
        ops = {node.op for node in before}
        if len(ops) == 1:
            return f"removed {ops.pop()}"
        return "removed shape work" if "Shape" in ops else "removed nodes"
    main = [node for node in after if node.op not in _GLUE] or after
    made = _join(_LAYOUTS.get(node.domain, "") + node.op for node in main)
    if not before:
        return f"inserted {made}"
    if not {(n.domain, n.op) for n in main} <= {(n.domain, n.op) for n in before}:
        return made
    gone = {node.op for node in before} - {node.op for node in after}
    return f"{_join(gone)} into {made}" if gone else f"changed {made}"


def _join(ops: Iterable[str]) -> str:
    names = sorted(set(ops))
    return "+".join(names) if len(names) <= 3 else "several ops"
