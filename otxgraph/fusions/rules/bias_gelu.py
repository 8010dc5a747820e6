"""A bias Add and the Gelu after it."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.rules.gelu import GELUS
from otxgraph.fusions.rules.skip_layer_norm import as_add
from otxgraph.fusions.site import (
    INFER_SHAPES,
    Candidate,
    Known,
    Site,
    in_the_way,
    not_a_vector,
    respelling,
)
from otxgraph.model.editable import Writer, respell
from otxgraph.model.scope import Scope, show


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for gelu in known.of(*GELUS):
        between = scope.made_by(gelu.source, "Cast", "Reshape", "Transpose")
        add = scope.made_by(between.input[0] if between else gelu.source, "Add", "Sum", "Sub")
        if add is None or len(add.input) != 2:
            continue
        bias, data = sorted(add.input, key=lambda n: (n not in scope.stored, scope.rank(n) != 1))
        if between and bias not in scope.stored:
            continue
        candidates = [*_shapes(scope, add, data, bias), *as_add(add)]
        if between:
            candidates.append(in_the_way(between, "between the bias and the Gelu"))
        last = gelu.nodes[-1]
        if last.op_type == "FastGelu" and len(last.input) > 1:
            edit = respell(last, _without_bias)
            candidates.append(respelling(last, "The FastGelu has a bias already.", None, edit))
        nodes = [add, between] if between else [add]
        site = Site("BiasGeluFusion", nodes, add.output[0], _fired, candidates)
        yield site.building_on(scope, gelu)


def _without_bias(writer: Writer) -> str:
    return writer.op("FastGelu", writer.node.input[0], domain=writer.node.domain)


def _fired(result: Scope) -> bool:
    fused = result.of_type("BiasGelu", "FastGelu")
    return any(len(node.input) > 1 for node in fused) and not result.of_type("Add", "Sum", "Sub")


def _shapes(scope: Scope, add: NodeProto, data: str, bias: str) -> list[Candidate]:
    width = scope.width(data, bias)
    found = not_a_vector(scope, add, bias, width, "bias")
    shape = scope.shape(data)
    if not shape or shape[-1] != width:
        message = f"The Add's other operand is {show(shape)}, and ORT must know its last size."
        fix = None if shape and isinstance(shape[-1], int) else INFER_SHAPES
        edit = suppose_shape(data, [2, width or 8])
        found.append(Candidate("shape", add.name, message, edit, fix))
    return found
