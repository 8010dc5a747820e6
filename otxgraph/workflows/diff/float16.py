"""Sparing ORT the conversion of a large model's float16 weights.

At ``all``, the CPU provider makes a float32 copy of every float16 weight that it has to cast: for
7B parameters, 28 GB in memory and again on disk, at every ablation step. It leaves alone a weight
that is also an input. So the large matrices are declared inputs, and their Casts taken out here.
"""

import math

import onnx
from msgspec.structs import replace

from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import PRECISION_CAST
from otxgraph.model.optimizers import OptimizerLog
from otxgraph.runtime.runner import ModelRunner

_CONVERTER = "FuseFp16InitializerToFp32NodeTransformer"
CONVERTED_BYTES = 2**30  # Up to this much float16 is left for ORT to convert.


class Sparing:
    """Optimizes as its runner does, except for the conversion above."""

    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner
        self._path = runner.folder / "spared.onnx"
        self._spared: set[str] = set()

    def optimize(self, level: str, disabled: tuple[str, ...] = ()) -> tuple[Graph, OptimizerLog]:
        runner = self._runner
        if level != "all" or not self._spared:
            graph, log = runner.optimize(level, disabled)
            if level == "layout" and not disabled:
                self._choose(graph)
            return graph, log
        graph, log = runner.optimize(level, disabled, path=str(self._path))
        return (self._converted(graph) if _CONVERTER in log.fired else graph), log

    def _choose(self, graph: Graph) -> None:
        model = self._runner.model
        sizes = {}
        for cast in _weight_casts(graph):
            (consumer,), weight = graph.successors(cast), graph.tensors[cast.inputs[0]]
            stored = model.graph.tensors.get(cast.inputs[0])
            # No fusion on the way needs these to be constant, other than BERT's Attention.
            if consumer.op in ("MatMul", "Gemm", "Gather") and stored and stored.digest:
                elements = math.prod(n for n in weight.shape or () if isinstance(n, int))
                sizes[cast.inputs[0]] = 2 * elements
        if sum(sizes.values()) <= CONVERTED_BYTES or model.ort_file or model.ir_version < 4:
            return
        self._spared = sizes.keys() - model.overridable
        if len(sizes) == len(_weight_casts(graph)):
            # ORT must convert something, since that is what makes it try the fusions again.
            self._spared.discard(min(sizes, key=sizes.__getitem__))
        proto = onnx.ModelProto.FromString(model.path.read_bytes())
        weights = [tensor for tensor in proto.graph.initializer if tensor.name in self._spared]
        proto.graph.input.extend(
            onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in weights
        )
        self._spared = {tensor.name for tensor in weights}
        self._path.write_bytes(proto.SerializeToString())
        self._runner.warnings.append(
            f"At level all this provider copies {sum(sizes.values()) / 1e9:.1f} GB of float16 "
            "matrices to float32. That was inferred, not done, so a fusion that needs their values "
            "(AttentionFusion) would not show."
        )

    def _converted(self, graph: Graph) -> Graph:
        casts = {n.name: n for n in _weight_casts(graph) if n.inputs[0] in self._spared}
        tensors = dict(graph.tensors)
        for cast in casts.values():
            weight, name = graph.tensors[cast.inputs[0]], cast.outputs[0]
            tensors[name] = replace(weight, name=name, dtype="float32")
        nodes = [node for node in graph.nodes if node.name not in casts]
        return replace(graph, nodes=nodes, tensors=tensors)


def _weight_casts(graph: Graph) -> list[Node]:
    """The Casts that ORT would fold: those of a float16 weight for a single consumer."""
    return [
        node
        for node in graph.nodes
        if node.op == "Cast"
        and node.name.startswith(PRECISION_CAST)
        and node.parent is None
        and graph.is_constant(node.inputs[0])
        and graph.tensors[node.inputs[0]].dtype == "float16"
        and len(graph.successors(node)) == 1
    ]
