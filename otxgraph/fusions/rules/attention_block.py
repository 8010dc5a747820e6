"""An attention block as paths through the graph: reading one, and writing it as BERT has it."""

import math
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.model.editable import Writer
from otxgraph.model.scope import FLOATS, Scope, other

HEADS_FIRST, KEYS_LAST = [0, 2, 1, 3], [0, 2, 3, 1]
_STEPS = ("MatMul", "Transpose", "Reshape", "Cast", "Add", "Mul", "Div")


@dataclass
class Path:
    """A chain of nodes, from the scores outwards, and the value at which it ends."""

    scope: Scope
    end: str
    nodes: list[NodeProto] = field(default_factory=list)
    factor: float = 1.0

    def all(self, *ops: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in ops]

    @property
    def weights(self) -> str:
        return self.all("MatMul")[0].input[1]

    @property
    def bias(self) -> str:
        """That of its projection, or ``""``."""
        scope, product = self.scope, self.all("MatMul")[0].output[0]
        adds = [other(node, product) for node in self.all("Add") if product in node.input]
        given = (n for n in adds if n in scope.stored or (scope.is_given(n) and scope.rank(n) != 3))
        return next(given, "")

    @property
    def head_size(self) -> int | None:
        scope, width = self.scope, self.scope.width(self.weights)
        if not width or not self.all("Reshape"):
            return None
        reshape = self.all("Reshape")[-1]
        concat = scope.made_by(reshape.input[1], "Concat")
        target = map(scope.scalar, concat.input) if concat else scope.integers(reshape, "shape")
        heads, size = [0, 0, *(each or 0 for each in target or ())][-2:]
        if size <= 0 < heads:
            size = width // heads
        return int(size) if size > 0 and width % size == 0 else None


@dataclass
class Block:
    softmax: NodeProto
    scores: Path
    context: NodeProto
    heads: list[Path]  # Of the query, key and value.
    tail: Path
    mask: Path | None

    def masking(self, *ops: str) -> list[NodeProto]:
        """The nodes of these types that make the mask."""
        return self.mask.all(*ops) if self.mask else []

    @property
    def head_size(self) -> int:
        return self.heads[0].head_size or 1

    @property
    def scale(self) -> float:
        """Of the scores, wherever it is applied."""
        return self.scores.factor * self.heads[0].factor * self.heads[1].factor

    @property
    def nodes(self) -> list[NodeProto]:
        paths = [self.scores, *self.heads, self.tail, *filter(None, [self.mask])]
        return [self.softmax, self.context, *(node for path in paths for node in path.nodes)]


def recognise(scope: Scope, softmax: NodeProto) -> Block | None:
    after = [softmax, *scope.consumers(softmax.output[0], "Cast", "Where", "Mul")[:1]]
    context = next((n for step in after for n in scope.consumers(step.output[0], "MatMul")), None)
    masking = scope.made_by(softmax.input[0], "Add", "Where")
    operands = list(masking.input if masking else softmax.input)
    if masking and masking.op_type == "Where":
        del operands[0]  # The condition.
    scores = next((p for name in operands if (p := _walk_back(scope, name)).all("MatMul")), None)
    if context is None or scores is None or scores.nodes[-1].input[1] in scope.stored:
        return None
    mask = None
    if masking is not None:
        first = scores.nodes[0].output[0]
        source = masking.input[0] if masking.op_type == "Where" else other(masking, first)
        mask = _mask(scope, source)
        scores.nodes.insert(0, masking)
    scores.nodes[:0] = [step for step in after[1:] if step.output[0] in context.input]
    heads = [_walk_back(scope, name) for name in (*scores.nodes[-1].input, context.input[1])]
    tail = Path(scope, context.output[0])
    for op in ("Transpose", "Reshape", "MatMul", "Add", "Add"):
        for node in scope.consumers(tail.end, op)[:1]:
            tail.nodes.append(node)
            tail.end = node.output[0]
    return Block(softmax, scores, context, heads, tail, mask)


def scalar_slot(scope: Scope, node: NodeProto) -> int | None:
    """The slot of a Mul's or Div's scalar."""
    slots = {"Mul": (1, 0), "Div": (1,)}.get(node.op_type, ())
    return next((slot for slot in slots if scope.size(node.input[slot]) == 1), None)


