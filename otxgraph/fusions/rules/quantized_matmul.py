"""A MatMulInteger with its rescaling, and the dynamic quantizer before it."""

from collections.abc import Iterator

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_unread
from otxgraph.fusions.site import Candidate, Fix, Known, Site, makes, respelling
from otxgraph.model.editable import EditableModel, Writer, respell, with_input
from otxgraph.model.scope import Scope, other

_DYNAMIC = "DynamicQuantizeMatMul"


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for matmul in scope.of_type("MatMulInteger"):
        for cast in scope.consumers(matmul.output[0], "Cast")[:1]:
            for mul in scope.consumers(cast.output[0], "Mul", "Div")[:1]:
                site = _rescaled(scope, matmul, cast, mul)
                yield site
                if quantizer := scope.made_by(matmul.input[0], "DynamicQuantizeLinear"):
                    yield _dynamic(scope, quantizer, matmul, site)


def _rescaled(scope: Scope, matmul: NodeProto, cast: NodeProto, mul: NodeProto) -> Site:
    floats, scale = cast.output[0], other(mul, cast.output[0])
    nodes, candidates = [matmul, cast, mul], []
    product = scope.made_by(scale, "Mul")
    again = [
        n
        for n in scope.consumers(mul.output[0], "Mul")
        if scope.rank(other(n, mul.output[0])) in (0, 1)
    ]
    if product is not None and mul.op_type == "Mul":
        nodes.append(product)
    elif again and mul.op_type == "Mul":
        second = other(again[0], mul.output[0])
        edit = respell(again[0], lambda w: w.op("Mul", floats, w.op("Mul", scale, second)))
        message = "The two scales are applied one after the other, and ORT looks for their product."
        nodes.append(again[0])
        candidates.append(respelling(again[0], message, "Multiply the two scales first", edit))
    else:

        def write(w: Writer) -> str:
            scales = [w.fed(scope.dtype(scale), []) for _ in range(2)]
            return w.op("Mul", floats, w.op("Mul", *scales))

        message = (
            "ORT looks for a Mul by the product of two scales that it has not folded into one."
        )
        candidates.append(respelling(mul, message, None, respell(mul, write)))
    fired = makes("MatMulIntegerToFloat", _DYNAMIC)
    return Site(
        "MatMulIntegerToFloatFusion", scope.in_order(nodes), matmul.output[0], fired, candidates
    )


def _dynamic(scope: Scope, quantizer: NodeProto, matmul: NodeProto, inner: Site) -> Site:
    candidates = []
    sharing = scope.consumers(quantizer.output[0], "MatMulInteger")
    if len(sharing) > 1:

        def own_quantizer(model: EditableModel) -> None:
            made = model.beside(matmul.name).make(quantizer.op_type, quantizer.input, 3)
            names = dict(zip(quantizer.output, made.output, strict=True))
            for node in (model.nodes[each.name] for each in inner.nodes):
                node.input[:] = [names.get(name, name) for name in node.input]

        sentence = "Quantize for each MatMul, and disable CommonSubexpressionElimination"
        fix = Fix(
            "respell", sentence, matmul.name, own_quantizer, ("CommonSubexpressionElimination",)
        )
        message = (
            f"{len(sharing)} MatMuls share one quantizer, and ORT fuses only one that has its own."
        )
        edit = suppose_unread(quantizer.output)
        candidates.append(Candidate("extra_consumer", quantizer.name, message, edit, fix))
    if quantizer.output[2] not in matmul.input:
        message = "The MatMulInteger does not take the quantizer's zero point."
        candidates.append(
            respelling(matmul, message, None, with_input(matmul, 2, quantizer.output[2]))
        )
    site = Site(f"{_DYNAMIC}Fusion", [quantizer], quantizer.output[0], makes(_DYNAMIC), candidates)
    return site.building_on(scope, inner)
