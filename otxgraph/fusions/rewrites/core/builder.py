"""Writing the replacement for one site, apart from the model."""

import heapq
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from otxgraph.fusions.rewrites.core.sizes import Size, Sizes, is_open
from otxgraph.fusions.rewrites.core.view import STANDARD, View
from otxgraph.fusions.rewrites.core.weights import COMPUTES_WEIGHT


class Builder:
    """New nodes, and the tensors of the model that they compute instead.

    The old nodes go only when nothing reads them any more, so any replacements fit together. A
    tensor may be computed only from those before it in the model, which rules out cycles.

    Attributes:
        origin: The node whose name and source the next new nodes take.
        assumption: What must hold for the replacement to be right.
        possible: False once it has needed a size that no earlier tensor has.
    """

    def __init__(self, view: View, origin: NodeProto) -> None:
        self.view, self.origin = view, origin
        self.assumption = ""
        self.possible = True
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.replaced: dict[str, str] = {}
        self._made: dict[Hashable, Any] = {}
        self._read: dict[str, None] = {}

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.make(op, inputs, 1, **attributes)[0]

    def make(self, op: str, inputs: Sequence[str], results: int, **attributes: Any) -> list[str]:
        """A node's outputs. The same op on the same inputs is written once."""
        key = (op, *inputs, repr(attributes))
        if key not in self._made:
            name = self._fresh(f"{self.origin.name}/{op}")
            outputs = [self._fresh(f"{name}_output_{index}") for index in range(results)]
            node = helper.make_node(op, inputs, outputs, name, **attributes)
            self.view.infer(node)
            if outputs[0] in self.view.fixed:
                node.doc_string = COMPUTES_WEIGHT
            else:
                node.metadata_props.extend(self.origin.metadata_props)
                node.doc_string = self.origin.doc_string
            self.nodes.append(node)
            self._read.update((name, None) for name in inputs if self._is_old(name))
            self._made[key] = outputs
        return list(self._made[key])

    def like(self, node: NodeProto, *inputs: str, **changes: Any) -> list[str]:
        """The same op on other inputs, with its attributes but for the changes."""
        self.origin = node
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        attributes |= changes | {"domain": node.domain or None}
        return self.make(node.op_type, inputs, len(node.output), **attributes)

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(value, dtype)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self._fresh(f"{self.origin.name}/constant")
            self.constants.append(numpy_helper.from_array(array, self._made[key]))
            self.view.store(self._made[key], self.constants[-1])
        return str(self._made[key])

    def floats(self, value: Any) -> str:
        return self.constant(value, np.float32)

    def along(self, op: str, tensor: str, *axes: int) -> str:
        """Squeeze or Unsqueeze, as the model's opset spells its axes."""
        if self.view.opset >= 13:
            return self.op(op, tensor, self.constant(axes))
        return self.op(op, tensor, axes=axes)

    def transpose(self, tensor: str, *order: int) -> str:
        return self.op("Transpose", tensor, perm=order)

    def slice(self, tensor: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", tensor, *(self.constant([n]) for n in (start, end, axis)))

    def split(self, tensor: str, axis: int, lengths: Sequence[int]) -> list[str]:
        if self.view.opset >= 13:
            return self.make("Split", [tensor, self.constant(lengths)], len(lengths), axis=axis)
        return self.make("Split", [tensor], len(lengths), axis=axis, split=lengths)

    def reshape(self, tensor: str, sizes: Sequence[Size]) -> str:
        """To sizes that may be open. A Reshape is written only if they differ."""
        if self.view.sizes[tensor] == tuple(sizes):
            return tensor
        self._read.update({tensor: None} if self._is_old(tensor) else {})
        target = constant_target(self.view.sizes[tensor], tuple(sizes))
        if target is None:
            result = self.op("Reshape", tensor, self.shape(sizes))
        else:
            result = self.op("Reshape", tensor, self.constant(target))
        self.view.sizes[result] = tuple(sizes)
        return result

    def shape(self, sizes: Sequence[Size], before: int | None = None) -> str:
        """A tensor of these sizes, read off tensors made before a position, or else the origin."""
        parts: list[str] = []
        for open_sizes, group in groupby(sizes, is_open):
            if open_sizes:
                parts += self._open_sizes(list(group), before)
            else:
                parts.append(self.constant(list(group)))
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def replace(self, old: str, new: str) -> None:
        self.replaced[old] = new

    def finish(self) -> list[NodeProto]:
        """The nodes that become unused, in order, or none if the replacement is not possible."""
        view = self.view
        # A Shape would keep the nodes that make its input alive.
        self._drop_idle()
        gone = {node.name for node in self._unused(shapes_count=True)}
        for node in self._unused(shapes_count=False):
            inner = [name for name in node.output if name not in self.replaced]
            for reader in (each for name in inner for each in view.consumers(name, "Shape")):
                if reader.name not in gone and reader.output[0] in view.values:
                    self._restate(reader)
        self._drop_idle()
        if not self.possible or not self._reads_only_earlier():
            return []
        return [
            node for node in self._unused(shapes_count=True) if node.output[0] not in view.fixed
        ]

    def needs_ort(self) -> bool:
        return any(
            node.domain not in STANDARD or node.op_type == "SimplifiedLayerNormalization"
            for node in self.nodes
        )

    def _fresh(self, stem: str) -> str:
        name, count = stem, 1
        while name in self.view.taken:
            count += 1
            name = f"{stem}_{count}"
        self.view.taken.add(name)
        return name

    def _is_old(self, tensor: str) -> bool:
        return tensor in self.view.producer or tensor in self.view.inputs

    def _open_sizes(self, sizes: list[Size], before: int | None) -> list[str]:
        """Vectors that together hold the sizes: a slice of one shape where that will do."""
        if not sizes:
            return []
        view, size = self.view, sizes[0]
        near = [(t, axis) for t in self._read for axis in range(len(view.sizes.get(t, ())))]
        near = [(t, axis) for t, axis in near if before is None or view.place(t) < before]
        limit = view.position[self.origin.name] if before is None else before
        if size in view.holders and view.place(view.holders[size][0]) < limit:
            near.append(view.holders[size])
        for tensor, axis in near:
            held = view.sizes[tensor][axis:]
            count = next(n for n in range(len(sizes), -1, -1) if list(held[:n]) == sizes[:n])
            if count:
                if view.opset >= 15:
                    part = self.op("Shape", tensor, start=axis, end=axis + count)
                else:
                    part = self.slice(self.op("Shape", tensor), 0, axis, axis + count)
                return [part, *self._open_sizes(sizes[count:], before)]
        if size.is_Add or size.is_Mul:
            terms = [self.shape([int(t) if t.is_Integer else t], before) for t in size.args]
            part = terms[0]
            for term in terms[1:]:
                part = self.op("Add" if size.is_Add else "Mul", part, term)
        else:
            self.possible, part = False, self.constant([1])
        return [part, *self._open_sizes(sizes[1:], before)]

    def _restate(self, shape: NodeProto) -> None:
        """Let a Shape's result come from other tensors, if it can."""
        sizes = self.view.values[shape.output[0]].tolist()
        possible, self.origin = self.possible, shape
        stated = self.shape(sizes, self.view.place(shape.input[0])) if sizes else ""
        if self.possible and stated:
            self.replace(shape.output[0], stated)
        self.possible = possible

    def _unused(self, shapes_count: bool) -> list[NodeProto]:
        """The old nodes that nothing needs once the tensors are replaced, in order."""
        view = self.view
        kept = {name for node in self.nodes for name in node.input} | {*self.replaced.values()}
        kept |= view.outputs.keys()
        readers = view.consumers if shapes_count else view.readers
        unused: set[str] = set()
        waiting = [-view.place(name) for name in self.replaced]
        heapq.heapify(waiting)
        while waiting:
            position = -heapq.heappop(waiting)
            node = view.nodes[position]
            if node.name not in unused and all(
                name in self.replaced
                or (name not in kept and all(each.name in unused for each in readers(name)))
                for name in node.output
            ):
                unused.add(node.name)
                for name in view.reads[position]:
                    if name in view.producer:
                        heapq.heappush(waiting, -view.place(name))
        unused.update(view.producer[name].name for name in self.replaced)
        return view.in_order([view.node(name) for name in unused])

    def _drop_idle(self) -> None:
        needed, nodes = set(self.replaced.values()), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        self.nodes = nodes[::-1]
        self._made.clear()
        self.constants = [tensor for tensor in self.constants if tensor.name in needed]

    def _reads_only_earlier(self) -> bool:
        view = self.view
        latest: dict[str, int] = {}

        def place(tensor: str) -> int:
            return -1 if tensor in view.fixed else latest.get(tensor, view.place(tensor))

        for node in self.nodes:
            latest.update(dict.fromkeys(node.output, max(map(place, node.input))))
        return all(place(new) < view.place(old) for old, new in self.replaced.items())


def constant_target(source: Sizes, sizes: Sizes) -> list[int] | None:
    """A Reshape's second input, if 0 (as it was) and one -1 (the rest) can say the open sizes."""
    if sum(map(is_open, sizes)) == 1:
        return [-1 if is_open(size) else size for size in sizes] if 0 not in sizes else None
    target = [
        (0 if source[axis : axis + 1] == (size,) else -1) if is_open(size) else size
        for axis, size in enumerate(sizes)
    ]
    return target if target.count(-1) <= 1 and 0 not in sizes else None