def _walk_back(scope: Scope, tensor: str) -> Path:
    """Through scalings, moves and a bias, up to and including a MatMul."""
    path = Path(scope, tensor)
    while len(path.nodes) < 12 and not path.all("MatMul"):
        node = scope.made_by(path.end, *_STEPS)
        if node is None:
            break
        slot = scalar_slot(scope, node)
        if slot is not None:
            value = scope.scalar(node.input[slot]) or math.nan
            path.factor *= value if node.op_type == "Mul" else 1 / value
        elif node.op_type == "Add":
            slot = next((s for s in (1, 0) if scope.made_by(node.input[1 - s], "MatMul")), None)
        if slot is None and node.op_type in ("Add", "Mul", "Div"):
            break
        path.nodes.append(node)
        path.end = node.input[0 if slot is None else 1 - slot]
    return path


def _mask(scope: Scope, tensor: str) -> Path:
    path = Path(scope, tensor)
    while node := scope.made_by(path.end, "Mul", "Sub", "Cast", "Unsqueeze"):
        data = node.input[:1]
        if node.op_type in ("Mul", "Sub"):
            data = [name for name in node.input if scope.size(name) != 1]
        if len(data) != 1:
            break
        path.nodes.append(node)
        path.end = data[0]
    return path


def padding_input(scope: Scope, mask: Path) -> str | None:
    """The 2-D input from which a mask's values come."""
    names, found = [mask.end], []
    for name in names:
        node = scope.producer.get(name)
        if name in scope.inputs and name not in scope.stored and scope.rank(name) == 2:
            found.append(name)
        elif node is not None and node.op_type != "Shape" and len(names) < 200:
            names += [each for each in node.input if each and each not in names]
    return found[0] if len(found) == 1 else None


def write_as_bert(scope: Scope, block: Block, normed: bool, mask: str | None, w: Writer) -> str:
    """Unless ``normed``, or with None for a ``mask``, one is made up, which changes the results."""
    x, size = block.heads[0].end, block.head_size
    dtype, width = scope.dtype(x), scope.width(block.heads[0].weights) or size
    if not normed:
        x = w.op("LayerNormalization", x, *(w.constant(np.ones(width), dtype) for _ in range(2)))

    def linear(path: Path, tensor: str, factor: float = 1) -> str:
        weights, bias = path.weights, path.bias or w.constant(np.zeros(width), dtype)
        if abs(factor - 1) > 1e-5:
            weights, bias = (w.op("Mul", n, w.constant(factor, dtype)) for n in (weights, bias))
        return w.op("Add", w.op("MatMul", tensor, weights), bias)

    def split(path: Path, perm: list[int], factor: float = 1) -> str:
        heads = w.op("Reshape", linear(path, x, factor), w.constant([0, 0, width // size, size]))
        return w.op("Transpose", heads, perm=perm)

    query = split(block.heads[0], HEADS_FIRST, block.scale * math.sqrt(size))
    scores = w.op("MatMul", query, split(block.heads[1], KEYS_LAST))
    scores = w.op("Div", scores, w.constant(math.sqrt(size), dtype))
    if mask is None:
        mask = w.fed(TensorProto.INT64, [None, None])
    elif not mask:
        sizes = w.op("Slice", w.op("Shape", x), w.constant([0]), w.constant([2]))
        mask = w.op("Expand", w.constant([[1]]), sizes)
    elif scope.dtype(mask) not in (TensorProto.INT64, TensorProto.INT32, *FLOATS):
        mask = w.op("Cast", mask, to=TensorProto.INT32)
    kept = w.op("Cast", w.along("Unsqueeze", w.along("Unsqueeze", mask, [1]), [2]), to=dtype)
    penalty = w.op("Mul", w.op("Sub", w.constant(1, dtype), kept), w.constant(-10000, dtype))
    weights = w.op("Softmax", w.op("Add", scores, penalty), axis=3)
    context = w.op("MatMul", weights, split(block.heads[2], HEADS_FIRST, block.heads[2].factor))
    merged = w.op("Transpose", context, perm=HEADS_FIRST)
    return w.op("Add", linear(block.tail, w.op("Reshape", merged, w.constant([0, 0, width]))), x)
