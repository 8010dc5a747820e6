"""Which nodes of two graphs are the same node, doing the same work."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from otxgraph.analysis.diff.values import content, equal_values, operator, passed_through
from otxgraph.model.graph import Graph, Node

_ORT_OPS_IN_ONNX_DOMAIN = frozenset({"LayerNormalization", "SimplifiedLayerNormalization"})
_FUSED_IN = frozenset({"activation", "pads"})  # Gained from a neighbour, never as a default.
_SHARED_ELEMENTS = 8  # ConstantSharing merges equal constants up to this size.


@dataclass
class Matching:
    """Unchanged nodes of two graphs. Read ``removed`` and ``added`` only once it is complete.

    Attributes:
        kept: The name in ``before`` of each unchanged node of ``after``.
        renamed: The tensor of ``before`` that an unchanged node's renamed output stands for.
        loading: ``before`` is the file, and ``after`` what ORT made of it on loading.
        paired: Where node names mean nothing: the nodes of ``before`` that topology found for
            those of ``after``, changed or not.
        inferred: Tensors that topology could pair only by likeness, which is not proof.
    """

    before: Graph
    after: Graph
    kept: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    loading: bool = False
    paired: dict[str, str] | None = None
    inferred: set[str] = field(default_factory=set)

    @cached_property
    def removed(self) -> list[Node]:
        """Nodes of ``before`` that are gone or changed."""
        unchanged = set(self.kept.values())
        return [node for node in self.before.nodes if node.name not in unchanged]

    @cached_property
    def added(self) -> list[Node]:
        """Nodes of ``after`` that are new or changed, producers first."""
        return [node for node in self.after.sorted_nodes if node.name not in self.kept]

    @property
    def identical(self) -> bool:
        return len(self.kept) == len(self.before.nodes) == len(self.after.nodes)

    @cached_property
    def _equal(self) -> dict[str, str]:
        return equal_values(self.before)


def match(before: Graph, after: Graph, loading: bool = False) -> Matching:
    """Pair unchanged nodes, first by the names of their outputs and then by their inputs.

    Node names only break ties: ORT reuses them for changed nodes, and numbers the names that it
    generates differently from one session to the next.

    Args:
        loading: ``before`` is the file's graph, which may leave out default attributes.
    """
    matching = Matching(before, after, loading=loading)
    if before is after:
        matching.kept = {node.name: node.name for node in after.nodes}
        return matching
    producer = before.producer
    for new in after.nodes:
        old = producer.get(next(filter(None, new.outputs), ""))
        if old and old.outputs == new.outputs and _same_work(matching, old, new):
            matching.kept[new.name] = old.name
    if len(matching.kept) < len(after.nodes):
        _match_past_bypassed(matching)
        _match_by_inputs(matching)
    return matching


def _match_past_bypassed(matching: Matching) -> None:
    """Keep each node that took over the output name of an Identity after it."""
    before, taken = matching.before, set(matching.kept.values())
    for new in [node for node in matching.after.sorted_nodes if node.name not in matching.kept]:
        name = new.outputs[0] if len(new.outputs) == 1 else ""
        last = before.producer.get(name)
        if last and last.op != new.op and (source := passed_through(before, last)):
            old = before.producer.get(source := _behind_removed(matching, source))
            free = old and old.name not in taken and source not in matching.after.tensors
            if old and free and _same_work(matching, old, new):
                matching.kept[new.name] = old.name
                matching.renamed[name] = source
                taken.add(old.name)


def _match_by_inputs(matching: Matching) -> None:
    before, after = matching.before, matching.after
    added = [node for node in after.sorted_nodes if node.name not in matching.kept]
    ops, taken = {node.op for node in added}, set(matching.kept.values())
    waiting: dict[Hashable, dict[str, Node]] = {}
    for old in before.nodes:
        if old.op in ops and old.name not in taken:
            inputs = [_behind_removed(matching, name) for name in old.inputs]
            values = [content(before, name) or name for name in inputs]
            waiting.setdefault((old.op, old.parent, old.branch, *values), {})[old.name] = old
    for new in added:
        values = [content(after, name) or matching.renamed.get(name, name) for name in new.inputs]
        candidates = waiting.get((new.op, new.parent, new.branch, *values), {})
        namesake = [candidates[new.name]] if new.name in candidates else []
        for group in (namesake, candidates.values()):
            found = next((old for old in group if same_operator(old, new, matching.loading)), None)
            if found:
                del candidates[found.name]
                matching.kept[new.name] = found.name
                matching.renamed.update(zip(new.writes, found.writes, strict=True))
                break


def same_operator(old: Node, new: Node, loading: bool = False) -> bool:
    """Whether two nodes have the same op, attributes and number of inputs and outputs."""
    if old is new:
        return True
    if old.op != new.op or old.domain != new.domain or len(old.inputs) != len(new.inputs):
        return False
    if old.outputs != new.outputs and len(old.writes) != len(new.writes):
        return False
    if old.attributes == new.attributes or operator(old) == operator(new):
        return True
    if loading:
        return old.name == new.name  # Loading changes no setting, though it may restate one.
    # ORT writes out the defaults of its own ops, which ONNX cannot tell us, at its first change.
    own = old.domain not in ("", "ai.onnx.ml") or old.op in _ORT_OPS_IN_ONNX_DOMAIN
    in_place = (old.name, old.outputs) == (new.name, new.outputs)
    gained = new.attributes.keys() - old.attributes.keys()
    restated = old.attributes.items() <= new.attributes.items() and gained.isdisjoint(_FUSED_IN)
    return own and in_place and restated


def _same_work(matching: Matching, old: Node, new: Node) -> bool:
    if not same_operator(old, new, matching.loading):
        return False
    olds, news = matching.before.tensors, matching.after.tensors
    for was, now in zip(old.inputs, new.inputs, strict=True):
        untouched = was == now and (not was or olds[was] == news[now])
        if not untouched and not same_input(matching, was, now):
            return False
    return True


def same_input(matching: Matching, was: str, now: str) -> bool:
    """Whether a node that still gives the same outputs was at most re-pointed."""
    if not was or not now:
        return was == now
    before, after = matching.before, matching.after
    old, new = before.tensors[was], after.tensors[now]
    old_digest, new_digest = old.digest or old.literal, new.digest or new.literal
    if old_digest is None:
        # Its producer was folded, merged with a duplicate or bypassed, or a copy was put between.
        if was == now or was not in after.tensors or now not in before.tensors:
            return True
        return matching._equal.get(was, was) == matching._equal.get(now, now)
    if new_digest is None or (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    stores = {old_digest[:4], new_digest[:4]}
    if old_digest[5:] == new_digest[5:] or "file" not in stores:
        return old_digest[5:] == new_digest[5:]
    # External data is not read. ORT may save such a weight inline, or merge it if it is tiny.
    tiny = math.prod(n for n in old.shape or () if isinstance(n, int)) <= _SHARED_ELEMENTS
    return "data" in stores if was == now else tiny and was not in after.tensors


def _behind_removed(matching: Matching, name: str) -> str:
    """The tensor behind any Identity, Dropout or idle Cast nodes that were eliminated."""
    before = matching.before
    for _ in before.nodes:  # Bounded, since a file may hold a cycle.
        node = before.producer.get(name)
        source = node and name not in matching.after.tensors and passed_through(before, node)
        if not source:
            break
        name = source
    return name
