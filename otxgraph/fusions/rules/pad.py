"""A Pad that the Conv or the pooling after it can do itself."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.site import Candidate, Fix, Known, Site, by_edit, lacks
from otxgraph.model.editable import (
    Edit,
    EditableModel,
    forget_shapes,
    respell,
    together,
    with_attribute,
    with_constant,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Conv", "AveragePool", "MaxPool"):
        if before := scope.behind(node.input[0], ["Cast"], "Pad"):
            pad = before[0]
            candidates = [*_filling(scope, pad), *_amounts(scope, pad, node), *_window(scope, node)]
            site = Site("Pad_Fusion", [*before, node], pad.output[0], lacks("Pad"), candidates)
            site.constants = dict.fromkeys(pad.input[1:3], 0)
            yield site


def _filling(scope: Scope, pad: NodeProto) -> Iterator[Candidate]:
    if (mode := attribute(pad, "mode", b"constant")) != b"constant":
        message = f"The Pad's mode is {mode.decode(errors='replace')}, and ORT folds only zeros."
        yield by_edit("attribute", pad, message, with_attribute(pad, "mode", None))
    value = scope.scalar(pad.input[2]) if len(pad.input) > 2 else attribute(pad, "value")
    if value:
        edit = with_attribute(pad, "value", None)
        if len(pad.input) > 2:
            edit = with_constant(pad, 2, 0, scope.dtype(pad.input[2]))
        message = f"The Pad fills with {value:.7g}, and ORT folds only zeros."
        yield by_edit("constant_value", pad, message, edit)
    if len(pad.input) == 3 and not pad.input[2]:
        message = "The Pad lists its value as an empty input, and ORT looks for a constant there."
        edit = with_constant(pad, 2, 0, scope.dtype(pad.input[0]))
        yield by_edit("pattern", pad, message, edit, "Give the Pad a value of 0")


def _amounts(scope: Scope, pad: NodeProto, node: NodeProto) -> Iterator[Candidate]:
    pads = scope.integers(pad, "pads")
    rank = scope.rank(pad.input[0]) or len(attribute(node, "kernel_shape", [0, 0])) + 2
    if pads is None:
        return
    if len(pad.input) > 3:
        axes = scope.integers(pad, "axes", 3) if pad.input[3] else list(range(rank))
        if axes is None or 2 * len(axes) != len(pads):
            return
        given, pads = pads, [0] * (2 * rank)
        for index, axis in enumerate(axes):
            pads[axis % rank], pads[rank + axis % rank] = given[index], given[len(axes) + index]
        message = "The Pad names its axes, and ORT looks for amounts for all of them."
        remedy = "Give the Pad amounts for all axes"
        yield by_edit("pattern", pad, message, _with_pads(pad, pads), remedy)
    half = len(pads) // 2
    spatial = [0 if index % half < 2 else max(amount, 0) for index, amount in enumerate(pads)]
    if spatial != pads:
        what = "crops" if min(pads) < 0 else "pads the batch or the channels"
        message = f"The Pad {what}, which a {node.op_type} cannot do."
        dtype = scope.dtype(pad.input[0])

        def any_size(model: EditableModel) -> None:
            writer = model.beside(pad.name)
            writer.node.input[0] = writer.fed(dtype, [None] * half)

        edit = together(forget_shapes, any_size, _with_pads(pad, spatial))
        yield by_edit("constant_value", pad, message, edit)


def _with_pads(pad: NodeProto, pads: list[int]) -> Edit:
    if len(pad.input) == 1:
        return with_attribute(pad, "pads", pads)

    def drop_axes(model: EditableModel) -> None:
        inputs = model.nodes[pad.name].input
        del inputs[3 if any(inputs[2:3]) else 2 :]

    return together(with_constant(pad, 1, pads), drop_axes)


def _window(scope: Scope, node: NodeProto) -> Iterator[Candidate]:
    op, kernel = node.op_type, attribute(node, "kernel_shape")
    spatial = len(kernel) if kernel else (scope.rank(node.input[1]) or 4) - 2
    explicit = with_attribute(node, "pads", [0] * 2 * spatial)
    mode = attribute(node, "auto_pad", b"NOTSET").decode(errors="replace")
    if mode != "NOTSET":
        edit = together(with_attribute(node, "auto_pad", None), explicit)
        fix = Fix("respell", "Write auto_pad=VALID as pads of 0", node.name, edit)
        message = f"The {op} has auto_pad={mode}, and ORT adds a Pad only to explicit pads."
        supposed = together(forget_shapes, edit)
        yield Candidate("attribute", node.name, message, supposed, fix if mode == "VALID" else None)
    elif attribute(node, "pads") is None:  # Only older releases need them.
        message = f"The {op} has no pads to which ORT could add the Pad's."
        yield by_edit("attribute", node, message, explicit, "Write pads of 0", likely=False)
    padded = any(attribute(node, "pads", ()))
    if op == "AveragePool" and padded and not attribute(node, "count_include_pad"):
        message = "The AveragePool leaves its own padding out of the mean, but counts the Pad's."
        yield by_edit("attribute", node, message, with_attribute(node, "count_include_pad", 1))
    if op == "MaxPool":
        edit = respell(node, lambda w: w.op("AveragePool", node.input[0], kernel_shape=kernel))
        message = "A MaxPool ignores its own padding, so that cannot stand for the Pad's values."
        yield by_edit("pattern", node, message, together(forget_shapes, edit))
