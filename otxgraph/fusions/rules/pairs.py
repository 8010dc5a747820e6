"""Pairs that ORT makes one op of: Relu and Clip, 1/x and Mul, Not and Where, two lookups."""

from collections.abc import Iterator

from onnx import NodeProto, TensorProto

from otxgraph.fusions.rules.gelu import ACTIVATIONS
from otxgraph.fusions.rules.layer_norm import NORMS
from otxgraph.fusions.site import Candidate, Known, Site, by_edit, lacks, still_runs
from otxgraph.model.editable import (
    EditableModel,
    forget_shapes,
    respell,
    with_constant,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, show

_ML, _ML_OPSET = "ai.onnx.ml", 4


def find_relu_clip(scope: Scope, known: Known) -> Iterator[Site]:
    for clip in scope.of_type("Clip"):
        if relu := scope.made_by(clip.input[0], "Relu"):
            site = Site("FuseReluClip", [relu, clip], relu.output[0], lacks("Relu"))
            site.constants, site.unfused = dict.fromkeys(clip.input[1:2], 0), still_runs(relu)
            yield site


def find_div_mul(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Div", "Reciprocal"):
        is_inverse = node.op_type == "Reciprocal" or scope.scalar(node.input[0]) == 1
        if not is_inverse or known.holding(node, *ACTIVATIONS, *NORMS):
            continue
        for mul in scope.consumers(node.output[0], "Mul")[:1]:
            site = Site("DivMulFusion", [node, mul], node.output[0], lacks("Mul"))
            site.candidates = list(_inverse(scope, node))
            site.constants = dict.fromkeys(node.input[:-1], 1)
            yield site


def _inverse(scope: Scope, node: NodeProto) -> Iterator[Candidate]:
    divisor, dtype = node.input[-1], scope.dtype(node.input[-1])
    if node.op_type == "Reciprocal":
        edit = respell(node, lambda w: w.op("Div", w.constant(1, dtype), divisor))
        message = "The inverse is written as Reciprocal, and ORT looks for a Div of 1."
        yield by_edit("pattern", node, message, edit, "Divide, in place of multiplying by 1/x")
    elif scope.size(node.input[0]) != 1:
        ones = scope.shape(node.input[0]) or ()
        same = ones == (scope.shape(divisor) or ())[-len(ones) :]
        message = f"The 1 is stored as {show(ones)}, and ORT looks for a single one."
        edit = with_constant(node, 0, 1, dtype)
        yield by_edit("shape", node, message, edit, "Store the 1 as a scalar" if same else "")


def find_not_where(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Not"):
        mask = node.output[0]
        if choices := [each for each in scope.consumers(mask, "Where") if each.input[0] == mask]:
            site = Site("NotWhereFusion", [node, *choices], mask, lacks("Not"))
            site.shared = {each.output[0] for each in choices}
            yield site


def find_label_encoders(scope: Scope, known: Known) -> Iterator[Site]:
    for second in scope.of_type("LabelEncoder"):
        if first := scope.made_by(second.input[0], "LabelEncoder"):
            site = Site("LabelEncoderFusion", [first, second], first.output[0], _one_lookup)
            site.candidates, site.opsets = list(_lookups(scope, first, second)), ()
            yield site


def _one_lookup(result: Scope) -> bool:
    return len(result.of_type("LabelEncoder")) == 1


def _lookups(scope: Scope, first: NodeProto, second: NodeProto) -> Iterator[Candidate]:
    def integers(model: EditableModel) -> None:
        forget_shapes(model)
        model.nodes[first.name].input[0] = model.beside(first.name).fed(TensorProto.INT64, None)
        for node in (first, second):
            model.nodes[node.name].ClearField("attribute")
            model.set_attribute(node.name, "keys_int64s", [0])
            model.set_attribute(node.name, "values_int64s", [1])
        for value in model.graph.output:
            value.ClearField("type")

    def newer(model: EditableModel) -> None:
        for entry in model.proto.opset_import:
            entry.version = _ML_OPSET if entry.domain == _ML else entry.version

    tables = [f"{side}_{kind}" for side in ("keys", "values") for kind in ("floats", "tensor")]
    for node in (first, second):
        if odd := next((name for name in tables if attribute(node, name) is not None), None):
            message = f"The LabelEncoder has {odd}, and ORT merges only lists of strings or int64."
            yield by_edit("dtype", node, message, integers)
            break
    version = next((e.version for e in scope.model.opset_import if e.domain == _ML), _ML_OPSET)
    if version < _ML_OPSET:
        message = f"The model imports {_ML} at opset {version}, and ORT merges these from opset 4."
        yield by_edit("opset", second, message, newer, f"Import {_ML} at opset {_ML_OPSET}")
