"""Seeded values that a model accepts, chosen by each input's name and by what reads it."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from otxgraph.common.units import abridged
from otxgraph.model.graph import Graph, Node
from otxgraph.model.prepare import Prepared
from otxgraph.runtime.inputs.columns import Column, Pipeline
from otxgraph.runtime.inputs.sizes import Decoder, Labels, Shapes, sizes_in

_KEEPS_VALUES = frozenset(
    "Cast Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Expand Concat Tile".split()
)
# What reading a malformed operator raises. ORT will refuse it in better words.
_MALFORMED = ValueError, TypeError, IndexError
_PIECE = 2**20
_WORDS = 32  # In a generated text.
_SAID = {
    "categories": "the model's own categories",
    "words": "words of the model's vocabulary",
    "scaled": "random, in the range that the model scales",
    "thresholds": "random, around the trees' thresholds",
}


class Generator:
    """Each method gives values, and in words how they were chosen."""

    def __init__(self, model: Prepared, labels: Labels, shapes: Shapes, seed: int) -> None:
        self._graph, self._labels, self._shapes = model.graph, labels, shapes
        self._random = np.random.default_rng(seed)
        self._pipeline = Pipeline(model)
        sizes, decoder = sizes_in(labels, shapes), Decoder.find(labels)
        self._past = sizes[decoder.past[0]] if decoder.past else None
        self._new = sizes[decoder.new[0]] if decoder.new else 1

    def tensor(self, name: str, dtype: np.dtype[Any]) -> tuple[NDArray[Any], str]:
        values, how = self._plain(name, dtype)
        array = np.require(values, dtype, ["C", "W"])
        if self._pipeline.is_classical and array.size:
            table = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
            with suppress(*_MALFORMED):
                for index, column in sorted(self._pipeline.columns(name, table.shape[1]).items()):
                    drawn = self._draw(column, len(table))
                    # A Cast on the way may have turned numbers into text, or the reverse.
                    if dtype.kind == "O" and drawn.dtype.kind != "U":
                        drawn = drawn.astype(str) if _is_parsed(self._graph, name) else drawn
                    if (drawn.dtype.kind == "U") == (dtype.kind == "O"):
                        table[:, index], how = drawn, _SAID[column.kind]
        return array, how

    def mapping(self, name: str, element: int) -> tuple[dict[Any, Any], str] | None:
        """A value for each key that the model looks for, or None if it names none."""
        column = None
        with suppress(*_MALFORMED):
            column = self._pipeline.columns(name, 1).get(0)
        if column is None or not element:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(element)
        values = self._random.uniform(1, 4, len(column.values))
        values = values.astype(str if dtype.kind == "O" else dtype)
        return dict(zip(column.values, values.tolist(), strict=True)), "random, for every key"

    def _plain(self, name: str, dtype: np.dtype[Any]) -> tuple[Any, str]:
        shape, random = self._shapes[name], self._random
        size = math.prod(shape)
        if dtype.kind == "O" and _is_parsed(self._graph, name):
            return random.choice(["1", "2", "3"], shape), "random digits"
        if dtype.kind == "O":
            return random.choice(["a", "b", "c"], shape), "random letters"
        if "mask" in name.lower():
            return np.ones(shape, dtype), "ones"
        if dtype.kind == "b" and size == 1:
            # A merged decoder's switch between the branch that reads the cache and the other.
            value = not ("cache" in name.lower() and self._past == 0)
            return np.full(shape, value), str(value).lower()
        if dtype.kind == "b":
            return self._between(0, 2, shape, dtype), "random"
        if "int" in dtype.name:
            return self._integers(name, dtype)
        if size <= 4 and len(shape) <= 1:
            # A scale, speed or temperature, more likely than data.
            return random.uniform(0.9, 1.1, shape), "random near 1"
        return random.standard_normal(shape, np.float32), "random normal"

    def _integers(self, name: str, dtype: np.dtype[Any]) -> tuple[Any, str]:
        shape, word = self._shapes[name], name.lower()
        rows = _table_rows(self._graph, name)
        if re.search("position|^(input_)?pos(_ids)?$", word) and shape:
            first = self._first_position(shape[-1])
            positions = (first + np.arange(shape[-1])) % (rows or 2**31)
            return np.broadcast_to(positions, shape), abridged(positions, 3)
        if rows is None and (length := self._length(name)) is not None:
            return np.full(shape, length), f"all {length}"
        if rows is None and dtype.name in ("uint8", "int8"):
            limits = np.iinfo(dtype)
            return self._between(limits.min, limits.max + 1, shape, dtype), "random"
        if rows is None:
            # With nothing known, 1 is the value most often valid: as index, count, size or divisor.
            if math.prod(shape) <= 4:
                return np.ones(shape), "ones"
            return self._between(1, 4, shape, dtype), "random from 1 to 3"
        rows = min(rows, {"uint8": 256, "int8": 128, "int16": 2**15}.get(dtype.name, rows))
        return self._between(0, rows, shape, dtype), f"random below {rows}"

    def _between(self, low: int, high: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Drawn in pieces as int64, so that one seed gives int32 and int64 ids the same values."""
        values = np.empty(math.prod(shape), dtype)
        for start in range(0, values.size, _PIECE):
            piece = values[start : start + _PIECE]
            piece[:] = self._random.integers(low, high, piece.size).astype(dtype)
        return values.reshape(shape)

    def _first_position(self, new: int) -> int:
        """New tokens follow the past. Where its size is fixed, the mask shows how long it is."""
        if self._past is not None:
            return self._past
        shapes = self._shapes
        cached = any(re.search("past|cache", n.lower()) and len(shapes[n]) > 2 for n in shapes)
        masks = [s[-1] for n, s in shapes.items() if s and re.match("(att.*_)?mask", n)]
        return max(masks[0] - new, 0) if cached and masks else 0

    def _length(self, name: str) -> int | None:
        """The value of an input that tells a length, or None if it is no such input."""
        word, past = name.lower(), self._past or 0
        total = past + self._new if self._past is not None else self._sequence()
        for node, tensor in _consumers(self._graph, name):
            if node.op == "GroupQueryAttention" and tensor in node.inputs[5:7]:
                return total - (tensor == node.inputs[5])  # `seqlens_k` is the last position.
        if not re.search(r"len(gth)?s?($|_)", word):
            return None
        return past if "past" in word else total if "total" in word else self._sequence()

    def _sequence(self) -> int:
        """The first size after a batch that the model leaves open; else the first of any."""
        others = [(n, s) for n, s in self._shapes.items() if len(s) > 1]
        for name, shape in others:
            for size, label in zip(shape[1:], self._labels.get(name, ())[1:], strict=False):
                if isinstance(label, str):
                    return size
        return others[0][1][1] if others else 1

    def _draw(self, column: Column, rows: int) -> NDArray[Any]:
        values, random = np.array(column.values), self._random
        if column.kind == "scaled":
            return random.normal(values[0], abs(values[1]), rows)
        if column.kind == "thresholds":
            return random.normal(random.choice(values, rows), values.std() / 4 or 0.5, rows)
        if column.kind == "words" and values.dtype.kind == "U":
            return np.array([" ".join(words) for words in random.choice(values, (rows, _WORDS))])
        return np.asarray(random.choice(values, rows))


