"""What a classical pipeline expects in each column of an input, read from its own operators."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from otxgraph.model import protos
from otxgraph.model.graph import Node
from otxgraph.model.prepare import Prepared

# For each place along a tensor's last axis, the column of the input that it holds, if any.
Layout = tuple[int | None, ...]

_KEEPS_COLUMNS = frozenset(
    "Cast Identity Reshape Flatten Squeeze Unsqueeze Imputer StringNormalizer Tokenizer".split()
)
_CATEGORIES = {
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "LabelEncoder": ("keys_strings", "keys_int64s", "keys_floats", "keys_tensor"),
    "DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
}
_MAX_WIDTH, _MAX_PLACES = 10**5, 10**7  # Of one layout, and of all that are followed.


@dataclass(frozen=True)
class Column:
    """``values`` are the categories, the words, a mean and a deviation, or trees' thresholds."""

    kind: Literal["categories", "words", "scaled", "thresholds"]
    values: Sequence[Any]


class Pipeline:
    """Follows an input's columns through the operators that only select and join them."""

    def __init__(self, model: Prepared) -> None:
        self._model, self._graph = model, model.graph
        self.is_classical = any(
            node.domain == "ai.onnx.ml" or node.op == "TfIdfVectorizer"
            for node in model.graph.nodes
        )

    def columns(self, name: str, width: int) -> dict[int, Column]:
        """The columns of which something is known, by the first operator that interprets each."""
        found: dict[int, Column] = {}
        if width > _MAX_WIDTH:
            return found
        queue: list[tuple[str, Layout]] = [(name, tuple(range(width)))]
        seen, places = set(queue), 0
        for tensor, layout in queue:
            for node in self._graph.consumers.get(tensor, ()):
                for index, column in self._expected(node, tensor, layout):
                    if index is not None and len(column.values):
                        found.setdefault(index, column)
                after = self._after(node, tensor, layout)
                places += len(after) + 1
                if places > _MAX_PLACES:
                    return found
                if any(index is not None for index in after):
                    queue += {(node.outputs[0], after)} - seen
                    seen.add((node.outputs[0], after))
        return found

    def _expected(
        self, node: Node, tensor: str, layout: Layout
    ) -> Iterator[tuple[int | None, Column]]:
        if node.op in _CATEGORIES or node.op == "CategoryMapper":
            text = self._graph.tensors[tensor].dtype == "string"
            names = _CATEGORIES.get(node.op, ("cats_strings" if text else "cats_int64s",))
            column = Column("categories", self._attribute(node, *names))
            yield from ((index, column) for index in layout)
        elif node.op == "TfIdfVectorizer":
            column = Column("words", self._attribute(node, "pool_strings", "pool_int64s"))
            yield from ((index, column) for index in layout)
        elif node.op == "Scaler":
            offset, scale = (self._attribute(node, name) for name in ("offset", "scale"))
            if len(offset) == len(scale) in (1, len(layout)) and all(scale):
                for place, index in enumerate(layout):
                    at = place % len(scale)
                    yield index, Column("scaled", (offset[at], 1 / scale[at]))
        elif node.op.startswith("TreeEnsemble"):
            splits = self._attribute(node, "nodes_values", "nodes_values_as_tensor", "nodes_splits")
            features, modes = (self._attribute(node, f"nodes_{n}") for n in ("featureids", "modes"))
            thresholds: dict[int, list[float]] = {}
            for feature, mode, split in zip(features, modes, splits, strict=False):
                if mode != "LEAF" and 0 <= feature < len(layout) and np.isfinite(split):
                    thresholds.setdefault(feature, []).append(split)
            yield from ((layout[i], Column("thresholds", thresholds[i])) for i in thresholds)

    def _after(self, node: Node, tensor: str, layout: Layout) -> Layout:
        """The layout of a node's output; empty where the columns are lost."""
        if node.op == "Concat" and node.attributes.get("axis") in (1, -1):
            joined: Layout = ()
            for part in node.inputs:
                width = (self._graph.tensors[part].shape or (None,))[-1]
                if len(joined) > _MAX_WIDTH:
                    break
                if part == tensor:
                    joined += layout
                elif isinstance(width, int) and width <= _MAX_WIDTH:
                    joined += (None,) * width
                else:
                    break
            return joined
        if node.inputs[:1] != (tensor,) or not node.outputs:
            return ()
        if node.op in _KEEPS_COLUMNS:
            return layout
        constants = [self._constants.get(name) for name in node.inputs[1:]]
        if not constants or not all(constants):
            return ()
        first, *others = (np.ravel(numpy_helper.to_array(c)).tolist() for c in constants if c)
        along_columns = node.op == "Gather" and node.attributes.get("axis") in (1, -1)
        if node.op == "ArrayFeatureExtractor" or along_columns:
            return tuple(layout[i] if -len(layout) <= i < len(layout) else None for i in first)
        if node.op == "Slice" and others[1:] in ([[1]], [[-1]]):
            return layout[first[0] : others[0][0]]
        return ()

    def _attribute(self, node: Node, *names: str) -> list[Any]:
        """The first that the node has. The graph holds only a digest of a long one."""
        for attribute in self._attributes.get(node.name, ()):
            if attribute.name in names:
                value = helper.get_attribute_value(attribute)
                if isinstance(value, onnx.TensorProto):
                    value = [] if protos.is_external(value) else numpy_helper.to_array(value).flat
                if len(value):
                    return [protos.text(v) if isinstance(v, bytes) else v for v in value]
        return []

    @cached_property
    def _proto(self) -> onnx.GraphProto:
        return onnx.ModelProto.FromString(self._model.path.read_bytes()).graph

    @cached_property
    def _attributes(self) -> dict[str, Sequence[onnx.AttributeProto]]:
        return {node.name: node.attribute for node in self._proto.node}

    @cached_property
    def _constants(self) -> dict[str, onnx.TensorProto]:
        """Those that can be indices."""
        found = {tensor.name: tensor for tensor in self._proto.initializer}
        for node in self._proto.node:
            if node.op_type == "Constant" and node.attribute:
                found[node.output[0]] = node.attribute[0].t
        indices = (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        return {
            n: t for n, t in found.items() if t.data_type in indices and not protos.is_external(t)
        }
