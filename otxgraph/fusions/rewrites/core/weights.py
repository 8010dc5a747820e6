"""The weights that rewrites change.

A rewrite reads no weight. It writes nodes that compute the new one from the old, which ORT folds
when it loads the model. Only the model that is handed over has them computed.
"""

from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from otxgraph.fusions.rewrites.core.values import run
from otxgraph.model import protos
from otxgraph.model.editable import prune
from otxgraph.model.scope import Array
from otxgraph.model.weights import append_weight, is_weight, span_in

COMPUTES_WEIGHT = "Computes a weight of a rewrite."  # The doc string of such a node.
_Known = dict[str, TensorProto | NodeProto]


def read(tensor: TensorProto, folder: Path) -> Array:
    if protos.is_external(tensor):
        data = b"".join(span_in(folder, tensor).chunks())
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    return numpy_helper.to_array(tensor)


def store_weights(model: ModelProto, folder: Path, data_file: Path | None = None) -> None:
    """Replace the nodes that compute the rewrites' weights with their results, one at a time.

    Args:
        folder: Where the model's external data is.
        data_file: The file to append large results to. Without one, they go into the model.
    """
    opset = protos.opset_of(model)

    def compute(name: str, known: _Known) -> Array:
        found = known[name]
        if isinstance(found, TensorProto):
            return read(found, folder)
        return run(found, [compute(n, known) if n else None for n in found.input], opset)[0]

    def store(graph: GraphProto, outer: _Known, file: BinaryIO | None) -> None:
        known = outer | {tensor.name: tensor for tensor in graph.initializer}
        known |= {name: protos.literal(node) or node for node in graph.node for name in node.output}
        for _, body in (found for node in graph.node for found in protos.subgraphs(node)):
            store(body, known, file)
        for name in _results(graph):
            tensor = numpy_helper.from_array(np.asarray(compute(name, known), order="C"), name)
            if file and is_weight(tensor):
                data = tensor.raw_data
                tensor = TensorProto(name=name, dims=tensor.dims, data_type=tensor.data_type)
                append_weight(file, tensor, [data])
            graph.initializer.append(tensor)
        protos.keep(graph.node, lambda node: not _is_marked(node))
        prune(graph)

    with data_file.open("ab") if data_file else nullcontext() as file:
        store(model.graph, {}, file)


def _is_marked(node: NodeProto) -> bool:
    return node.doc_string == COMPUTES_WEIGHT


def _results(graph: GraphProto) -> list[str]:
    """What marked nodes make for the others."""
    needed = {name for node in graph.node if not _is_marked(node) for name in protos.reads(node)}
    return [node.output[0] for node in graph.node if _is_marked(node) and node.output[0] in needed]