def _consumers(graph: Graph, name: str) -> Iterator[tuple[Node, str]]:
    """Each node that reads an input's own values, with the tensor in which it gets them."""
    seen, tensors = {name}, [name]
    for tensor in tensors:
        for node in graph.consumers.get(tensor, ()):
            yield node, tensor
            if node.op in _KEEPS_VALUES and (node.op == "Concat" or node.inputs[0] == tensor):
                tensors += [output for output in node.writes if output not in seen]
                seen.update(node.writes)


def _is_parsed(graph: Graph, name: str) -> bool:
    """Whether some of an input's text is cast to a number."""
    seen, tensors = {name}, [name]
    for tensor in tensors:
        for node in graph.consumers.get(tensor, ()):
            if node.op in ("Cast", "CastLike") and node.attributes.get("to") != TensorProto.STRING:
                return True
            text = [w for w in node.writes if graph.tensors[w].dtype in ("string", None)]
            tensors += [output for output in text if output not in seen]
            seen.update(text)
    return False


def _table_rows(graph: Graph, name: str) -> int | None:
    """The size of the smallest table in which this input's values are looked up."""
    tables = []
    for node, tensor in _consumers(graph, name):
        if node.op.startswith("Gather") and node.op != "GatherND":
            axis = node.attributes.get("axis", node.attributes.get("gather_axis", 0))
            tables += [(node.inputs[0], axis)] if node.inputs[1:2] == (tensor,) else []
        elif node.op == "EmbedLayerNormalization":
            pairs = zip(node.inputs[:2], node.inputs[2:5:2], strict=False)
            tables += [(table, 0) for ids, table in pairs if ids == tensor and table]
    shapes = [(graph.tensors[table].shape or (), axis) for table, axis in tables]
    sizes = [shape[axis] for shape, axis in shapes if -len(shape) <= axis < len(shape)]
    return min((size for size in sizes if isinstance(size, int)), default=0) or None
