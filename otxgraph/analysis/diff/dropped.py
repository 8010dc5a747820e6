"""Nodes that went without being replaced: folded, merged with a duplicate, or bypassed."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from otxgraph.analysis.diff import values
from otxgraph.analysis.diff.counterparts import Counterparts
from otxgraph.analysis.diff.matching import Matching, same_operator
from otxgraph.model.graph import Node

FateKind = Literal[
    "kept", "fused", "folded", "merged", "removed", "moved", "converted", "changed", "inlined"
]

MERGES = "CommonSubexpressionElimination"
FOLDS = frozenset(
    ["ConstantFolding", "UnsqueezeElimination", "FuseFp16InitializerToFp32NodeTransformer"]
)
BYPASSES = frozenset(
    """EliminateIdentity EliminateSlice EliminateDropout ExpandElimination CastElimination
    PreShapeNodeElimination NoopElimination""".split()
)
_READS_NO_DATA = frozenset({"Shape", "Size"})


class Fate(NamedTuple):
    """What became of a node from one graph to the next.

    Attributes:
        detail: A phrase that says more, or ``""``.
        duplicate: For a merged node, the node of its own graph that took over.
    """

    kind: FateKind
    detail: str = ""
    duplicate: str | None = None


_FOLDED = Fate("folded", "to a constant")
_BYPASSED = Fate("removed", "its consumers now read its input")
UNUSED = Fate("removed", "nothing reads it any more")
_NOT_TAKEN = Fate("removed", "its branch is never taken")


class Dropped:
    """The fates of such nodes, from the graphs and from the optimizer that acted, if known.

    Attributes:
        fates: By node.
        instead: For an output of a merged or bypassed node, the old tensor read in its place.
        constant: The nodes of the old graph that are computed from constants alone.
    """

    def __init__(
        self, matching: Matching, parts: Counterparts, changed_by: Mapping[str, Sequence[str]]
    ) -> None:
        self._matching, self._before, self._parts = matching, matching.before, parts
        self._open = {node.name: node for node in matching.removed if not parts.is_twin(node)}
        # ConstantFolding is the first to change all of a constant If, but folds only the If.
        self._first = {
            name: changed_by[name][0]
            for name, node in self._open.items()
            if changed_by.get(name) and node.parent not in self._open
        }
        self._remade = {
            value
            for node in matching.added
            for value in map(parts.old, node.writes)
            if not node.inputs or value != parts.old(node.inputs[0])  # Not merely handed on.
        }
        self._now_constant: set[str] = set()
        self.fates: dict[str, Fate] = {}
        self.instead: dict[str, str] = {}
        self.constant = values.computed_from_constants(self._before) if self._open else set()
        if self._open:
            self._find_untaken()
            self._find_bypassed()
            self._ask_consumers()
            self._find_duplicates()
            self._find_folded()

    def _settle(self, node: Node, fate: Fate) -> None:
        self.fates[node.name] = fate
        del self._open[node.name]

    def _merge(self, node: Node, other: Node) -> None:
        self._settle(node, Fate("merged", "with a duplicate", other.name))
        self.instead.update(zip(node.outputs, other.outputs, strict=False))

    def _may_merge(self, node: Node) -> bool:
        # ORT itself copies a DequantizeLinear for each consumer, to fuse the copies separately.
        default = MERGES if node.op not in ("DequantizeLinear", "Constant") else ""
        return self._first.get(node.name, default) == MERGES and self._is_free(node)

    def _is_free(self, node: Node) -> bool:
        return node.name in self._open and self._remade.isdisjoint(node.outputs)

    def _find_untaken(self) -> None:
        taken = self._parts.taken
        for node in reversed(list(self._open.values()) if taken else []):
            dead = self.fates.get(node.parent or "") is _NOT_TAKEN
            if dead or taken.get(node.parent or "", node.branch) != node.branch:
                self._settle(node, _NOT_TAKEN)

    def _find_bypassed(self) -> None:
        before = self._before
        for node in list(self._open.values()):
            source = values.passed_through(before, node)
            first = self._first.get(node.name)
            if first in BYPASSES and node.inputs:
                computed = [t for t in node.inputs[:2] if t and not self._is_stored(t)]
                either = node.op in ("Add", "Mul") and computed
                source = computed[0] if either else node.inputs[0]
            elif first == MERGES or first in FOLDS:
                continue
            if source:
                self._settle(node, _BYPASSED)
                self.instead[node.outputs[0]] = source

    def _is_stored(self, tensor: str) -> bool:
        source = self._before.producer.get(tensor)
        return source.name in self.constant if source else self._before.is_constant(tensor)

    def _ask_consumers(self) -> None:
        """See what unchanged nodes read in place of what is gone, and follow that upstream."""
        before, after, parts = self._before, self._matching.after, self._parts
        pairs: list[tuple[str, str]] = []
        for name, old_name in self._matching.kept.items():
            new, old = after.by_name[name], before.by_name[old_name]
            for was, now in zip(old.inputs, new.inputs, strict=True):
                if was != now and values.content(after, now):
                    self._now_constant.add(was)
                elif was != now and (source := parts.old(now)):
                    pairs.append((was, source))
        while pairs:
            was, now = map(self._resolved, pairs.pop())
            node, other = before.producer.get(was), before.producer.get(now)
            if was == now or node is None or not self._is_free(node):
                continue
            if now in node.inputs and self._first.get(node.name) != MERGES:
                self._settle(node, _BYPASSED)
                self.instead[was] = now
            elif (
                other and other is not node and self._may_merge(node) and same_operator(node, other)
            ):
                self._merge(node, other)
                pairs += zip(node.inputs, other.inputs, strict=True)

    def _resolved(self, tensor: str) -> str:
        path: list[str] = []
        while tensor in self.instead and len(path) <= len(self.instead):
            path.append(tensor)
            tensor = self.instead[tensor]
        if len(path) > 8:  # Shorten a long chain for the next call.
            self.instead.update(dict.fromkeys(path, tensor))
        return tensor

    def _find_duplicates(self) -> None:
        """Merge nodes whose duplicate changed too, so that no unchanged consumer shows it."""
        before = self._before
        candidates = [node for node in self._open.values() if self._may_merge(node)]
        if not any(node.name in self._first or self._has_sibling(node) for node in candidates):
            return
        bypassed = {
            tensor: source
            for tensor, source in self.instead.items()
            if tensor and self.fates[before.producer[tensor].name] is _BYPASSED
        }
        equal = values.equal_values(before, bypassed)
        undecided = {node.name for node in candidates}
        survivors: dict[str, Node] = {}
        for node in before.nodes:
            if node.outputs and node.name not in undecided and node.name not in self.fates:
                survivors.setdefault(equal.get(node.outputs[0], node.outputs[0]), node)
        for node in candidates:
            output = next(iter(node.outputs), "")
            other = survivors.get(equal.get(output, output))
            if other and other.op == node.op:
                self._merge(node, other)
            elif node.name in self._first:
                self._settle(node, Fate("merged", "with a duplicate that was folded or removed"))

    def _has_sibling(self, node: Node) -> bool:
        """Whether it may start a duplicated computation, which spares most graphs the search."""
        computed = [t for t in node.inputs if t and not self._is_stored(t)]
        if not computed or any(tensor in self.instead for tensor in computed):
            return True
        consumers = self._before.consumers[computed[0]]
        return any(c is not node and (c.op == node.op or c.name in self.fates) for c in consumers)

    def _find_folded(self) -> None:
        before, after = self._before, self._matching.after
        self._now_constant.update([self._resolved(tensor) for tensor in self._now_constant])
        for node in reversed(before.sorted_nodes):
            if not self._is_free(node) or node.op == "If":
                continue
            first = self._first.get(node.name)
            consumers = before.successors(node)
            stored = any(t in self._now_constant or values.content(after, t) for t in node.writes)
            # Its consumers' fates are known by now. A merged consumer no longer counts as one.
            live = [c for c in consumers if self.fates.get(c.name, _FOLDED).kind != "merged"]
            spent = bool(live) and all(self.fates.get(c.name) in (_FOLDED, UNUSED) for c in live)
            needed = (c for c in live if self.fates.get(c.name) is not UNUSED)
            if stored or (node.name in self.constant and (first is None or first in FOLDS)):
                self._settle(node, _FOLDED)
            elif spent and all(consumer.op in _READS_NO_DATA for consumer in needed):
                self._settle(node, UNUSED)
            elif spent or first in FOLDS:
                self._settle(node, _FOLDED)
