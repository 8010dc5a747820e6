"""Pairing the nodes and tensors of two graphs without their names.

Pairs grow from the inputs, the outputs and nodes with a weight of their own, first only where
they are forced. Where both graphs changed, a short search looks for the nearest like nodes beyond
the gap.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from otxgraph.analysis.diff import values
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import CARRIERS, QDQ

_GAP_NODES = 48
_CONVERSIONS = QDQ | {"DynamicQuantizeLinear", "ReorderInput"}


def _operands(node: Node) -> tuple[str, ...]:
    """Inputs without a target shape, which optimizers turn from computed to stored."""
    return node.inputs[:1] if node.op in ("Reshape", "Expand") else node.inputs


def _family(node: Node) -> str | None:
    if "MatMul" in node.op or "Gemm" in node.op:
        return "MatMul"
    return next((op for op in ("ConvTranspose", "Conv") if op in node.op), None)


class Side:
    """A graph without its duplicates, Casts, pass-through nodes and work on constants.

    ``paired_nodes`` and ``paired_tensors`` give their partners in the other, as they are found.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.paired_nodes: dict[str, str] = {}
        self.paired_tensors: dict[str, str] = {}
        nodes = (n for n in graph.nodes if n.op == "Cast" and n.reads and n.writes)
        casts = {node.outputs[0]: node.inputs[0] for node in nodes}
        self._equal = values.equal_values(graph, casts)
        self._stored = values.computed_from_constants(graph)
        for node in graph.sorted_nodes:
            if node.op == "DequantizeLinear" and all(map(self.is_stored, node.reads)):
                self._stored.add(node.name)
        self.nodes = [
            node
            for node in graph.sorted_nodes
            if node.name not in self._stored and node.outputs and node.outputs[0] not in self._equal
        ]
        self.inputs = {node.name: self._inputs(node) for node in self.nodes}
        self.producer = {tensor: node for node in self.nodes for tensor in node.writes}
        self.consumers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(filter(None, self.inputs[node.name])):
                self.consumers.setdefault(tensor, []).append(node)
        self.labels = {
            node.name: (values.operator(node), *map(self._content, _operands(node)))
            for node in self.nodes
        }

    def value(self, tensor: str) -> str:
        return self._equal.get(tensor, tensor)

    def is_stored(self, tensor: str) -> bool:
        source = self.graph.producer.get(tensor)
        return source.name in self._stored if source else self.graph.is_constant(tensor)

    def _content(self, tensor: str) -> Hashable:
        return values.content(self.graph, self.value(tensor))

    def _inputs(self, node: Node) -> list[str]:
        return ["" if not t or self.is_stored(t) else self.value(t) for t in self.slots(node)]

    def slots(self, node: Node) -> Sequence[str]:
        """A node's inputs, then its subgraphs' results."""
        if not node.implicit_inputs:
            return node.inputs
        inner = (self.graph.producer.get(tensor) for tensor in node.implicit_inputs)
        results = [
            (source.branch or "", tensor)
            for tensor, source in zip(node.implicit_inputs, inner, strict=True)
            if source and source.parent == node.name
        ]
        return [*node.inputs, *(t for _, t in sorted(results, key=lambda pair: pair[0]))]

    def exact(self, node: Node) -> Hashable:
        return self.labels[node.name]

    def like(self, node: Node) -> Hashable:
        """The same work with other weights, or its fused or quantized form."""
        return _family(node) or (values.operator(node) if node.op in CARRIERS else node.op)

    def weights(self) -> dict[Hashable, Node]:
        """The weights that only one node reads, each with that node."""
        consumers: dict[Hashable, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(_operands(node)):
                source = self.graph.producer.get(tensor)
                stored = source.inputs[0] if source and source.op == "DequantizeLinear" else tensor
                key = self._content(stored)
                if key and self.graph.tensors[stored].shape not in ((), (1,)):
                    consumers.setdefault(key, []).append(node)
        return {key: nodes[0] for key, nodes in consumers.items() if len(nodes) == 1}

    def unquantized(self, tensor: str) -> str:
        """The tensor behind the nodes that quantize, cast or reorder it."""
        for _ in _CONVERSIONS:
            node = self.producer.get(tensor)
            if node and node.op in _CONVERSIONS and node.inputs:
                tensor = self.inputs[node.name][0]
        return tensor

    def near(self, tensor: str, upstream: bool) -> list[Node]:
        if upstream:
            return [self.producer[tensor]] if tensor in self.producer else []
        return self.consumers.get(tensor, [])

    def reach(self, tensor: str, upstream: bool) -> dict[str, tuple[int, Node]]:
        """The nearest unpaired nodes in one direction, each with its distance."""
        found: dict[str, tuple[int, Node]] = {}
        tensors, distance, paired = [tensor], 0, self.paired_nodes
        while tensors and len(found) < _GAP_NODES:
            nodes = [n for t in tensors for n in self.near(t, upstream)[: _GAP_NODES + 1]]
            fresh = {n.name: n for n in nodes if n.name not in paired and n.name not in found}
            found.update((name, (distance, node)) for name, node in fresh.items())
            beyond = (self.inputs[n.name] if upstream else n.outputs for n in fresh.values())
            tensors = [t for some in beyond for t in some if t and t not in self.paired_tensors]
            distance += 1
        return found


class Pairs:
    """Nodes and tensors of the new graph with their partners in the old."""

    def __init__(self, old: Side, new: Side) -> None:
        self.old, self.new = old, new
        self.nodes, self.tensors = new.paired_nodes, new.paired_tensors
        self.inferred: set[str] = set()
        self._upward: deque[str] = deque()
        self._downward: deque[str] = deque()
        self._gaps: deque[str] = deque()
        self.ends: dict[str, str] = {}
        for was, now in (
            (old.graph.inputs, new.graph.inputs),
            (old.graph.outputs, new.graph.outputs),
        ):
            by_name = set(was) <= set(now) or set(now) <= set(was) or len(was) != len(now)
            ends = {t: t for t in now if t in was} if by_name else dict(zip(now, was, strict=True))
            self.ends |= ends
            for tensor, partner in ends.items():
                self._pair_tensors(new.value(tensor), old.value(partner))

    def knows(self, tensor: str) -> bool:
        return self.new.value(tensor) in self.tensors and tensor not in self.ends

    def _pair_tensors(self, now: str, was: str, sure: bool = True) -> None:
        if now and was and now not in self.tensors and was not in self.old.paired_tensors:
            self.tensors[now], self.old.paired_tensors[was] = was, now
            for queue in (self._upward, self._downward, self._gaps):
                queue.append(now)
            if not sure:
                self.inferred.add(now)

    def _pair_nodes(self, new: Node, old: Node, sure: bool = True) -> None:
        self.nodes[new.name], self.old.paired_nodes[old.name] = old.name, new.name
        inputs = zip(self.new.inputs[new.name], self.old.inputs[old.name], strict=False)
        for now, was in inputs:
            self._pair_tensors(now, was, sure)
        # With other weights it may have taken in what followed, so its output is another value.
        if self.new.exact(new) == self.old.exact(old) or (new.op == old.op and new.op != "Conv"):
            for now, was in zip(new.outputs, old.outputs, strict=False):
                self._pair_tensors(now, was, sure)

    def _unique(
        self, new: Iterable[Node], old: Iterable[Node], key: Callable[[Side, Node], Hashable]
    ) -> list[tuple[Node, Node]]:
        """Unpaired nodes that alone have their key on either side."""
        groups: dict[Hashable, tuple[list[Node], list[Node]]] = {}
        for node in new:
            if node.name not in self.nodes:
                groups.setdefault(key(self.new, node), ([], []))[0].append(node)
        for node in old:
            if node.name not in self.old.paired_nodes and (
                group := groups.get(key(self.old, node))
            ):
                group[1].append(node)
        return [(a[0], b[0]) for a, b in groups.values() if len(a) == len(b) == 1]

    def _placed(self, side: Side, node: Node) -> Hashable:
        """What a node does, and which paired tensors it reads."""
        inputs = side.inputs[node.name]
        if side is self.new:
            return side.exact(node), *(self.tensors.get(tensor) for tensor in inputs)
        return side.exact(node), *(t if t in self.old.paired_tensors else None for t in inputs)

    def grow(self) -> None:
        self._spread()
        for new, old in self._unique(self.new.nodes, self.old.nodes, Side.exact):
            if any(values.content(self.new.graph, tensor) for tensor in new.inputs):
                self._pair_nodes(new, old)
        self._spread()

    def _spread(self) -> None:
        """Pair the nodes next to paired tensors, where there is only one way to."""
        while self._upward or self._downward:
            upstream = bool(self._upward)  # First, as consumers may look alike.
            tensor = (self._upward or self._downward).popleft()
            new = self.new.near(tensor, upstream)
            old = self.old.near(self.tensors[tensor], upstream)
            if new and old:
                for pair in self._unique(new, old, Side.exact if upstream else self._placed):
                    self._pair_nodes(*pair)

    def bridge(self) -> None:
        """Cross the places where both graphs changed."""
        self._pair_by_weights()
        while self._gaps:
            tensor = self._gaps.popleft()
            for upstream in (True, False):
                new = self.new.reach(tensor, upstream)
                old = self.old.reach(self.tensors[tensor], upstream)
                found = self._nearest(new, old) if new and old else None
                if found:
                    adjacent = new[found[0].name][0] == old[found[1].name][0] == 0
                    self._pair_nodes(*found, sure=adjacent and tensor not in self.inferred)
                    self._gaps.append(tensor)
                    self._spread()

    def _pair_by_weights(self) -> None:
        """Pair each fused or quantized node with the old nodes whose weights it reads."""
        old_consumers, position = self.old.weights(), self.old.graph.position
        found: dict[str, list[Node]] = {}
        for key, node in self.new.weights().items():
            old = old_consumers.get(key)
            if old and node.name not in self.nodes and old.name not in self.old.paired_nodes:
                found.setdefault(node.name, []).append(old)
        for name, olds in found.items():
            new = self.new.graph.by_name[name]
            olds.sort(key=lambda node: position[node.name])
            anchor = next((old for old in olds if _family(new) and _family(old)), None)
            if anchor and anchor.name not in self.old.paired_nodes:
                self.nodes[name], self.old.paired_nodes[anchor.name] = anchor.name, name
                now = self.new.unquantized(self.new.inputs[name][0])
                self._pair_tensors(now, self.old.unquantized(self.old.inputs[anchor.name][0]))
            # A bias is the last thing that most fusions add.
            ends_there = "Gelu" not in new.op and "activation" not in new.attributes
            if ends_there and olds[-1].op in ("Add", "Mul", "LayerNormalization"):
                self._pair_tensors(new.outputs[0], olds[-1].outputs[0])
        self._spread()

    def _nearest(
        self, new: dict[str, tuple[int, Node]], old: dict[str, tuple[int, Node]]
    ) -> tuple[Node, Node] | None:
        """The closest pair that look alike, unless another of their kind is as close."""
        options: list[tuple[int, int, Node, Node]] = []
        for rank, key in enumerate((Side.exact, Side.like)):
            closest = []
            for side, reached in ((self.new, new), (self.old, old)):
                first: dict[Hashable, int] = {}
                for distance, node in reached.values():
                    first.setdefault(key(side, node), distance)
                closest.append([n for d, n in reached.values() if first[key(side, n)] == d])
            for a, b in self._unique(closest[0], closest[1], key):
                options.append((new[a.name][0] + old[b.name][0], rank, a, b))
        best = min(options, key=lambda option: option[:2], default=None)
        return best[2:] if best else None
