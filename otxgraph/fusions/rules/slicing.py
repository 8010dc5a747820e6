"""Pieces of one value: Gathers or Slices as a Split, a Range's Gather as a Slice, SpaceToDepth."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from onnx import NodeProto, TensorProto

from otxgraph.common.groups import grouped
from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.site import (
    Candidate,
    Known,
    Site,
    by_edit,
    makes,
    shape_fix,
    still_runs,
)
from otxgraph.model.editable import (
    Edit,
    EditableModel,
    Writer,
    forget_shapes,
    respell,
    together,
    with_constant,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import FLOATS, Scope, show

_SPLIT = "GatherSliceToSplitFusion"
_END = 2**63 - 1


@dataclass(frozen=True)
class _Cut:
    """What a node takes along one axis. An end at or past the last element is ``_END``."""

    start: int
    end: int
    step: int = 1


def _cuts(scope: Scope, node: NodeProto) -> dict[int, _Cut] | None:
    """By axis, without those that are taken whole. None if they are not all constant."""
    shape = scope.shape(node.input[0]) or ()
    if node.op_type == "Gather":
        starts = scope.integers(node, "indices") if scope.size(node.input[1]) == 1 else None
        ends = starts and [starts[0] + 1 or _END]
        axes, steps = [attribute(node, "axis", 0)], [1]
    else:
        starts, ends = scope.integers(node, "starts"), scope.integers(node, "ends", 2)
        given = [bool(name) for name in (*node.input[3:], "", "")]
        axes = scope.integers(node, "axes", 3) or ([] if given[0] else [*range(len(starts or ()))])
        steps = scope.integers(node, "steps", 4) or ([] if given[1] else [1] * len(axes))
    if not starts or not ends or {len(ends), len(axes), len(steps)} != {len(starts)}:
        return None
    found = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        if isinstance(size, int):
            start, end = (bound + size if bound < 0 else bound for bound in (start, end))
        reaches_end = end >= (size if isinstance(size, int) else 2**31 - 1)
        found[axis % len(shape) if shape else axis] = _Cut(
            start, _END if reaches_end else end, step
        )
    return {axis: cut for axis, cut in found.items() if cut != _Cut(0, _END)}


def find_split(scope: Scope, known: Known) -> Iterator[Site]:
    pieces = [n for n in scope.of_type("Gather", "Slice") if scope.dtype(n.input[0]) in FLOATS]
    for source, nodes in grouped(pieces, lambda node: node.input[0]).items():
        if len(nodes) < 2 or source in scope.stored:
            continue
        cuts = [
            (node, *next(iter(c.items())))
            for node in nodes
            if len(c := _cuts(scope, node) or {}) == 1
        ]
        for axis, along in grouped(cuts, lambda each: each[1]).items():
            ordered = sorted(
                ((cut, node) for node, _, cut in along), key=lambda each: each[0].start
            )
            if _is_partition([cut for cut, _ in ordered]):
                parts = [node for _, node in ordered]
                yield _split_site(scope, parts, list(_partition(scope, axis, ordered)))
        chained = [n for n in nodes if n.op_type == "Slice" and len(n.input) > 3]
        chained = [node for node in chained if _cuts(scope, node) is None]
        if len(chained) > 1 and all(a.input[2] == b.input[1] for a, b in pairwise(chained)):
            yield _split_site(scope, chained, [_computed_bounds(scope, chained)])


def _is_partition(cuts: list[_Cut]) -> bool:
    """Whether the cuts follow one another from the start to the end."""
    joined = all(a.end == b.start for a, b in pairwise(cuts)) and {c.step for c in cuts} == {1}
    return len(cuts) > 1 and cuts[0].start == 0 and joined and cuts[-1].end == _END


def _size(scope: Scope, tensor: str, axis: int) -> int | str | None:
    shape = scope.shape(tensor) or ()
    return shape[axis] if 0 <= axis < len(shape) else None


def _split_site(scope: Scope, nodes: list[NodeProto], candidates: list[Candidate]) -> Site:
    site = Site(_SPLIT, scope.in_order(nodes), nodes[0].output[0], makes("Split"), candidates)
    site.unfused, site.shared = still_runs(nodes[0]), {node.output[0] for node in nodes}
    site.constants = {name: 0 for n in nodes for name in n.input[1:] if name in scope.stored}
    return site


def _partition(scope: Scope, axis: int, parts: list[tuple[_Cut, NodeProto]]) -> Iterator[Candidate]:
    (last, _), source = parts[-1], parts[0][1].input[0]
    if not isinstance(_size(scope, source, axis), int):
        rank = scope.rank(source) or abs(axis) + 1
        shape = [8] * rank
        shape[axis] = last.start + 1
        message = (
            f"The value is {show(scope.shape(source))}, and ORT must know its size along axis "
            f"{axis} to tell that the pieces cover it."
        )
        edit = suppose_shape(source, shape)
        yield Candidate("shape", parts[0][1].name, message, edit, shape_fix(scope, source))
    narrow = [(c, n) for c, n in parts if scope.dtype(n.input[1]) == TensorProto.INT32]
    if gathers := [node for _, node in narrow if node.op_type == "Gather"]:
        edit = together(*(with_constant(node, 1, scope.value(node.input[1])) for node in gathers))
        message = "The Gather's index is int32, and ORT looks for int64."
        yield by_edit("dtype", gathers[0], message, edit, "Store the indices as int64")
    wide = [(cut, n) for cut, n in parts if n.op_type == "Slice" and len(n.input) > 1]
    if wide := [(cut, node) for cut, node in wide if scope.size(node.input[1]) != 1]:
        edit = together(*(_with_cuts(node, {axis: cut}) for cut, node in wide))
        message = "The Slice lists axes that it takes whole, and ORT looks for one axis alone."
        yield by_edit("pattern", wide[0][1], message, edit, "List only the axis that is cut")


def _bounds(w: Writer, cuts: dict[int, _Cut]) -> list[str]:
    rows = [(cut.start, cut.end, axis, cut.step) for axis, cut in cuts.items()]
    return [w.constant(column) for column in zip(*rows, strict=True)]


def _with_cuts(node: NodeProto, cuts: dict[int, _Cut]) -> Edit:
    def edit(model: EditableModel) -> None:
        model.nodes[node.name].input[1:] = _bounds(model.beside(node.name), cuts)

    return edit


def _computed_bounds(scope: Scope, nodes: list[NodeProto]) -> Candidate:
    source = nodes[0].input[0]
    edits = [_with_cuts(node, {0: _Cut(index, index + 1)}) for index, node in enumerate(nodes)]
    edit = together(suppose_shape(source, [len(nodes), 8]), *edits)
    message = "The Slices' bounds are computed at run time, and ORT needs constants."
    return Candidate("not_constant", nodes[0].name, message, edit)


def find_range(scope: Scope, known: Known) -> Iterator[Site]:
    for gather in scope.of_type("Gather"):
        if counting := scope.made_by(gather.input[1], "Range"):
            yield Site("GatherToSliceFusion", [counting, gather], gather.input[1], makes("Slice"))


def find_space_to_depth(scope: Scope, known: Known) -> Iterator[Site]:
    """YOLO's Focus layer: every second pixel from each of four corners, side by side."""
    for concat in (node for node in scope.of_type("Concat") if len(node.input) == 4):
        chains = [
            scope.behind(n, ["Slice"], "Slice") or scope.behind(n, [], "Slice")
            for n in concat.input
        ]
        if not all(chains) or len({chain[0].input[0] for chain in chains}) > 1:
            continue
        cuts = [[i for n in chain for i in (_cuts(scope, n) or {}).items()] for chain in chains]
        axes = sorted({axis for each in cuts for axis, _ in each})
        corners = [tuple(cut.start for _, cut in sorted(each, key=lambda i: i[0])) for each in cuts]
        strided = all((cut.end, cut.step) == (_END, 2) for each in cuts for _, cut in each)
        if strided and len(axes) == 2 and set(corners) == {(0, 0), (0, 1), (1, 0), (1, 1)}:
            nodes = scope.in_order([*(node for chain in chains for node in chain), concat])
            candidates = list(_focus(scope, nodes, axes, corners))
            fired = makes("SpaceToDepth")
            yield Site("SliceConcatToSpaceToDepthFusion", nodes, concat.input[0], fired, candidates)


