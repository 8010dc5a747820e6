"""Integer kernels outside QDQ groups: MatMulInteger, QLinearConv, and a clamp before quantizing."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto

from otxgraph.fusions.counterfactuals import suppose_shape, suppose_unread
from otxgraph.fusions.quantization import QUANTIZE, integer_range, is_per_tensor, zero_point
from otxgraph.fusions.rules.qdq import QDQ, why_kept
from otxgraph.fusions.site import INFER_SHAPES, Candidate, Fix, Known, Site, by_edit, lacks, makes
from otxgraph.model.editable import (
    EditableModel,
    Writer,
    respell,
    together,
    with_constant,
    with_input,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Scope, other

NHWC = "NhwcTransformer"
_DYNAMIC = "DynamicQuantizeMatMul"


def find_clamp(scope: Scope, known: Known) -> Iterator[Site]:
    """A Relu or Clip whose work the QuantizeLinear after it could do by saturating."""
    for quantize in scope.of_type(QUANTIZE):
        clip = scope.made_by(quantize.input[0], "Relu", "Clip")
        dtype = scope.dtype(quantize.output[0])
        limits = integer_range(dtype)
        if clip is None or limits is None or known.holding(clip, QDQ):
            continue
        # A range this narrow, from 0 up, lies within the usual bounds.
        scale = with_constant(quantize, 1, 1e-6, scope.dtype(quantize.input[1]))
        edit = together(scale, with_constant(quantize, 2, limits[0], dtype))
        message = f"The {clip.op_type} takes a pass of its own. {why_kept(scope, clip, quantize)}"
        candidate = by_edit("constant_value", quantize, message, edit)
        if not is_per_tensor(scope, quantize):
            message = "The QuantizeLinear has a scale for each channel, and ORT needs one in all."
            candidate = by_edit("shape", quantize, message, edit)
        elif not any(quantize.input[2:]) and zero_point(scope, quantize) == limits[0]:
            message = "The QuantizeLinear leaves out its zero point, which ORT must compare."
            edit = with_constant(quantize, 2, 0, dtype)
            candidate = by_edit("pattern", quantize, message, edit, "Write the zero points out")
        fired = lacks(clip.op_type)
        site = Site(f"{clip.op_type}QuantRewrite", [clip, quantize], clip.output[0], fired)
        site.candidates, site.taken = [candidate], partial(_is_fused, clip)
        site.constants = dict(zip(clip.input[1:], (0, 6), strict=False))
        site.constants |= dict.fromkeys(quantize.input[1:], 0)
        yield site


def _is_fused(clip: NodeProto, result: Scope) -> bool:
    maker = result.maker(clip.output[0])
    return maker is None or maker.op_type != clip.op_type


def find_channels_last(scope: Scope, known: Known) -> Iterator[Site]:
    """A quantized Conv that does not get the channels-last kernel, which takes a known rank."""
    for conv in scope.of_type("QLinearConv"):
        source, weights = conv.input[0], scope.shape(conv.input[3]) or ()
        site = Site(NHWC, [conv], conv.output[0], _channels_last)
        site.missed = partial(_channels_first, conv)
        if scope.rank(source) is None and len(weights) > 2 and isinstance(weights[1], int):
            shape = [1, weights[1] * attribute(conv, "group", 1), *[64] * (len(weights) - 2)]
            message = "ORT does not know the input's rank, and so cannot move its channels last."
            fix = None if scope.is_given(source) else INFER_SHAPES
            site.candidates = [
                Candidate("shape", conv.name, message, suppose_shape(source, shape), fix)
            ]
        yield site


def _channels_last(result: Scope) -> bool:
    return any(attribute(node, "channels_last") for node in result.of_type("QLinearConv"))


def _channels_first(conv: NodeProto, result: Scope) -> bool:
    node = result.made_by(conv.output[0], "QLinearConv")
    return node is not None and not attribute(node, "channels_last")


def find_integer_matmul(scope: Scope, known: Known) -> Iterator[Site]:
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
    following = scope.consumers(mul.output[0], "Mul")
    again = next((n for n in following if scope.rank(other(n, mul.output[0])) in (0, 1)), None)
    if product is not None and mul.op_type == "Mul":
        nodes.append(product)
    elif again and mul.op_type == "Mul":
        second = other(again, mul.output[0])
        edit = respell(again, lambda w: w.op("Mul", floats, w.op("Mul", scale, second)))
        message = "The two scales are applied one after the other, and ORT looks for their product."
        nodes.append(again)
        candidates.append(by_edit("pattern", again, message, edit, "Multiply the two scales first"))
    else:

        def write(w: Writer) -> str:
            scales = [w.fed(scope.dtype(scale), []) for _ in range(2)]
            return w.op("Mul", floats, w.op("Mul", *scales))

        message = (
            "ORT looks for a Mul by the product of two scales that it has not folded into one."
        )
        candidates.append(by_edit("pattern", mul, message, respell(mul, write)))
    nodes, fired = scope.in_order(nodes), makes("MatMulIntegerToFloat", _DYNAMIC)
    return Site("MatMulIntegerToFloatFusion", nodes, matmul.output[0], fired, candidates)


def _dynamic(scope: Scope, quantizer: NodeProto, matmul: NodeProto, inner: Site) -> Site:
    candidates = []
    sharing = scope.consumers(quantizer.output[0], "MatMulInteger")
    if len(sharing) > 1:

        def own_quantizer(model: EditableModel) -> None:
            made = model.beside(matmul.name).make(quantizer.op_type, quantizer.input, 3)
            names = dict(zip(quantizer.output, made.output, strict=True))
            for node in (model.nodes[each.name] for each in inner.nodes):
                node.input[:] = [names.get(name, name) for name in node.input]

        merging = "CommonSubexpressionElimination"
        sentence = f"Quantize for each MatMul, and disable {merging}"
        fix = Fix("respell", sentence, matmul.name, own_quantizer, (merging,))
        message = (
            f"{len(sharing)} MatMuls share one quantizer, and ORT fuses only one that has its own."
        )
        edit = suppose_unread(quantizer.output)
        candidates.append(Candidate("extra_consumer", quantizer.name, message, edit, fix))
    if quantizer.output[2] not in matmul.input:
        message = "The MatMulInteger does not take the quantizer's zero point."
        edit = with_input(matmul, 2, quantizer.output[2])
        candidates.append(by_edit("pattern", matmul, message, edit))
    site = Site(f"{_DYNAMIC}Fusion", [quantizer], quantizer.output[0], makes(_DYNAMIC), candidates)
    return site.building_on(scope, inner)
