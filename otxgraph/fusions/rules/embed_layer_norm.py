"""The sum of word, position and perhaps segment embeddings, and the layer norm after it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.rules.attention import ATTENTION
from otxgraph.fusions.rules.layer_norm import LAYER_NORM, native_candidates
from otxgraph.fusions.site import Candidate, Fix, Known, Site, by_edit, makes
from otxgraph.model.editable import EditableModel, Writer, repoint, respell, together, with_constant
from otxgraph.model.scope import Scope, show

_INDEX_WORK = """Expand Unsqueeze Squeeze Range Cast Gather Slice Shape Concat Reshape Equal Where
    ConstantOfShape NonZero Transpose""".split()


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for norm in known.of(LAYER_NORM):
        adds, terms = _terms(scope, norm.source)
        gathers = filter(None, (scope.made_by(name, "Gather") for name in terms))
        lookups = [node for node in gathers if scope.is_given(node.input[0])]
        fed = [n for n in lookups if _is_fed(scope, n.input[1])]
        stored = sum(name in scope.stored for name in terms)
        if not fed or len(terms) not in (2, 3) or len(lookups) + stored != len(terms):
            continue
        words = max(fed, key=lambda node: scope.size(node.input[0]) or 0)
        others = sorted(
            (n for n in lookups if n is not words),
            key=lambda n: (_is_fed(scope, n.input[1]), -(scope.size(n.input[0]) or 0)),
        )
        segments = others.pop() if len(terms) == 3 and others else None
        yield _site(scope, known, norm, adds, words, others[0] if others else None, segments)


def _terms(scope: Scope, tensor: str) -> tuple[list[NodeProto], list[str]]:
    adds, terms, waiting = [], [], [tensor]
    for name in waiting:
        add = scope.made_by(name, "Add") if len(waiting) < 6 else None
        if add is None:
            terms.append(name)
        else:
            adds.append(add)
            waiting += add.input
    return adds, terms


def _is_fed(scope: Scope, tensor: str) -> bool:
    node = scope.made_by(tensor, "Cast", "Reshape")
    if node:
        return _is_fed(scope, node.input[0])
    return tensor in scope.inputs and tensor not in scope.stored


def _site(
    scope: Scope,
    known: Known,
    norm: Site,
    adds: list[NodeProto],
    words: NodeProto,
    positions: NodeProto | None,
    segments: NodeProto | None,
) -> Site:
    ids, last = words.input[1], norm.nodes[-1]
    work = [positions] if positions else []
    for step in work:
        if len(work) < 32:
            names = [name for name in step.input if name != ids and step.op_type != "Shape"]
            work += filter(None, (scope.made_by(name, *_INDEX_WORK) for name in names))
    nodes = [*adds, words, *work, *filter(None, [segments])]
    site = Site("EmbedLayerNormFusion", nodes, words.output[0], makes("EmbedLayerNormalization"))
    site.shared = {norm.output, *(name for step in work[1:] for name in step.output)}
    site.constants = dict.fromkeys(n.input[0] for n in filter(None, [words, positions, segments]))
    site.candidates = native_candidates(scope, norm)
    width, dtype = scope.width(words.input[0]) or 8, scope.dtype(words.input[0])
    lookups = [words, *filter(None, [segments])]
    shapes = {scope.shape(node.input[1]) for node in lookups}
    if len(shapes) > 1 or scope.rank(ids) != 2:
        shown = " and ".join(show(scope.shape(node.input[1])) for node in lookups)
        message = f"The ids are {shown}, and ORT needs one shape of two dimensions."
        counterfactual = together(*(suppose_shape(node.input[1], [2, 4]) for node in lookups))
        site.candidates.append(Candidate("shape", words.name, message, counterfactual))
    if last.op_type == "LayerNormalization" and not any(last.input[2:]):
        edit = with_constant(last, 2, np.zeros(width), dtype)
        message = "The layer norm has no bias, and ORT needs one, if only of zeros."
        remedy = "Give the layer norm a bias of zeros"
        site.candidates.append(by_edit("pattern", last, message, edit, remedy))
    if positions is not None:
        site.candidates.append(_spelling(scope, adds[0], words, positions, segments))
    inside = {node.name for node in nodes}
    site.neighbours = [node for node in scope.consumers(ids, "Shape") if node.name not in inside]
    if site.neighbours:
        # ORT merges equal Shapes first, and then wants the one of the ids for the positions alone.
        edits = (
            repoint(n, 0, lambda w: w.fed(scope.dtype(ids), scope.shape(ids)))
            for n in site.neighbours
        )
        message = "The ids' shape is also needed outside the embeddings."
        shared = by_edit(
            "extra_consumer", site.neighbours[0], message, together(*edits), likely=False
        )
        site.candidates.append(shared)
    site.building_on(scope, norm)
    fused = scope.consumers(norm.output, "Attention")[:1]
    block = known.holding(last, ATTENTION)
    if fused or block:
        site.nodes += fused
        return site.building_on(scope, block)
    message = "ORT fuses the embeddings only when a fused Attention reads them, and none does."
    edit = partial(_suppose_attention, last, width, dtype)
    site.candidates.append(by_edit("pattern", last, message, edit))
    return site


def _suppose_attention(norm: NodeProto, width: int, dtype: int, model: EditableModel) -> None:
    w = model.beside(norm.name)
    inputs = norm.output[0], w.fed(dtype, [width, 3 * width]), w.fed(dtype, [3 * width])
    model.graph.output.add(name=w.op("Attention", *inputs, domain="com.microsoft", num_heads=1))


def _spelling(
    scope: Scope, add: NodeProto, words: NodeProto, positions: NodeProto, segments: NodeProto | None
) -> Candidate:
    def write(w: Writer) -> str:
        shape, zero, one = w.op("Shape", words.input[1]), w.constant(0), w.constant(1)
        steps = w.op("Range", zero, w.op("Gather", shape, one), one)
        index = w.op("Expand", w.along("Unsqueeze", steps, [0]), shape)
        total = w.op("Add", words.output[0], w.op("Gather", positions.input[0], index))
        return w.op("Add", total, segments.output[0]) if segments else total

    edit = respell(add, write)
    ranged = scope.made_by(positions.input[1], "Expand") is not None
    integral = scope.dtype(words.input[1]) in (TensorProto.INT64, TensorProto.INT32)
    counted = integral and not _is_fed(scope, positions.input[1])
    fix = Fix("respell", "Count the positions with Range, and add them first", add.name, edit)
    message = (
        "ORT looks for positions made by Shape, Range and Expand, and for the sum in the order "
        "words, positions, segments."
    )
    return Candidate("pattern", positions.name, message, edit, fix if counted else None, not ranged)
