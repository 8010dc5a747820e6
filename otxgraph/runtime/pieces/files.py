"""Writing each piece as a model of its own. Equal pieces of different graphs are one file."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from otxgraph.common.files import unwritable
from otxgraph.model import protos
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.runtime.pieces.cut import Pair
from otxgraph.runtime.pieces.executed import ExecutedGraph
from otxgraph.runtime.pieces.memory import bound_tensors

PAD_OUTPUT = "otxgraph pad"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# Beside such weights the cost of an argument is nothing, and equal pieces matter more.
_UNPADDED_BYTES = 2**20
# What a bound output costs, in inputs. It spares ORT the making of a tensor, which outweighs the
# argument itself, unless the weights are so large that every argument is fetched from main memory.
_WARM_OUTPUT_COST, _COLD_OUTPUT_COST, _COLD_BYTES = -2, 1, 2**23
_PAD = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


@dataclass(frozen=True)
class Call:
    """One piece in a run of a graph. Each mapping goes from the piece's names to the graph's.

    Attributes:
        piece: The index of its file.
        outputs: Those that are written to planned places.
        recorded: Its other results that later pieces need. They are fetched only once.
        declaration: Bytes that, appended to the file, make outputs of ``recorded``.
        pads: Inputs that only make a call add as much to its nodes on both sides.
        random: Whether it only draws random numbers.
    """

    piece: int
    inputs: dict[str, str]
    outputs: dict[str, str]
    recorded: dict[str, str]
    declaration: np.ndarray
    pads: list[str]
    random: bool


class _Edges(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    recorded: list[str]


class PieceFiles:
    """The pieces written so far.

    Attributes:
        specs: The session of each, as the worker takes it.
        weight_bytes: Their initializers' size in all.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[tuple[bytes, int], tuple[int, list[str]]] = {}
        self.specs: list[dict[str, Any]] = []
        self.weight_bytes = 0

    def write(
        self, graphs: Sequence[ExecutedGraph], pairs: Sequence[Pair]
    ) -> tuple[list[Call], list[Call]]:
        """The calls that run each of two graphs, one for each pair."""
        edges = [_edges(graph, [p.sides[side] for p in pairs]) for side, graph in enumerate(graphs)]
        calls: tuple[list[Call], list[Call]] = [], []
        repeats: tuple[Counter[bytes], Counter[bytes]] = Counter(), Counter()
        all_bytes = sum(map(graphs[1].weight_bytes, range(len(graphs[1].scope.nodes))))
        output_cost = _COLD_OUTPUT_COST if all_bytes >= _COLD_BYTES else _WARM_OUTPUT_COST
        for pair, *both in zip(pairs, *edges, strict=True):
            weights = [sum(map(g.weight_bytes, s)) for g, s in zip(graphs, pair.sides, strict=True)]
            pads = _pads(both, output_cost) if min(weights) < _UNPADDED_BYTES else [0, 0]
            for side, graph in enumerate(graphs):
                own = pair.sides[side], both[side], pads[side]
                calls[side].append(self._call(graph, *own, weights[side], repeats[side]))
        return calls

    def _call(
        self,
        graph: ExecutedGraph,
        nodes: list[int],
        edges: _Edges,
        pads: int,
        weight_bytes: int,
        repeats: Counter[bytes],
    ) -> Call:
        fed = {name: graph.type_of(name) for name in edges.inputs}
        piece = graph.scope.extract(nodes, dict.fromkeys(edges.outputs), fed)
        pad_names = _pad(piece, pads)
        graph.embed_new_weights(piece)
        config = graph.spec.config | {"session.use_env_allocators": "1"}
        if protos.external_tensors(piece):
            config[_DATA_FOLDER] = graph.data_folder
        spec = replace(graph.spec, path="", data_folder=None, config=config).for_worker()
        # The memory plan assumes the nodes' order in the file, and ORT's default order is another.
        spec["attributes"] |= {"execution_order": "PRIORITY_BASED"}
        content, names = _without_names(piece)
        digest = hashlib.sha1(content + repr(spec).encode(), usedforsecurity=False).digest()
        # Equal layers of one graph each have their own kernels, and so their own sessions.
        repeats[digest] += 1
        if (digest, repeats[digest]) not in self._written:
            self._written[digest, repeats[digest]] = len(self.specs), names
            self.specs.append(spec | {"path": str(self._save(piece, graph))})
            self.weight_bytes += weight_bytes
        index, in_file = self._written[digest, repeats[digest]]
        own = dict(zip(names, in_file, strict=True))
        inputs, outputs, recorded = ({own[name]: name for name in some} for some in edges)
        more = onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in recorded])
        declaration = np.frombuffer(onnx.ModelProto(graph=more).SerializeToString(), np.uint8)
        random = {graph.scope.nodes[node].op_type for node in nodes} <= RANDOM_OPS
        return Call(index, inputs, outputs, recorded, declaration, pad_names, random)

    def _save(self, piece: onnx.ModelProto, graph: ExecutedGraph) -> Path:
        # ORT checks each result against a shape that it knows, which is much of a tiny node's time.
        types = graph.scope.types
        known = (name for node in piece.graph.node for name in node.output if name in types)
        piece.graph.value_info.extend(onnx.ValueInfoProto(name=n, type=types[n]) for n in known)
        path = self._folder / f"piece-{len(self.specs)}.onnx"
        try:
            path.write_bytes(piece.SerializeToString())
        except OSError as error:
            raise unwritable(path, error) from error
        return path


