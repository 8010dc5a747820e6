"""A graph as the rewrites' patterns read it: with each tensor's sizes, open ones included."""

import math
from contextlib import suppress
from itertools import starmap
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from otxgraph.fusions.rewrites.core import shapes, values
from otxgraph.fusions.rewrites.core.sizes import Size, Sizes, Symbols, is_open
from otxgraph.fusions.rewrites.core.weights import read
from otxgraph.model import protos
from otxgraph.model.convert import shape_of
from otxgraph.model.scope import Array, Scope

STANDARD = ("", "ai.onnx")
ORT_DOMAIN = "com.microsoft"
_SMALL = 64  # The most elements of a tensor whose value is followed.
# On constants, ORT computes these when it loads the model. It keeps DequantizeLinear.
_FOLDED = frozenset(
    """Transpose Reshape Squeeze Unsqueeze Identity Cast Slice Concat Gather Pad Expand Add Sub Mul
    Div Neg Sqrt Reciprocal Pow Exp ReduceL2 ReduceSum MatMul ConstantOfShape""".split()
)
# How many rows these give depends on the data, and may be none.
_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique")
# A node that ORT would refuse, or a tensor of which nothing is known, raises one of these.
_UNKNOWN = (LookupError, ValueError, TypeError, RuntimeError, ArithmeticError)


