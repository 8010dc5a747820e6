"""A bias Add and the Gelu after it."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.edits import repoint
from otxgraph.fusions.rules.gelu import GELUS
from otxgraph.fusions.rules.skip_layer_norm import as_add
from otxgraph.fusions.scope import Scope, show
from otxgraph.fusions.site import (
    INFER_SHAPES,
    Known,
    Site,
    Suspect,
    in_the_way,
    not_a_vector,
    respelling,
)


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for gelu in known.of(*GELUS):
        between = scope.made_by(gelu.source, "Cast", "Reshape", "Transpose")
        add = scope.made_by(between.input[0] if between else gelu.source, "Add", "Sum", "Sub")
        if add is None or len(add.input) != 2:
            continue
        bias, data = sorted(add.input, key=lambda n: (n not in scope.stored, scope.rank(n) != 1))
        if between and bias not in scope.stored:
            continue
        suspects = [*_shapes(scope, add, data, bias), *as_add(add)]
        if between:
            suspects.append(in_the_way(between, "between the bias and the Gelu"))
        last = gelu.nodes[-1]
        if last.op_type == "FastGelu" and len(last.input) > 1:
            lift = repoint(last, 0, lambda writer: writer.node.input.pop() and writer.node.input[0])
            suspects.append(respelling(last, "The FastGelu has a bias already.", None, lift))
        nodes = [add, between] if between else [add]
        yield Site("BiasGeluFusion", nodes, add.output[0], _fired, suspects).building_on(
            scope, gelu
        )


def _fired(result: Scope) -> bool:
    fused = result.of_type("BiasGelu", "FastGelu")
    return any(len(node.input) > 1 for node in fused) and not result.of_type("Add", "Sum", "Sub")


def _shapes(scope: Scope, add: NodeProto, data: str, bias: str) -> list[Suspect]:
    width = scope.width(data, bias)
    found = not_a_vector(scope, add, bias, width, "bias")
    shape = scope.shape(data)
    if not shape or shape[-1] != width:
        message = f"The Add's other operand is {show(shape)}, and ORT must know its last size."
        fix = None if shape and isinstance(shape[-1], int) else INFER_SHAPES
        found.append(
            Suspect(
                "shape", add.name, message, lambda d: d.suppose_shape(data, [2, width or 8]), fix
            )
        )
    return found