def _edges(graph: ExecutedGraph, pieces: Sequence[list[int]]) -> list[_Edges]:
    """What each piece of a graph takes from others and from the feed, and what it gives."""
    scope, bound = graph.scope, bound_tensors(graph)
    inputs = [[name for name in scope.needs(nodes) if name not in scope.stored] for nodes in pieces]
    needed = {name for names in inputs for name in names}
    found = []
    for nodes, names in zip(pieces, inputs, strict=True):
        written = [name for index in nodes for name in scope.nodes[index].output]
        recorded = [name for name in written if name in needed and name not in bound]
        found.append(_Edges(names, [name for name in written if name in bound], recorded))
    return found


def _pads(both: Sequence[_Edges], output_cost: int) -> list[int]:
    """How many inputs each side adds, so that its arguments cost what the other's do."""
    costs = [len(own.inputs) + output_cost * len(own.outputs) for own in both]
    return [max(costs) - cost for cost in costs]


def _pad(piece: onnx.ModelProto, inputs: int) -> list[str]:
    """Add those, and one node, since ORT takes a shorter way through a graph without any."""
    names = [f"{PAD_OUTPUT} {number}" for number in range(inputs + 1)]
    if not protos.opset_of(piece):
        piece.opset_import.add(domain="", version=13)
    piece.graph.node.insert(0, helper.make_node("Identity", names[:1], [PAD_OUTPUT]))
    piece.graph.input.extend(onnx.ValueInfoProto(name=name, type=_PAD) for name in names)
    piece.graph.output.append(onnx.ValueInfoProto(name=PAD_OUTPUT, type=_PAD))
    return names


def _without_names(piece: onnx.ModelProto) -> tuple[bytes, list[str]]:
    """Bytes that are equal for pieces which differ only in their names, and its values' names."""
    graph, numbers = onnx.GraphProto(), {"": "0"}
    graph.CopyFrom(piece.graph)

    def number(name: str) -> str:
        return numbers.setdefault(name, str(len(numbers)))

    for node in graph.node:
        # A subgraph keeps its names, so the outer values that it reads must keep theirs.
        node.name = " ".join(f"{number(name)}={name}" for name in protos.captured(node))
        node.doc_string = ""
        for names in (node.input, node.output):
            names[:] = [number(name) for name in names]
        node.attribute.sort(key=lambda attribute: attribute.name)
    for values in (graph.input, graph.output, graph.initializer):
        for value in values:
            value.name = number(value.name)
    for dim in (dim for value in graph.input for dim in value.type.tensor_type.shape.dim):
        dim.ClearField("dim_param")
    versions = sorted((o.domain, o.version) for o in piece.opset_import)
    used = [version for version in versions if any(n.domain == version[0] for n in graph.node)]
    return graph.SerializeToString() + repr(used).encode(), list(numbers)
