"""What keeps a QDQ group in float: the conditions of ORT's selectors."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.capture.misses import Code
from otxgraph.fusions import quantization
from otxgraph.fusions.counterfactuals import filled, suppose_float, without_bias
from otxgraph.fusions.quantization import (
    DEQUANTIZE,
    EIGHT_BITS,
    integers,
    is_per_tensor,
    quantize_result,
    suppose_integers,
    suppose_per_tensor,
    type_name,
    zero_point,
)
from otxgraph.fusions.rules.qdq_group import (
    KERNELS,
    MOVES,
    WEIGHTED,
    Group,
    has_stored_weights,
    neighbours,
    recognise,
    runs_in_float,
)
from otxgraph.fusions.site import Candidate, Fix, Known, Site, by_edit, makes
from otxgraph.model.editable import (
    EditableModel,
    Writer,
    repoint,
    respell,
    together,
    with_attribute,
    with_constant,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import FLOATS, Scope, show

QDQ = "QDQSelectorActionTransformer"
_ATTRIBUTES: dict[str, dict[str, object]] = {
    "Gemm": {"alpha": 1.0, "beta": 1.0},
    "Resize": {"mode": b"nearest"},
}


def find(scope: Scope, known: Known) -> Iterator[Site]:
    if not scope.of_type(DEQUANTIZE):
        return
    signed = quantization.signed_values(scope)
    edit = quantization.store_unsigned(scope, signed)
    unsigned = Fix("respell", "Quantize the activations as uint8", scope.key, edit)
    curable = set(signed)
    for op in scope.of_type(*KERNELS, *MOVES):
        group = recognise(scope, op)
        if group is None:
            continue
        candidates = [
            *_types(scope, group),
            *_int8(scope, group, unsigned, curable),
            *_granularity(scope, group),
            *_float_operands(scope, group),
            *_bias(scope, group),
            *_attributes(group),
        ]
        if op.op_type in KERNELS:
            candidates += _result(scope, group)
            fired = makes(*KERNELS[op.op_type])
        else:
            candidates += _same_parameters(scope, group)
            fired = partial(_on_integers, op)
        site = Site(QDQ, scope.in_order(group.nodes), op.output[0], fired, candidates)
        site.unfused, site.neighbours = partial(runs_in_float, op), neighbours(scope, group)
        # ORT gives each consumer a DequantizeLinear of its own.
        ends = [*filter(None, (*group.before.values(), group.bias)), *group.after]
        site.shared = {node.output[0] for node in ends}
        site.constants = {name: None for node in ends for name in node.input[1:]}
        if (data := group.before.get(0)) and group.bias:
            site.constants[data.input[1]] = _input_scale(scope, group)
        yield site


def in_float(missed: Iterable[Site]) -> set[str]:
    """The nodes of the QDQ groups among these missed sites."""
    return {node.name for site in missed if site.optimizer == QDQ for node in site.nodes}


def _input_scale(scope: Scope, group: Group) -> float:
    """A scale to suppose for the input: the one that suits the bias, if there is one."""
    scales = [scope.value(node.input[1]) if node else None for node in (group.bias, group.weights)]
    bias, weights = (0.0 if s is None or not s.size else float(s.flat[0]) for s in scales)
    return bias / weights if bias and weights else 0.5


def _on_integers(op: NodeProto, result: Scope) -> bool:
    return not runs_in_float(op, result)


def _types(scope: Scope, group: Group) -> Iterator[Candidate]:
    op, weights = group.op, group.weights
    odd = [t for n in group.activations if (t := scope.dtype(integers(n))) not in (0, *EIGHT_BITS)]
    if odd:
        message = f"The activations are {type_name(odd[0])}, and {group.kernel} takes 8 bits."
        edit = suppose_integers(TensorProto.UINT8, partial(_is_activation, group))
        yield Candidate("dtype", op.name, message, edit, cure="uint8")
    if weights and (dtype := scope.dtype(weights.input[0])) not in (0, *EIGHT_BITS):
        role = "weights are" if has_stored_weights(scope, group) else "second operand is"
        message = f"The {role} {type_name(dtype)}, and {group.kernel} takes 8 bits."
        edit = suppose_integers(TensorProto.INT8, lambda name: name == weights.input[0])
        yield Candidate("dtype", op.name, message, edit)
    dtype = scope.dtype(group.nodes[0].input[1])
    if dtype in FLOATS and dtype != TensorProto.FLOAT:
        message = f"The scales are {type_name(dtype)}, and {group.kernel} takes float32 ones."
        yield Candidate("dtype", op.name, message, suppose_float({dtype}))


def _is_activation(group: Group, tensor: str) -> bool:
    return group.weights is None or tensor != group.weights.input[0]


def _int8(scope: Scope, group: Group, fix: Fix, curable: set[str]) -> Iterator[Candidate]:
    tensors = list(map(integers, group.activations))
    signed = [name for name in tensors if scope.dtype(name) == TensorProto.INT8]
    if signed:
        op = group.op
        message = (
            f"The {op.op_type} runs in float, as its activations are int8. On x86 ORT wants uint8, "
            "and converts only a value that has one consumer."
        )
        if stored := [name for name in signed if name in scope.stored]:
            message = (
                f"The {op.op_type} runs in float, as its operand '{stored[0]}' is stored as int8. "
                "On x86 ORT converts activations to uint8, and then needs that type throughout."
            )
        elif op.op_type not in WEIGHTED:
            message = (
                f"The {op.op_type} runs in float, as its operands and its result end up in two "
                "types. On x86 ORT converts int8 to uint8, but only a value that has one consumer."
            )
        edit = suppose_integers(TensorProto.UINT8, partial(_is_activation, group))
        exact = fix if curable >= {*signed} else None
        yield Candidate("dtype", op.name, message, edit, exact, cure="uint8")


def _granularity(scope: Scope, group: Group) -> Iterator[Candidate]:
    op, weights = group.op, group.weights
    if coarse := [node for node in group.activations if not is_per_tensor(scope, node)]:
        message = (
            f"The activations have {show(scope.shape(coarse[0].input[1]))} scales, and "
            f"{group.kernel} takes one for the whole tensor."
        )
        edit = together(*(suppose_per_tensor(scope, node) for node in coarse))
        yield Candidate("shape", coarse[0].name, message, edit)
    if weights and not is_per_tensor(scope, weights):
        rank, axis = scope.rank(weights.input[0]) or 2, attribute(weights, "axis", 1)
        outputs = 0 if op.op_type == "Conv" or attribute(op, "transB") else rank - 1
        how = "in blocks" if attribute(weights, "block_size") else f"along axis {axis}"
        if attribute(weights, "block_size") or axis % rank != outputs:
            message = (
                f"The weights are quantized {how}, and {group.kernel} takes one scale for the "
                "tensor or for each output channel."
            )
            yield Candidate("attribute", weights.name, message, suppose_per_tensor(scope, weights))


def _float_operands(scope: Scope, group: Group) -> Iterator[Candidate]:
    op, like = group.op, next(iter(group.activations), None)
    for slot, source in group.before.items():
        if source is None and like is not None:
            name = op.input[slot]
            weights = op.op_type in WEIGHTED and slot == 1 and name in scope.stored
            message = (
                f"The {op.op_type}'s input '{name}' is not quantized, and {group.kernel} needs "
                "a DequantizeLinear before each."
            )
            dtype = TensorProto.INT8 if weights else scope.dtype(integers(like))
            edit = repoint(op, slot, partial(_dequantized, scope, group, name, dtype))
            yield by_edit("pattern", op, message, edit)


def _dequantized(scope: Scope, group: Group, tensor: str, dtype: int, w: Writer) -> str:
    """A quantized stand-in for a float operand."""
    if tensor in scope.stored:
        source = w.store(filled("", dtype, scope.stored[tensor].dims))
    else:
        source = w.fed(dtype, scope.shape(tensor))
    like = group.activations[0]
    scale = w.constant(_input_scale(scope, group), scope.dtype(like.input[1]))
    return w.op(DEQUANTIZE, source, scale, w.constant(0, dtype), domain=like.domain)


def _bias(scope: Scope, group: Group) -> Iterator[Candidate]:
    op, bias, data, weights = group.op, group.bias, group.before.get(0), group.weights
    if op.op_type not in WEIGHTED or not any(op.input[2:]):
        return
    likely, wanted = True, "int32 with a zero point of 0, scaled by the product of the other scales"
    if bias is None:
        # WeightBiasQuantization does it for a stored one, if a QuantizeLinear follows.
        problem, likely = "is not quantized", op.input[2] not in scope.stored or not group.after
    elif (dtype := scope.dtype(bias.input[0])) != TensorProto.INT32:
        problem = f"is {type_name(dtype)}"
    elif zero_point(scope, bias):
        problem = "has a zero point"
    elif data and weights and _has_other_scale(scope, bias, data, weights):
        problem = "has a scale of its own"
    else:
        return
    fix = None
    needed = [*(bias.input if bias else op.input[2:]), *(n.input[1] for n in (data, weights) if n)]
    if data and weights and all(map(scope.is_constant, needed)) and is_per_tensor(scope, data):
        edit = repoint(op, 2, partial(_requantized, scope, group, data, weights))
        fix = Fix("respell", "Quantize the bias to int32 at the product's scale", op.name, edit)
    message = f"The bias {problem}. {group.kernel} takes {wanted}."
    code: Code = "constant_value" if problem.startswith("has") else "dtype"
    yield Candidate(code, op.name, message, without_bias(op), fix, likely)


def _has_other_scale(scope: Scope, *nodes: NodeProto) -> bool:
    own, data, weights = (scope.value(node.input[1]) for node in nodes)
    if own is None or data is None or weights is None or data.size != 1:
        return False
    if own.size != weights.size and 1 not in (own.size, weights.size):
        return False
    return not np.allclose(own.ravel(), (data * weights).ravel(), rtol=1e-2, atol=0)


def _requantized(scope: Scope, group: Group, data: NodeProto, weights: NodeProto, w: Writer) -> str:
    """ORT folds all of this but the last node."""
    values, dtype = group.op.input[2], scope.dtype(data.input[1])
    if group.bias:
        stored, old_scale, *zero = group.bias.input
        values = w.op("Cast", stored, to=dtype)
        if any(zero):
            values = w.op("Sub", values, w.op("Cast", zero[0], to=dtype))
        values = w.op("Mul", values, old_scale)
    scale = w.op("Mul", data.input[1], weights.input[1])
    steps = w.op("Cast", w.op("Round", w.op("Div", values, scale)), to=TensorProto.INT32)
    axis = {} if is_per_tensor(scope, weights) else {"axis": -1}
    return w.make(DEQUANTIZE, [steps, scale], 1, **axis).output[0]


def _attributes(group: Group) -> Iterator[Candidate]:
    op = group.op
    for name, wanted in _ATTRIBUTES.get(op.op_type, {}).items():
        if (value := attribute(op, name, wanted)) != wanted:
            value, wanted = (v.decode() if isinstance(v, bytes) else v for v in (value, wanted))
            message = f"The {op.op_type}'s {name} is {value}, and {group.kernel} needs {wanted}."
            yield by_edit("attribute", op, message, with_attribute(op, name, None))


def _result(scope: Scope, group: Group) -> Iterator[Candidate]:
    """What stands between an op and its QuantizeLinear."""
    op, clip = group.op, group.clip
    if clip and group.after:
        quantize = group.after[0]
        message = (
            f"A {clip.op_type} stands between the {op.op_type} and its QuantizeLinear, so the "
            f"{op.op_type} runs in float. {why_kept(scope, clip, quantize)}"
        )
        remedy = f"Put a Q/DQ pair straight after the {op.op_type}, like the one that follows"
        known = all(map(scope.is_constant, quantize.input[1:])) and is_per_tensor(scope, quantize)
        edit = quantize_result(op, quantize)
        yield by_edit("pattern", clip, message, edit, remedy if known else "")
    elif op.op_type == "Conv" and not group.after:
        consumers = " and ".join(dict.fromkeys(n.op_type for n in scope.consumers(op.output[0])))
        message = (
            f"The Conv's result goes to {consumers or 'an output'} without a QuantizeLinear. "
            "QLinearConv writes only integers, so it needs a Q/DQ pair straight after the Conv."
        )
        yield by_edit("pattern", op, message, quantize_result(op, group.activations[0]))
    elif clip:
        yield unquantized_clip(scope, op, clip)


def why_kept(scope: Scope, clip: NodeProto, quantize: NodeProto) -> str:
    """Why the QuantizeLinear's own saturation does not do the work of a Relu or Clip before it."""
    zero = zero_point(scope, quantize)
    limits = quantization.integer_range(scope.dtype(quantize.output[0]))
    if clip.op_type == "Clip":
        return "ORT drops a Clip only if the quantized range lies within its bounds."
    start = "ORT drops a Relu only if the zero point is"
    if zero is None or limits is None or zero == limits[0]:
        return f"{start} stored, and is the type's minimum."
    return f"{start} the type's minimum, {limits[0]}, and it is {zero:.0f}."


