"""The graph that a session ran, from a file made on another machine."""

import os
from pathlib import Path

import msgspec
import onnx

from otxgraph.common.files import StrPath
from otxgraph.model.convert import name_nodes, to_graph
from otxgraph.model.graph import Graph
from otxgraph.model.optimized import fill_defaults
from otxgraph.model.protos import all_graphs
from otxgraph.model.sources import open_source, parse_model


def load_as_run(model: StrPath) -> Graph:
    """A file's graph in a form that compares with one that ORT saved. It needs no external data."""
    label = os.fspath(model)
    named = label.startswith(("example:", "hf://"))
    proto = open_source(label).proto if named else parse_model(Path(label), label, pipe_ok=True)
    for body in all_graphs(proto):
        _store_constants(body)
    fill_defaults(proto)
    graph = to_graph(proto, name_nodes(proto))
    for key, tensor in graph.tensors.items():
        # Each saved graph puts the same weight at another place, so only its name can tell.
        if tensor.digest and tensor.digest.startswith("file:"):
            graph.tensors[key] = msgspec.structs.replace(tensor, digest=f"file:{tensor.name}")
    return graph


def _store_constants(graph: onnx.GraphProto) -> None:
    """ORT makes initializers of Constant nodes as it loads a model."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Constant" and [a.name for a in node.attribute] == ["value"]:
            for name in node.output:
                graph.initializer.append(node.attribute[0].t)
                graph.initializer[-1].name = name
            del graph.node[index]
