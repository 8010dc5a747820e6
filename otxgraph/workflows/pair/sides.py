"""One configuration of a pair: its levels, its outputs, and the graph that it really runs."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from otxgraph.analysis.diff.history import History
from otxgraph.capture.pair import Precision
from otxgraph.capture.records import Capture, distinct
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import ANCHORS, CONVOLUTIONS
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values

_QUANTIZED = "Quantize", "Integer", "QLinear", "NBits", "Bnb4", "QGemm", "QAttention"
# What ORT's quantizers are told to leave out by name.
_HAS_WEIGHTS = ANCHORS | CONVOLUTIONS | {"Gather", "Attention", "LSTM", "EmbedLayerNormalization"}


@dataclass
class Side:
    """A model that has run at each level. ``capture`` holds those, and nothing that is timed."""

    runner: ModelRunner
    capture: Capture
    feed: Feed
    outputs: Values

    @property
    def level(self) -> str:
        """The last that works."""
        return self.capture.levels[-1].name

    @cached_property
    def history(self) -> History:
        return History(self.capture.levels, self.capture.file_graph)

    @cached_property
    def graph(self) -> Graph:
        """The executed graph, with each node's place in the user's code.

        Its digests are of the weights' content, so that they compare with another model's.
        """
        level, graph = distinct(self.capture.levels)[-1]
        places = self.runner.model.places

        def placed(node: Node) -> Node:
            place = self.history.place(level.name, [node.name])
            return structs.replace(node, **structs.asdict(place))

        tensors = dict(graph.tensors)
        for key, tensor in tensors.items():
            if digest := tensor.digest:
                content = places[digest].hash() if digest in places else digest[5:]
                tensors[key] = structs.replace(tensor, digest=f"data:{content}")
        return structs.replace(graph, nodes=list(map(placed, graph.nodes)), tensors=tensors)

    def optimizers(self, names: list[str]) -> list[str]:
        """Those that fused or converted the file's nodes behind some executed nodes."""
        lineage = self.history.lineage
        origins = (origin for name in names for origin in lineage.executed[name].origins)
        steps = (step for origin in origins for step in lineage.nodes[origin].steps)
        acted = (n for s in steps if s.fate in ("fused", "converted") for n in s.optimizers)
        return list(dict.fromkeys(acted))

    def file_nodes(self, names: list[str], precision: Precision | None) -> list[str]:
        """The names by which ORT's tools can be told to leave some executed nodes in float32."""
        lineage = self.history.lineage
        origins = dict.fromkeys(o for name in names for o in lineage.executed[name].origins)
        rows = [lineage.nodes[name] for name in origins if lineage.nodes[name].fate != "folded"]
        rows = [row for row in rows if row.op != "Constant" and row.name_in_file]
        weighted = [row for row in rows if row.op in _HAS_WEIGHTS]
        return [row.name_in_file for row in (weighted if precision == "quantized" else []) or rows]

    def _count(self, precision: Precision) -> int:
        file = self.runner.model.graph
        if precision == "float16":
            return sum(tensor.dtype == "float16" for tensor in file.tensors.values())
        return sum(any(word in node.op for word in _QUANTIZED) for node in file.nodes)

    def precision_below(self, other: "Side") -> Precision | None:
        """How its file is less precise than another's, if it is."""
        kinds: tuple[Precision, ...] = "quantized", "float16"
        return next((kind for kind in kinds if self._count(kind) > other._count(kind)), None)