def unquantized_clip(scope: Scope, op: NodeProto, clip: NodeProto) -> Candidate:
    source, dtype = clip.input[0], scope.dtype(clip.input[0])

    def write(w: Writer) -> str:
        low, high = (attribute(clip, "min", -math.inf), attribute(clip, "max", math.inf))
        bounds = [*clip.input[1:], "", ""]
        low = bounds[0] or w.constant(0 if clip.op_type == "Relu" else low, dtype)
        result = w.op("Max", source, low)
        if clip.op_type == "Relu":
            return result
        return w.op("Min", result, bounds[1] or w.constant(high, dtype))

    message = (
        f"ORT takes the {clip.op_type} after the {op.op_type} for part of a QDQ group, and gives "
        "up as no QuantizeLinear follows."
    )
    other = "a Max" if clip.op_type == "Relu" else "Max and Min"
    remedy = f"Write the {clip.op_type} as {other}"
    return by_edit("pattern", clip, message, respell(clip, write), remedy)


def _same_parameters(scope: Scope, group: Group) -> Iterator[Candidate]:
    """An op that only moves elements needs no scale, if the integers mean the same after it."""
    op, source = group.op, group.activations[0]
    scale, dtype = scope.scalar(source.input[1]), scope.dtype(source.input[0])
    parameters = {(scope.scalar(n.input[1]), zero_point(scope, n)) for n in group.activations}
    if len(parameters) > 1:
        message = (
            f"The scale or the zero point changes across the {op.op_type}, so it is dequantized "
            "and quantized again. ORT runs it on the integers only if both stay the same."
        )

        def copy(model: EditableModel) -> None:
            for node in group.after:
                model.nodes[node.name].input[1:] = model.nodes[source.name].input[1:]

        yield Candidate("constant_value", group.after[0].name, message, copy)
    if scale is not None and scale <= 0:
        message = f"The scale is {scale:.7g}, which turns the order of the integers around."
        floats = scope.dtype(source.input[1])
        edit = together(*(with_constant(node, 1, 0.5, floats) for node in group.activations))
        yield Candidate("constant_value", source.name, message, edit)
    lacking = [n for n in group.activations if not any(n.input[2:]) and is_per_tensor(scope, n)]
    if lacking and dtype:
        message = f"The {lacking[0].op_type} leaves out its zero point, which ORT must compare."
        edit = together(*(with_constant(n, 2, 0, scope.dtype(integers(n))) for n in lacking))
        yield by_edit("pattern", lacking[0], message, edit, "Write the zero points out")