class View(Scope):
    """The sizes are worked out from the inputs. Inputs' axes of one name count as equal.

    The numbers that the file declares for other tensors are used only after an op that is not known
    here, as they are often those of the day of export. Its names tell which sizes are equal.

    Attributes:
        sizes: Of each tensor whose rank is known.
        values: Of small tensors that follow from constants and sizes.
        fixed: Tensors that are the same on every run, and that ORT computes beforehand.
        holders: For each open size, the first tensor and axis that have it.
        selected: Tensors that come after an op that may select nothing.
    """

    def __init__(
        self,
        model: ModelProto,
        folder: Path,
        graph: GraphProto | None = None,
        outer: "View | None" = None,
    ) -> None:
        graph = model.graph if graph is None else graph
        super().__init__(model, graph, outer=outer)
        self.folder = folder
        self.symbols: Symbols = outer.symbols if outer else Symbols()
        self.sizes: dict[str, Sizes] = dict(outer.sizes) if outer else {}
        self.dtypes: dict[str, int] = dict(outer.dtypes) if outer else {}
        self.values: dict[str, Array] = dict(outer.values) if outer else {}
        self.fixed: set[str] = set(outer.fixed) if outer else set()
        self.holders: dict[Size, tuple[str, int]] = dict(outer.holders) if outer else {}
        self.selected: set[str] = set(outer.selected) if outer else set()
        self._by_name: dict[str, Size] = dict(outer._by_name) if outer else {}
        self.taken: set[str] = outer.taken if outer else _names(model)
        self.bodies: list[View] = []
        stored = {tensor.name for tensor in graph.initializer}
        fed = {value.name for value in graph.input}
        for value in graph.input:
            self._declare(value.name, by_name=outer is None)
        # Before IR version 4, every initializer had to be an input too.
        for name in stored if model.ir_version < 4 else stored - fed:
            self.store(name, self.stored[name])
        for value in graph.input:
            self._hold(value.name)
        for node in self.nodes:
            self.bodies += [View(model, folder, body, self) for _, body in protos.subgraphs(node)]
            self.infer(node)
            for name in node.output:
                self._use_names(name)
                self._hold(name)

    def with_bodies(self) -> list["View"]:
        return [self, *(view for body in self.bodies for view in body.with_bodies())]

    def of_type(self, *ops: str) -> list[NodeProto]:
        return [node for node in super().of_type(*ops) if node.domain in STANDARD]

    def made_by(self, tensor: str, *ops: str) -> NodeProto | None:
        node = super().made_by(tensor, *ops)
        return node if node is not None and node.domain in STANDARD else None

    def readers(self, tensor: str) -> list[NodeProto]:
        """The consumers that need more of it than its shape."""
        return [node for node in self.consumers(tensor) if node.op_type != "Shape"]

    def only_reader(self, tensor: str, *ops: str) -> NodeProto | None:
        """The one node that reads a tensor, if it is a standard op and one of any ``ops`` given."""
        readers = self.readers(tensor)
        if len(readers) != 1 or tensor in self.outputs or readers[0].domain not in STANDARD:
            return None
        return readers[0] if not ops or readers[0].op_type in ops else None

    def feeding(self, tensor: str, *ops: str) -> NodeProto | None:
        """The one of ``ops`` that makes a tensor, if only one node reads that."""
        return self.made_by(tensor, *ops) if self.only_reader(tensor) else None

    def number(self, tensor: str) -> float | None:
        """The value of a constant with one element."""
        value = self.values.get(tensor)
        if value is None or value.size != 1 or value.dtype == object:
            return None
        return float(value.item())

    def integers(self, node: NodeProto, name: str, slot: int = 1) -> list[int] | None:
        if len(node.input) <= slot or not node.input[slot]:
            return list(protos.attribute(node, name) or ()) or None
        value = self.values.get(node.input[slot])
        return None if value is None or value.dtype == object else value.ravel().tolist()

    def is_float(self, tensor: str, rank: int | None = None) -> bool:
        """Float32, and of a known rank: the one given, if any."""
        known = self.dtypes.get(tensor) == TensorProto.FLOAT and tensor in self.sizes
        return known and rank in (None, len(self.sizes[tensor]))

    def may_be_empty(self, tensor: str) -> bool:
        return tensor in self.selected and any(map(is_open, self.sizes.get(tensor, ())))

    def place(self, tensor: str) -> int:
        """The position of the node that makes a tensor, or -1 if none here does."""
        return self.producer_position.get(tensor, -1)

    def namesake(self, tensor: str, axis: int) -> Size | None:
        """The size of an earlier axis to which the file gives the same name."""
        return self._by_name.get(self._name_of(tensor, axis))

    def store(self, name: str, tensor: TensorProto) -> None:
        """Take note of a constant."""
        self.sizes[name], self.dtypes[name] = tuple(tensor.dims), tensor.data_type
        self.fixed.add(name)
        if math.prod(tensor.dims) <= _SMALL and tensor.data_type != TensorProto.STRING:
            with suppress(*_UNKNOWN):
                self.values[name] = read(tensor, self.folder)

    def note(self, tensor: str, sizes: Sizes) -> None:
        """Take note of a float32 tensor that a rewrite makes, where it knows best."""
        self.sizes[tensor], self.dtypes[tensor] = sizes, TensorProto.FLOAT

    def infer(self, node: NodeProto) -> None:
        """Work out what can be known of a node's outputs."""
        if (literal := protos.literal(node)) is not None:
            self.store(node.output[0], literal)
            return
        inputs, result = [name for name in node.input if name], node.output[0]
        if node.op_type in _SELECTING or not self.selected.isdisjoint(inputs):
            self.selected.update(node.output)
        if node.domain in STANDARD and node.op_type in _FOLDED and self.fixed.issuperset(inputs):
            self.fixed.add(result)
        if node.domain in (*STANDARD, ORT_DOMAIN):
            with suppress(
                *_UNKNOWN, onnx.shape_inference.InferenceError, onnx.checker.ValidationError
            ):
                self._ask_onnx(node)
            with suppress(*_UNKNOWN):
                self._apply_rule(node)
            with suppress(*_UNKNOWN):
                self._evaluate(node)
            self._name_elements(result)
        for name in node.output:
            if name and name not in self.sizes:
                self._declare(name, by_name=True)

    def _set(self, tensor: str, sizes: Sizes) -> None:
        self.sizes[tensor] = tuple(
            self.symbols.named(tensor, axis) if size is None else size
            for axis, size in enumerate(sizes)
        )

    def _hold(self, tensor: str) -> None:
        for axis, size in enumerate(self.sizes.get(tensor, ())):
            if is_open(size):
                self.holders.setdefault(size, (tensor, axis))
                if name := self._name_of(tensor, axis):
                    self._by_name.setdefault(name, size)

    def _name_of(self, tensor: str, axis: int) -> str:
        shape = self.shape(tensor) or ()
        name = shape[axis] if axis < len(shape) else None
        # Some tools write "?", "None" or "-1" for every size that they do not know.
        if not isinstance(name, str) or name == "None" or not any(map(str.isalpha, name)):
            return ""
        # The names of an output's axes are the user's, and nothing has checked them.
        doubtful = name.startswith("unk__") or tensor in self.outputs
        return "" if doubtful and tensor not in self.inputs else name

    def _use_names(self, tensor: str) -> None:
        """For the sizes that are new here, and not known to follow from others."""
        if tensor in self.sizes:
            self.sizes[tensor] = tuple(
                (self.namesake(tensor, axis) or size)
                if is_open(size) and size.is_Symbol and size not in self.holders
                else size
                for axis, size in enumerate(self.sizes[tensor])
            )

    def _declare(self, tensor: str, by_name: bool) -> None:
        self.fixed.discard(tensor)
        self.values.pop(tensor, None)
        if tensor not in self.types:
            return
        self.dtypes.setdefault(tensor, self.types[tensor].tensor_type.elem_type)

        def size_of(axis: int, declared: int | str | None) -> Size | None:
            if isinstance(declared, int):
                return declared if declared > 0 else None
            name = self._name_of(tensor, axis) if by_name else ""
            return self._by_name.get(name, self.symbols.named(name)) if name else None

        if (shape := shape_of(self.types[tensor])) is not None:
            self._set(tensor, tuple(starmap(size_of, enumerate(shape))))

    def _ask_onnx(self, node: NodeProto) -> None:
        if node.domain not in STANDARD or any(protos.subgraphs(node)):
            return
        if not onnx.defs.has(node.op_type, self.opset):
            return
        names: dict[Size, str] = {}
        types: dict[str, TypeProto] = {}
        constants: dict[str, TensorProto] = {}
        for name in filter(None, node.input):
            shape = self.sizes.get(name)
            dims = shape and [
                names.setdefault(size, f"size{len(names)}") if is_open(size) else size
                for size in shape
            ]
            types[name] = helper.make_tensor_type_proto(self.dtypes[name], dims)
            if name in self.values and self.values[name].dtype != object:
                constants[name] = numpy_helper.from_array(self.values[name])
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, constants, opset_imports=list(self.model.opset_import)
        )
        sizes: dict[int | str | None, Size] = {name: size for size, name in names.items()}
        for name, kind in inferred.items():
            self.dtypes[name] = kind.tensor_type.elem_type
            if (found := shape_of(kind)) is not None:
                # For some ops, ONNX computes with an open size as if it were 0.
                sure = [isinstance(n, int) and (n > 0 or not names) for n in found]
                pairs = zip(found, sure, strict=True)
                self._set(name, tuple(n if is_sure else sizes.get(n) for n, is_sure in pairs))

    def _apply_rule(self, node: NodeProto) -> None:
        if node.op_type in shapes.LIKE_FIRST_INPUT or node.op_type == "MultiHeadAttention":
            self.dtypes[node.output[0]] = self.dtypes[node.input[0]]
        elif node.domain not in STANDARD:
            return
        if (sizes := shapes.RULES[node.op_type](self, node)) is not None:
            by_onnx = self.sizes.get(node.output[0]) or (None,) * len(sizes)
            pairs = zip(sizes, by_onnx, strict=True)
            self._set(node.output[0], tuple(other if n is None else n for n, other in pairs))

    def _name_elements(self, tensor: str) -> None:
        """Of a short vector of unknown integers, so that a Concat still tells its other parts."""
        sizes = self.sizes.get(tensor)
        is_integers = self.dtypes.get(tensor) == TensorProto.INT64
        if is_integers and sizes in ((), (1,), (2,)) and tensor not in self.values:
            elements = [self.symbols.integer(tensor) for _ in range(math.prod(sizes))]
            self.values[tensor] = values.of_sizes(elements).reshape(sizes)

    def _evaluate(self, node: NodeProto) -> None:
        sizes = self.sizes[node.output[0]]
        if node.domain not in STANDARD or any(map(is_open, sizes)) or math.prod(sizes) > _SMALL:
            return
        if node.op_type == "Shape":
            start, end = (protos.attribute(node, name) for name in ("start", "end"))
            value: Array | None = values.of_sizes(self.sizes[node.input[0]][start:end])
        else:
            inputs = [self.values[name] if name else None for name in node.input]
            value = values.evaluate(node, inputs, self.opset, self.symbols)
        if value is not None and value.shape == sizes:
            self.values[node.output[0]] = value


def _names(model: ModelProto) -> set[str]:
    graphs = protos.all_graphs(model)
    names = {node.name for graph in graphs for node in graph.node}
    return names.union(*map(protos.defined, graphs))
