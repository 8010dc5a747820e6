"""The weights that rewrites change.

A rewrite reads no weight. It writes nodes that compute the new one from the old, which ORT folds
when it loads the model. Only the model that is handed over has them computed.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from otxgraph.fusions.rewrites.core.values import run
from otxgraph.model import protos
from otxgraph.model.editable import prune
from otxgraph.model.scope import Array
from otxgraph.model.weights import append_weight, is_weight, span_in

COMPUTES_WEIGHT = "Computes a weight of a rewrite."  # The doc string of such a node.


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
    graphs, opset = protos.all_graphs(model), protos.opset_of(model)
    stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    makers = {name: node for graph in graphs for node in graph.node for name in node.output}

    def compute(name: str) -> Array:
        tensor = stored[name] if name in stored else protos.literal(makers[name])
        if tensor is not None:
            return read(tensor, folder)
        node = makers[name]
        return run(node, [compute(each) if each else None for each in node.input], opset)[0]

    with ExitStack() as stack:
        file = data_file and stack.enter_context(data_file.open("ab"))
        for graph in graphs:
            for name in _results(graph):
                tensor = numpy_helper.from_array(np.asarray(compute(name), order="C"), name)
                if file and is_weight(tensor):
                    data = tensor.raw_data
                    tensor = TensorProto(name=name, dims=tensor.dims, data_type=tensor.data_type)
                    append_weight(file, tensor, [data])
                graph.initializer.append(tensor)
    for graph in reversed(graphs):
        protos.keep(graph.node, lambda node: not _is_marked(node))
        prune(graph)


def _is_marked(node: NodeProto) -> bool:
    return node.doc_string == COMPUTES_WEIGHT


def _results(graph: GraphProto) -> list[str]:
    """What marked nodes make for the others."""
    needed = {name for node in graph.node if not _is_marked(node) for name in protos.reads(node)}
    return [node.output[0] for node in graph.node if _is_marked(node) and node.output[0] in needed]
