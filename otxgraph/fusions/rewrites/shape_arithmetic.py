"""Shape arithmetic folded where its result does not depend on an open size.

ORT folds a Shape only if all of it is fixed. One node costs about a microsecond, too little to
time, so the whole graph is one site.
"""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.rewrites.core.builder import Builder, constant_target
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import STANDARD, View


def find(view: View) -> Iterator[Builder]:
    if not view.nodes:
        return
    builder = Builder(view, view.nodes[0])
    computed = set[str]()  # What depends on a tensor with an open size, and so runs every time.
    for node in view.nodes:
        if any(name in computed or name not in view.values for name in node.input if name):
            computed.update(node.output)
    first: dict[tuple[object, ...], str] = {}
    for node in view.nodes:
        result, builder.origin = node.output[0], node
        if node.domain not in STANDARD or result not in computed:
            continue
        if (value := view.values.get(result)) is None:
            _simplify(builder, node, computed)
            continue
        twin = first.setdefault((value.dtype, value.shape, *value.flat), result)
        if value.dtype != object:
            builder.replace(result, builder.constant(value, value.dtype))
        elif twin != result:
            builder.replace(result, twin)
    if builder.replaced:
        yield builder


def _simplify(builder: Builder, node: NodeProto, computed: set[str]) -> None:
    view, result = builder.view, node.output[0]
    if node.op_type not in ("Reshape", "Expand") or node.input[1] not in computed:
        return
    before, after = view.sizes.get(node.input[0]), view.sizes.get(result)
    if before is None or after is None or view.may_be_empty(result):
        return
    if before == after:
        builder.replace(result, node.input[0])
    elif node.op_type == "Reshape" and (target := constant_target(before, after)) is not None:
        builder.replace(result, builder.op("Reshape", node.input[0], builder.constant(target)))


REWRITE = Rewrite("Shape arithmetic folded", find)
