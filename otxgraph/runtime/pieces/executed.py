"""A graph that ORT saved and ran, as one list of nodes that pieces can be cut from."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from otxgraph.model import protos
from otxgraph.model.convert import name_nodes
from otxgraph.model.graph import Graph, Shape, Tensor
from otxgraph.model.optimized import SPILL_FILE, fill_defaults
from otxgraph.model.scope import Scope
from otxgraph.model.spans import OWN_FILE, span_of, without_weights
from otxgraph.runtime.specs import SessionSpec

# The types that both numpy and ORT's I/O binding have.
_BINDABLE = frozenset(
    "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
)


class ExecutedGraph:
    """The main graph of a saved model, with the branch that each If took in the If's place.

    Args:
        path: The file that ORT saved. It must stay until the pieces are written.
        graph: The same graph, with the types and shapes that were computed.
        file: The model that it was made from, with inferred shapes.
        order: The nodes that ran, in the order in which they first did.
        spec: The session for a piece of it: at ``disable``, with its external weights' folder.
        positions: Where the caller's own graph has each of its nodes.

    Attributes:
        scope: Its nodes in execution order. An *index* is a position among them.
        index_of: For each position of the caller's that ran, the node that is or holds it.
        positions: The caller's for each node. None for the result of an inlined branch.
        inferred: The shapes that ORT knows before a run.
    """

    def __init__(
        self,
        path: Path,
        graph: Graph,
        file: Graph,
        order: list[str],
        spec: SessionSpec,
        positions: Mapping[str, int],
    ) -> None:
        self.spec = spec
        self._files = {OWN_FILE: path, SPILL_FILE: path.with_name(SPILL_FILE)}
        model = onnx.ModelProto.FromString(without_weights(path))
        name_nodes(model)
        fill_defaults(model)
        turns = {name: turn for turn, name in enumerate(order)}
        nodes = _inlined(model.graph, model.graph, turns, protos.defined(model.graph))
        flat = onnx.GraphProto(node=nodes)
        del model.graph.node[:]
        model.graph.node.extend(flat.node)
        self.scope = Scope(model)
        self.index_of = {
            positions[inner.name]: index
            for index, node in enumerate(self.scope.nodes)
            for inner in protos.nested([node])
            if inner.name in turns and inner.name in positions
        }
        self.positions = [positions.get(node.name) for node in self.scope.nodes]
        self._tensors = {name: graph.tensors[name] for name in graph.inputs}
        for node in self.scope.nodes:
            holder, _, slot = node.name.rpartition(_RESULT)
            keys = graph.by_name[holder or node.name].outputs
            keys = keys[int(slot) :] if holder else keys
            pairs = zip(node.output, keys, strict=False)
            self._tensors |= {name: graph.tensors[key] for name, key in pairs if name}
        self.inferred = self._infer_shapes(file)

    @property
    def data_folder(self) -> str:
        """Where the model's own external weights are."""
        return self.spec.data_folder or str(Path(self.spec.path).parent)

    def is_bindable(self, name: str) -> bool:
        """Whether a value can be handed from one piece to another."""
        declared = self.scope.types.get(name)
        is_tensor = declared is None or declared.WhichOneof("value") in ("tensor_type", None)
        return is_tensor and self._tensors.get(name, Tensor(name)).dtype in _BINDABLE

    def type_of(self, name: str) -> onnx.TypeProto:
        """Of a bindable value, with as much of its shape as ORT knows before a run."""
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(self._tensors[name].dtype))
        return helper.make_tensor_type_proto(dtype, self.inferred.get(name))

    def _infer_shapes(self, file: Graph) -> dict[str, Shape]:
        """ORT saves none, so take the file's. What ORT made is known as far as its input is."""
        found: dict[str, Shape] = {}
        for name, tensor in self._tensors.items():
            computed, node = tensor.shape, self.scope.producer.get(name)
            if name in file.tensors:
                shape = file.tensors[name].shape
            else:
                known = found.get(node.input[0]) if node and node.input else None
                shape = None if known is None or None in known else computed
            if shape is None or (node and (computed is None or len(shape) != len(computed))):
                continue
            # A stale annotation only makes ORT warn, but an input of another shape is refused.
            sizes = zip(shape, computed or (), strict=False)
            if all(size == other for size, other in sizes if isinstance(size, int)):
                found[name] = shape
        return found

    def size_bytes(self, name: str) -> int:
        """Of an initializer or a bindable value. 0 for any other."""
        if (stored := self.scope.stored.get(name)) is not None:
            return math.prod(stored.dims) * protos.item_bytes(stored)
        if not self.is_bindable(name):
            return 0
        tensor = self._tensors[name]
        sizes = [size if isinstance(size, int) else 0 for size in tensor.shape or ()]
        return math.prod(sizes) * np.dtype(tensor.dtype).itemsize

    def weight_bytes(self, index: int) -> int:
        """The size of the initializers that a node reads."""
        scope = self.scope
        return sum(self.size_bytes(name) for name in scope.reads[index] if name in scope.stored)

    def embed_new_weights(self, piece: onnx.ModelProto) -> None:
        """Read into a piece the weights that ORT made. The model's own stay external."""
        for tensor in protos.external_tensors(piece):
            if protos.external_entries(tensor)["location"] in self._files:
                tensor.raw_data = b"".join(span_of(tensor, self._files).chunks())
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")


_RESULT = "\0result "  # Between an If's name and the number of an output that its branch gives.


def _inlined(
    graph: onnx.GraphProto, main: onnx.GraphProto, turns: Mapping[str, int], taken: set[str]
) -> list[onnx.NodeProto]:
    """A graph's nodes in execution order. What an inlined branch stores is added to ``main``."""
    found = []
    for node in sorted(graph.node, key=lambda node: turns.get(node.name, -1)):
        if (value := protos.literal(node)) is not None:
            main.initializer.append(value)
            main.initializer[-1].name = node.output[0]
            continue
        branches = [body for _, body in protos.subgraphs(node)] if node.op_type == "If" else []
        ran = [body for body in branches if any(inner.name in turns for inner in body.node)]
        if len(ran) != 1 or not taken.isdisjoint(protos.defined(ran[0])):
            found.append(node)
            continue
        (body,) = ran
        taken |= protos.defined(body)
        main.initializer.extend(body.initializer)
        main.value_info.extend([*body.value_info, *body.output])
        found += _inlined(body, main, turns, taken)
        for slot, (result, name) in enumerate(zip(body.output, node.output, strict=True)):
            handing_on = f"{node.name}{_RESULT}{slot}"
            found.append(helper.make_node("Identity", [result.name], [name], handing_on))
    return found


def is_branch_result(node: onnx.NodeProto) -> bool:
    """Whether it only hands on an inlined branch's result, which ORT does without a node."""
    return _RESULT in node.name