def _focus(
    scope: Scope, nodes: list[NodeProto], axes: list[int], corners: list[tuple[int, ...]]
) -> Iterator[Candidate]:
    source, concat = nodes[0].input[0], nodes[-1]
    edit = respell(concat, partial(_write_focus, source, corners))
    if not isinstance(_size(scope, source, 1), int) or scope.rank(source) != 4:
        message = (
            f"The input is {show(scope.shape(source))}, and ORT must know that it has four axes, "
            "and how many channels."
        )
        sizes = scope.shape(source) or [None] * 4
        supposed = suppose_shape(source, [n if isinstance(n, int) else 2 for n in sizes])
        yield Candidate("shape", concat.name, message, supposed, shape_fix(scope, source))
    if [axis % 4 for axis in axes] != [2, 3] or attribute(concat, "axis") % 4 != 1:
        message = "ORT looks for Slices along the last two axes, joined along the second."
        yield by_edit("attribute", concat, message, together(forget_shapes, edit))


def _write_focus(source: str, corners: list[tuple[int, ...]], w: Writer) -> str:
    cuts = [{2: _Cut(row, _END, 2), 3: _Cut(column, _END, 2)} for row, column in corners]
    return w.op("Concat", *(w.op("Slice", source, *_bounds(w, each)) for each in cuts), axis=1)
