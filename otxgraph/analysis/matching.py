"""Which nodes of two graphs are the same node, doing the same work."""

from dataclasses import dataclass, field

from otxgraph.graph import Graph, Node

_PASS_THROUGH = frozenset({"Identity", "Dropout"})
_ORT_OPS_IN_ONNX_DOMAIN = frozenset({"LayerNormalization", "SimplifiedLayerNormalization"})


@dataclass
class Matching:
    """Unchanged nodes of two graphs.

    Attributes:
        kept: The name in ``before`` of each unchanged node of ``after``.
        renamed: The tensor of ``before`` that an unchanged node's renamed output stands for.
    """

    before: Graph
    after: Graph
    kept: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def removed(self) -> list[Node]:
        """Nodes of ``before`` that are gone or changed."""
        unchanged = set(self.kept.values())
        return [node for node in self.before.nodes if node.name not in unchanged]

    @property
    def added(self) -> list[Node]:
        """Nodes of ``after`` that are new or changed."""
        return [node for node in self.after.nodes if node.name not in self.kept]

    @property
    def identical(self) -> bool:
        return len(self.kept) == len(self.before.nodes) == len(self.after.nodes)


def match(before: Graph, after: Graph) -> Matching:
    """Pair unchanged nodes, first by the names of their outputs and then by their inputs.

    Node names decide nothing: ORT reuses them for changed nodes, and numbers the names that it
    generates differently from one session to the next.
    """
    matching = Matching(before, after)
    taken: set[str] = set()
    for new in after.nodes:
        old = before.producer.get(next(iter(new.writes), ""))
        if old and old.outputs == new.outputs and _same_work(matching, old, new):
            matching.kept[new.name] = old.name
            taken.add(old.name)

    waiting: dict[tuple[object, ...], list[Node]] = {}
    for old in reversed(before.nodes):
        if old.name not in taken:
            inputs = [_value(before, _behind_removed(matching, name)) for name in old.inputs]
            waiting.setdefault((old.op, old.parent, old.branch, *inputs), []).append(old)
    for new in matching.added:
        inputs = [matching.renamed.get(name) or _value(after, name) for name in new.inputs]
        candidates = waiting.get((new.op, new.parent, new.branch, *inputs), [])
        for index in reversed(range(len(candidates))):
            if _same_operator(candidates[index], new):
                old = candidates.pop(index)
                matching.kept[new.name] = old.name
                matching.renamed.update(zip(new.writes, old.writes, strict=True))
                break
    return matching


def _same_operator(old: Node, new: Node) -> bool:
    if (old.op, old.domain) != (new.op, new.domain):
        return False
    if (len(old.inputs), len(old.writes)) != (len(new.inputs), len(new.writes)):
        return False
    if old.attributes == new.attributes:
        return True
    # ORT writes out the defaults of its own ops, which ONNX cannot tell us, at its first change.
    own = old.domain.startswith("com.microsoft") or old.op in _ORT_OPS_IN_ONNX_DOMAIN
    return own and old.attributes.items() <= new.attributes.items()


def _same_work(matching: Matching, old: Node, new: Node) -> bool:
    return _same_operator(old, new) and all(
        _same_input(matching.before, matching.after, was, now)
        for was, now in zip(old.inputs, new.inputs, strict=True)
    )


def _same_input(before: Graph, after: Graph, was: str, now: str) -> bool:
    """Whether a node that still gives the same outputs was at most re-pointed."""
    if not was or not now:
        return was == now
    old, new = before.tensors[was], after.tensors[now]
    if old.digest is None:
        # Its producer was folded, merged with a duplicate or bypassed, or a copy was put between.
        return was == now or was not in after.tensors or now not in before.tensors
    if new.digest is None or (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    # ORT may save inline a weight that it read from a file. Then only its name can tell.
    stored_alike = old.digest[:4] == new.digest[:4]
    return old.digest == new.digest if stored_alike else was == now


def _value(graph: Graph, name: str) -> object:
    """A constant is known by its content and any other tensor by its name."""
    tensor = graph.tensors.get(name)
    return (tensor.dtype, tensor.shape, tensor.digest) if tensor and tensor.digest else name


def _behind_removed(matching: Matching, name: str) -> str:
    """The tensor behind any Identity or Dropout nodes that were eliminated."""
    while name not in matching.after.tensors:
        node = matching.before.producer.get(name)
        if node is None or node.op not in _PASS_THROUGH:
            break
        name = node.inputs[0]
    return name
