"""What the changed nodes and renamed tensors of one graph stand for in the graph before.

A fusion keeps its output's name, which is enough to cut it out. Layout changes, inserted Casts
and the int8 to uint8 pass rename every inner tensor instead, but leave a trace of each node in
the name of the node that replaces it.
"""

import re

from otxgraph.analysis.diff.matching import Matching, same_operator
from otxgraph.common.groups import connected, grouped
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import CARRIERS, NCHWC, PRECISION_CAST

_LAYOUTS = {NCHWC: "NCHWc", "com.ms.internal.nhwc": "NHWC"}

_ACTIVATIONS = frozenset("Relu Clip LeakyRelu Sigmoid HardSigmoid HardSwish Tanh".split())
_TOKEN = re.compile(r"(_token_\d+)+$")
_BLOCKED = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
_FUSION = re.compile(r"^fused |(/\w+Fusion/?)+(_token_\d+)*$")
_TAKEN = re.compile(r"_if_(then|else)_branch")


class Counterparts:
    """The evidence that links two graphs beyond their unchanged nodes.

    Attributes:
        twins: The old node that each new node is a changed form of, where there is one.
        layouts: ``NCHWc`` or ``NHWC`` for each new node that works in that layout.
        taken: The branch that took the place of each If that is gone, where that shows.
    """

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._before, self._after = matching.before, matching.after
        self._removed = {node.name: node for node in matching.removed}
        self._added = matching.added
        self._holds = dict(matching.renamed)
        self.twins: dict[str, Node] = {}
        self.taken: dict[str, str] = {}
        self._paired: set[str] = set()
        self._ask_consumers()
        self._see_through_casts()
        self._pair_by_name()
        self._pair_by_output()
        self._name_inner_tensors()
        self.layouts = self._find_layouts()
        self._held = set(self._holds.values())

    def old(self, tensor: str) -> str | None:
        """The old tensor whose value a new one holds, in whatever layout or type."""
        return self._holds.get(tensor) or (tensor if tensor in self._before.tensors else None)

    def survives(self, tensor: str) -> bool:
        """Whether the new graph still has an old tensor's value."""
        return tensor in self._held or (tensor in self._after.tensors and tensor not in self._holds)

    def is_twin(self, old: Node) -> bool:
        return old.name in self._paired

    def results(self, node: Node, tensor: str) -> list[str]:
        """What an If that is gone handed out as one of its outputs, by each possible branch."""
        producer = self._before.producer
        inner = [
            t for t in node.implicit_inputs if t in producer and producer[t].parent == node.name
        ]
        branches = grouped(inner, lambda name: producer[name].branch)
        found: list[str] = []
        for branch, names in branches.items():
            if self.taken.get(node.name, branch) == branch:
                whole = len(names) == len(node.outputs)
                found += [names[node.outputs.index(tensor)]] if whole else names
        return found

    def _ask_consumers(self) -> None:
        """Identify renamed tensors by the unchanged nodes that still consume their values."""
        before, after, kept = self._before, self._after, self._matching.kept
        for maker in self._added:
            for now in maker.writes:
                old_maker = before.producer.get(now)
                # The NHWC pass names a tensor after its node, so a Conv that took in its
                # BatchNormalization keeps an output name that now stands for another value.
                if now in before.tensors and not (old_maker and old_maker.op == maker.op):
                    continue
                for consumer in after.consumers.get(now, ()):
                    if consumer.name in kept and now in consumer.inputs:
                        was = before.by_name[kept[consumer.name]].inputs[consumer.inputs.index(now)]
                        if was != now and (now not in before.tensors or was not in after.tensors):
                            self._holds[now] = was

    def _see_through_casts(self) -> None:
        for tensor in (tensor for node in self._added for tensor in node.outputs):
            source = tensor.removeprefix(PRECISION_CAST)
            if self.old(tensor) is None and source in self._before.tensors:
                self._holds[tensor] = source

    def _pair(self, new: Node, old: Node | None) -> None:
        if old and old.name in self._removed and old.name not in self._paired:
            self.twins[new.name] = old
            self._paired.add(old.name)

    def _pair_by_name(self) -> None:
        if (paired := self._matching.paired) is not None:
            for node in self._added:
                self._pair(node, self._removed.get(paired.get(node.name, "")))
            return
        for node in self._added:
            old = self._removed.get(node.name)
            # A name such as "Transpose" is free again once its node is gone.
            if node.name != node.op or (old and old.outputs == node.outputs):
                self._pair(node, old)
        for node in self._added:
            if node.name in self.twins:
                continue
            if node.domain == NCHWC:  # Named after the old output.
                suffix = "" if node.parent is None else f"@{node.parent}.{node.branch}"
                self._pair(node, self._before.producer.get(_BLOCKED.sub("", node.name) + suffix))
            elif (stem := _FUSION.sub("", _TOKEN.sub("", node.name))) != node.op:
                self._pair(node, self._removed.get(stem))

    def _pair_by_output(self) -> None:
        """Pair nodes of one op that give one value, such as those moved out of an If."""
        carried: dict[str, str] = {}
        for node in reversed(self._added):
            for tensor in node.writes:
                value = was = self.old(tensor) or carried.get(tensor, "")
                if node.op in CARRIERS and node.inputs:
                    carried[node.inputs[0]] = value
                old = self._before.producer.get(was)
                while old and old.op == "If" and node.op != "If" and old.name in self._removed:
                    if branch := _TAKEN.search(node.name):
                        self.taken.setdefault(old.name, f"{branch[1]}_branch")
                    results = self.results(old, was)
                    alike = [t for t in results if self._before.producer[t].op in (node.op, "If")]
                    was = alike[0] if len(alike) == 1 else ""
                    old = self._before.producer.get(was)
                if old is None or old.op != node.op or node.name in self.twins:
                    continue
                if old.parent in self._removed and same_operator(old, node):
                    self._pair(node, old)
                    if self.old(tensor) is None:
                        self._holds[tensor] = value
                    self.taken.setdefault(old.parent, old.branch or "")
                    for now, source in zip(node.inputs, old.inputs, strict=True):
                        if now in self._after.producer and self.old(now) is None:
                            self._holds[now] = source
                elif old.parent == node.parent and node.op not in CARRIERS and self.old(tensor):
                    self._pair(node, old)

    def _name_inner_tensors(self) -> None:
        """Tell apart the twins that renamed tensors would join into one region."""
        for node in self._added:
            self._carry(node)
        producer = self._after.producer
        links = [
            (producer[tensor].name, node.name)
            for node in self._added
            for tensor in node.reads
            if self.old(tensor) is None and tensor in producer
        ]
        joined = {name for twins in connected(self.twins, links) if twins[1:] for name in twins}
        for node in self._added:
            unknown = [tensor for tensor in node.writes if self.old(tensor) is None]
            twin = self.twins.get(node.name)
            if twin and unknown and node.name in joined:
                outputs = (self._last_absorbed(node, twin), *twin.outputs[1:])
                pairs = zip(node.outputs, outputs, strict=False)
                self._holds.update((now, was) for now, was in pairs if now in unknown and was)
            else:
                self._carry(node)

    def _carry(self, node: Node) -> None:
        if node.op in CARRIERS and node.name not in self.twins and node.inputs:
            value = self.old(node.inputs[0])
            self._holds.update((t, value) for t in node.writes if value and self.old(t) is None)

    def _last_absorbed(self, node: Node, twin: Node) -> str:
        """The output of the last node that a twin took in: a sum, an activation, a quantizer."""
        before = self._before
        linear = any(part in node.op for part in ("Conv", "Gemm", "MatMul"))
        summing = "Conv" in node.op and _computed(self._after, node) > _computed(before, twin)
        tensor = next(iter(twin.outputs), "")
        while tensor not in self._after.tensors and len(before.consumers.get(tensor, ())) == 1:
            (consumer,) = before.consumers[tensor]
            if consumer.name not in self._removed or consumer.name in self._paired:
                break
            if consumer.op == "QuantizeLinear":
                return consumer.outputs[0]
            if consumer.op in ("Add", "Sum") and _computed(before, consumer) > 1 and summing:
                summing = False
            elif consumer.op in ("Add", "Mul", "BatchNormalization"):
                if not linear or _computed(before, consumer) > 1:
                    break
            elif consumer.op not in _ACTIVATIONS or not (linear or node.op.startswith("Q")):
                break
            tensor = consumer.outputs[0]
        return tensor

    def _find_layouts(self) -> dict[str, str]:
        layouts: dict[str, str] = {}
        for node in self._added:
            if own := layout_of(node):
                layouts[node.name] = own
            elif node.name in self.twins or node.op not in CARRIERS:
                # Elementwise nodes between converted ones work on the converted tensors.
                for tensor in node.inputs:
                    source = self._after.producer.get(tensor)
                    if source and source.name in layouts and tensor not in self._before.tensors:
                        layouts[node.name] = layouts[source.name]
        return layouts


def layout_of(node: Node) -> str | None:
    """The layout that a node's op and attributes say it works in, if not the usual one."""
    if node.domain in _LAYOUTS:
        return None if node.op == "ReorderOutput" else _LAYOUTS[node.domain]
    return "NHWC" if node.attributes.get("channels_last") or node.op.startswith("Nhwc") else None


def _computed(graph: Graph, node: Node) -> int:
    """How many of a node's inputs are neither weights nor one step from a weight."""

    def stored(tensor: str) -> bool:
        source = graph.producer.get(tensor)
        return all(graph.is_constant(t) for t in (source.reads if source else [tensor]))

    return sum(not stored(tensor) for tensor in node.inputs if tensor)
