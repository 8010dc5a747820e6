"""Layer normalization, and RMS normalization, which ORT calls simplified."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto

from otxgraph.fusions import formulas
from otxgraph.fusions.counterfactuals import suppose_float
from otxgraph.fusions.formulas import REDUCTIONS, Use
from otxgraph.fusions.site import Candidate, Known, Site, alone, makes, not_a_vector
from otxgraph.model.editable import (
    EditableModel,
    Writer,
    forget_shapes,
    respell,
    together,
    with_attribute,
    with_constant,
)
from otxgraph.model.protos import attribute
from otxgraph.model.scope import FLOATS, Array, Scope, other

LAYER_NORM = "LayerNormFusion"
NORMS = (LAYER_NORM, "SimplifiedLayerNormFusion")

_UNARY = (*REDUCTIONS, "Sqrt", "Reciprocal", "Cast", "Neg", "Unsqueeze")
_RMS = "Pow ReduceMean Add Sqrt Div Mul"
_FULL = f"ReduceMean Sub {_RMS} Add"


@dataclass
class _Norm:
    source: str
    nodes: list[NodeProto]
    centred: bool
    scale: str = ""
    bias: str = ""


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("LayerNormalization"):
        yield alone(node, LAYER_NORM)
    for centred in (True, False):
        for anchor in scope.of_type(*REDUCTIONS):
            square = scope.made_by(anchor.input[0], "Pow", "Mul")
            for source in (anchor.input[0], *(square.input[:1] if square else ())):
                norm = None if known.holding(anchor, *NORMS) else _recognise(scope, source, centred)
                if norm and not known.holding(norm.nodes[-1], *NORMS):
                    _extend(scope, norm)
                    yield _site(scope, norm)


def _is_parameter(scope: Scope, name: str) -> bool:
    shape = scope.shape(name)
    return name in scope.stored or (shape is not None and all(size == 1 for size in shape[:-1]))


def _recognise(scope: Scope, source: str, centred: bool) -> _Norm | None:
    """The first value after ``source`` that is its normalization."""
    nodes = formulas.grow(scope, source, _UNARY, partial(_is_parameter, scope))
    random = np.random.default_rng(0)
    # So large that no epsilon shows.
    x = random.normal(500, 1000, (2, min(scope.width(source) or 8, 2**16)))
    inner = x - x.mean(-1, keepdims=True) if centred else x
    normal = inner / np.sqrt((inner * inner).mean(-1, keepdims=True))
    for last in nodes:
        part = formulas.leading_to(nodes, last)
        if last.op_type not in ("Div", "Mul", "Add", "Sub") or len(part) < 3:
            continue
        norm = _Norm(source, part, centred)
        want, given = normal, dict[Use, float | Array]()
        for use, name in formulas.leaves(part, source).items():
            op, value = scope.node(use[0]).op_type, scope.scalar(name)
            if scope.size(name) == 1:
                given[use] = value if value is not None else 2 if op == "Pow" else 0
            elif op == "Mul":
                norm.scale, given[use] = name, x[0] / 1000
            else:
                norm.bias, given[use] = name, x[1] / 1000
        want = want * (x[0] / 1000 if norm.scale else 1) + (x[1] / 1000 if norm.bias else 0)
        if formulas.close(formulas.evaluate(part, source, x, given), want, 1e-3):
            return norm
    return None


def _extend(scope: Scope, norm: _Norm) -> None:
    """Take in the scale and the bias that follow."""

    def following(op: str) -> str:
        for casts, tensor in scope.onward(norm.nodes[-1].output[0], "Cast"):
            for node in scope.consumers(tensor, op):
                operand = other(node, tensor)
                if operand != norm.source and _is_parameter(scope, operand):
                    norm.nodes += [*casts, node]
                    return operand
        return ""

    if not norm.scale and not norm.bias:
        norm.scale = following("Mul")
    if norm.centred and not norm.bias:
        norm.bias = following("Add")


def _site(scope: Scope, norm: _Norm) -> Site:
    nodes, last = norm.nodes, norm.nodes[-1]
    reductions = [node for node in nodes if node.op_type in REDUCTIONS]
    rank = scope.rank(norm.source) or 0
    width = scope.width(norm.source, norm.scale, norm.bias)
    consumers = {name: node for node in nodes for name in node.input}
    parameters = {role: name for role, name in (("scale", norm.scale), ("bias", norm.bias)) if name}
    vectors: list[Candidate] = []
    for role, name in parameters.items():
        vectors += not_a_vector(scope, consumers[name], name, width, role)
    axes = {node.name: scope.integers(node, "axes") for node in reductions}
    fed_axes = [node.input[1] for node in reductions if len(node.input) > 1]
    readable = [n for n in reductions if axes[n.name] is not None or len(n.input) == 1]
    stray = [node for node in readable if axes[node.name] not in ([-1], [rank - 1])]
    scalars = {
        name: 2 if consumers[name].op_type == "Pow" else 1e-5
        for name in formulas.leaves(nodes, norm.source).values()
        if name not in parameters.values()
    }
    exact = not stray and bool(width or len(parameters) == 1 + norm.centred)
    exact &= all(scope.scalar(name) is not None for name in scalars)
    edit = respell(last, partial(_write, scope, norm, width or 8))
    name, usual = ("layer norm", _FULL) if norm.centred else ("RMS norm", _RMS)
    spelling = formulas.other_spelling(nodes, usual, name, edit, exact)
    if len(parameters) < 1 + norm.centred:
        lacking = "bias" if norm.scale else "scale"
        message = f"This {name} has no {lacking}, and ORT needs one, if only of neutral values."
        spelling = replace(spelling, node=last.name, message=message)
    candidates = [*vectors, spelling]
    if stray:
        message = f"The mean is over axes {axes[stray[0].name] or 'all'}, not the last axis alone."
        counterfactual = partial(_suppose_last_axis, reductions, vectors)
        candidates = [Candidate("attribute", stray[0].name, message, counterfactual), spelling]
    if casts := [node for node in nodes if node.op_type == "Cast"]:
        message = f"The element type changes inside the {name}, which this provider does not fuse."
        retype = suppose_float(set(FLOATS))
        candidates.append(Candidate("dtype", casts[0].name, message, retype, spelling.fix))
    optimizer, fired = NORMS[1], makes("SimplifiedLayerNormalization", "RMSNormalization")
    if norm.centred:
        optimizer = f"{LAYER_NORM}L{1 if scope.opset >= 17 else 2}"
        fired = makes("LayerNormalization", "SkipLayerNormalization")
    # Without a bias ORT takes the rest for an RMS norm, but leaves the mean.
    joint = reductions[0].output[0]
    constants = dict.fromkeys(parameters.values()) | scalars | dict.fromkeys(fed_axes, -1)
    return Site(optimizer, nodes, joint, fired, candidates, norm.source, constants)


def _suppose_last_axis(
    reductions: list[NodeProto], vectors: list[Candidate], model: EditableModel
) -> None:
    forget_shapes(model)
    for node in reductions:
        if model.opset >= (18 if node.op_type != "ReduceSum" else 13):
            with_constant(node, 1, [-1])(model)
        else:
            model.set_attribute(node.name, "axes", [-1])
    for candidate in vectors:
        if candidate.counterfactual:
            candidate.counterfactual(model)


def _epsilon(scope: Scope, norm: _Norm) -> float:
    found = 0.0
    for node in norm.nodes:
        for slot, name in enumerate(node.input if node.op_type == "Add" else ()):
            if name != norm.bias and scope.size(name) == 1 and (value := scope.scalar(name)):
                after_root = scope.made_by(node.input[1 - slot], "Sqrt")
                found = value * value if after_root else value
    return found


def _write(scope: Scope, norm: _Norm, width: int, w: Writer) -> str:
    x, dtype = norm.source, scope.dtype(norm.source)
    wanted = scope.dtype(norm.nodes[-1].output[0])
    if any(node.op_type == "Cast" for node in norm.nodes) and dtype != TensorProto.FLOAT:
        x, dtype = w.op("Cast", x, to=TensorProto.FLOAT), TensorProto.FLOAT

    def parameter(name: str, neutral: float) -> str:
        if not name:
            return w.constant(np.full(width, neutral), dtype)
        return name if scope.dtype(name) == dtype else w.op("Cast", name, to=dtype)

    if norm.centred:
        x = w.op("Sub", x, w.along("ReduceMean", x, [-1]))
    variance = w.along("ReduceMean", w.op("Pow", x, w.constant(2, dtype)), [-1])
    # ORT removes an Add of 0 before it looks for the pattern.
    epsilon = w.constant(_epsilon(scope, norm) or 1e-30, dtype)
    normal = w.op("Div", x, w.op("Sqrt", w.op("Add", variance, epsilon)))
    result = w.op("Mul", normal, parameter(norm.scale, 1))
    if norm.centred or norm.bias:
        result = w.op("Add", result, parameter(norm.bias, 0))
    return result if wanted == dtype else w.op("Cast", result, to=wanted)


def native_candidates(scope: Scope, site: Site) -> list[Candidate]:
    """What a LayerNormalization node may have that the fusions which build on it do not take."""
    node = site.nodes[-1]
    if node.op_type != "LayerNormalization":
        return []
    width, axis = scope.width(*node.input), attribute(node, "axis", -1)
    vectors: list[Candidate] = []
    for role, name in zip(("scale", "bias"), node.input[1:], strict=False):
        vectors += not_a_vector(scope, node, name, width, role) if name else []
    if axis in (-1, (scope.rank(site.source) or 0) - 1):
        return vectors
    edit = together(with_attribute(node, "axis", -1), partial(_suppose_last_axis, [], vectors))
    message = f"The normalization starts at axis {axis}, and ORT needs the last axis alone."
    return [Candidate("attribute", node.name, message, edit)]
