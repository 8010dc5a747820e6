"""Gelu, its tanh approximation, and x·sigmoid(ax), which ORT calls QuickGelu."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import NodeProto, helper

from otxgraph.fusions import formulas
from otxgraph.fusions.counterfactuals import suppose_shape
from otxgraph.fusions.formulas import Use
from otxgraph.fusions.site import Candidate, Fix, Known, Site, alone, by_edit, makes
from otxgraph.model.editable import Writer, drop_outputs, respell, with_constant, with_input
from otxgraph.model.protos import attribute
from otxgraph.model.scope import Array, Scope, show

GELUS = ("GeluFusion", "FastGeluFusion")
SPELLED = "Spelled"  # With an op after it, it stands for the optimizer of such an activation.
ACTIVATIONS = (*GELUS, "QuickGeluFusion", SPELLED)

_ROOT_2, _SLOPE, _CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715
_X = np.linspace(-3, 3, 12)
_ONE = np.ones(1)
_UNARY = ("Erf", "Tanh", "Sigmoid", "Exp", "Neg", "Reciprocal", "Cast")
_NEAR = 0.01


@dataclass(frozen=True)
class _Form:
    name: str
    ops: str
    constants: tuple[float, ...]
    values: Array | None


_GELU = _Form(
    "Gelu",
    "Div Erf Add Mul Mul",
    (_ROOT_2, 1 / _ROOT_2, 1, 0.5, 2),
    _X / 2 * (1 + formulas.erf(_X / _ROOT_2)),
)
_FAST = _Form(
    "tanh Gelu",
    "Pow Mul Add Mul Tanh Add Mul Mul",
    (_SLOPE, _CUBIC, 1, 0.5, 3, 2, 1 / _SLOPE, _SLOPE * _CUBIC),
    _X / 2 * (1 + np.tanh(_SLOPE * (_X + _CUBIC * _X**3))),
)
_QUICK = _Form("x·sigmoid(ax)", "Mul Sigmoid Mul", (1.702, 1), None)
_FORMS = {"Erf": _GELU, "Tanh": _FAST, "Sigmoid": _QUICK, "Exp": _QUICK}


@dataclass(frozen=True)
class _Match:
    """The nodes compute ``factor`` times the form, once their constants are ``values``."""

    source: str
    nodes: list[NodeProto]
    values: dict[Use, float]
    changes: int = 0
    factor: float = 1.0


def find(scope: Scope, known: Known) -> Iterator[Site]:
    for node in scope.of_type("Gelu", "FastGelu", "QuickGelu"):
        tanh = node.op_type == "FastGelu" or attribute(node, "approximate") == b"tanh"
        yield alone(node, "FastGeluFusion" if tanh else f"{node.op_type}Fusion")
    for anchor in scope.of_type(*_FORMS):
        form = _FORMS[anchor.op_type]
        for attempt in (_as_written, _with_one_changed):
            matches = (attempt(scope, form, *each) for each in _stretches(scope, anchor))
            ranked = sorted(filter(None, matches), key=lambda m: (m.factor != 1, m.changes))
            if ranked and (ranked[0].factor == 1 or attempt is _with_one_changed):
                yield _site(scope, anchor, form, ranked[0])
                break
        else:
            yield from _other_gate(scope, anchor)


def _other_gate(scope: Scope, anchor: NodeProto) -> Iterator[Site]:
    """x·sigmoid(f(x)), where f is not a scaling."""
    gate = anchor.output[0]
    for source, nodes in _stretches(scope, anchor) if anchor.op_type == "Sigmoid" else ():
        if nodes[-1].op_type == "Mul" and set(nodes[-1].input) == {source, gate}:
            message = "The Sigmoid's input is not a constant multiple of what it gates."
            blocker = by_edit("pattern", nodes[0], message, with_input(anchor, 0, source))
            yield Site(ACTIVATIONS[2], nodes, gate, makes("QuickGelu"), [blocker], source)
            return


def _stretches(scope: Scope, anchor: NodeProto) -> Iterator[tuple[str, list[NodeProto]]]:
    """Stretches around the anchor that read one value twice, and otherwise only scalars."""

    def is_leaf(name: str) -> bool:
        return name in scope.stored or scope.size(name) == 1 or _is_parameter(scope, name)

    sources = [anchor.input[0]]
    for source in sources:
        nodes = formulas.grow(scope, source, _UNARY, is_leaf)
        for last in nodes:
            part = formulas.leading_to(nodes, last)
            twice = sum(source in node.input for node in part) > 1
            if twice and len(part) <= 12 and any(node.name == anchor.name for node in part[:-1]):
                yield source, part
        node = scope.made_by(source, "Add", "Mul", "Div", "Pow", "Neg", "Cast")
        if node is not None and len(sources) < 8:
            sources += [n for n in node.input if n not in sources and n not in scope.stored]


def _is_parameter(scope: Scope, name: str) -> bool:
    return scope.is_given(name) and scope.rank(name) == 1


def _unrounded(form: _Form, value: float | None) -> float:
    """The form's constant that a value is near to, or else the value."""
    return next((c for c in form.constants if value and abs(value / c - 1) < _NEAR), value or 0.0)


def _as_written(scope: Scope, form: _Form, source: str, nodes: list[NodeProto]) -> _Match | None:
    """With rounded constants made exact, and fed ones given each value that might fit."""
    options: dict[Use, tuple[float, ...]] = {}
    for use, name in formulas.leaves(nodes, source).items():
        value = scope.scalar(name)
        exact = (value or 0.0) if form is _QUICK else _unrounded(form, value)
        options[use] = form.constants if value is None else (exact,)
    if math.prod(map(len, options.values())) > 64:
        return None
    scaled = None
    for choice in itertools.product(*options.values()):
        values = dict(zip(options, choice, strict=True))
        got = formulas.evaluate(nodes, source, _X, values)
        want = _wanted(form, nodes, source, values)
        if formulas.close(got, want, 1e-5):
            return _Match(source, nodes, values)
        factor = float(got[-1] / want[-1]) if form is not _QUICK else 0
        if factor and formulas.close(got, factor * want, 1e-5):
            scaled = _Match(source, nodes, values, 0, factor)
    return scaled


def _with_one_changed(
    scope: Scope, form: _Form, source: str, nodes: list[NodeProto]
) -> _Match | None:
    written = {use: scope.scalar(name) for use, name in formulas.leaves(nodes, source).items()}
    if form.values is not None and None not in written.values():
        rounded = {use: _unrounded(form, value) for use, value in written.items()}
        for use, constant in itertools.product(rounded, form.constants):
            values = rounded | {use: constant}
            if formulas.close(formulas.evaluate(nodes, source, _X, values), form.values, 1e-5):
                return _Match(source, nodes, values, values != rounded)
    return _as_written(scope, form, source, nodes)


def _alpha(nodes: list[NodeProto], source: str, values: dict[Use, float]) -> float:
    at_one = float(formulas.evaluate(nodes, source, _ONE, values)[0])
    return math.log(at_one / (1 - at_one)) if 0 < at_one < 1 else math.nan


def _wanted(form: _Form, nodes: list[NodeProto], source: str, values: dict[Use, float]) -> Array:
    if form.values is not None:
        return form.values
    return np.asarray(_X / (1 + np.exp(-_alpha(nodes, source, values) * _X)))


def _site(scope: Scope, anchor: NodeProto, form: _Form, match: _Match) -> Site:
    nodes, last = match.nodes, match.nodes[-1]
    names = formulas.leaves(nodes, match.source)
    candidates = [s for use in names for s in _constant(scope, use, names[use], match.values[use])]
    exact = not match.changes and all(scope.scalar(name) is not None for name in names.values())
    edit = respell(last, partial(_write, scope, form, match))
    usual = "Sigmoid Mul" if form is _QUICK and len(nodes) == 2 else form.ops
    candidates.append(formulas.other_spelling(nodes, usual, form.name, edit, exact))
    if form is _FAST and last.output[0] in scope.outputs:
        message = "ORT does not fuse a tanh Gelu whose own result is an output of the graph."
        counterfactual = drop_outputs(*last.output)
        candidates.append(Candidate("graph_output", last.name, message, counterfactual))
    optimizer, fired = "QuickGeluFusion", makes("QuickGelu")
    if form is _GELU:
        optimizer, fired = f"GeluFusionL{1 if scope.opset >= 20 else 2}", makes("Gelu", "BiasGelu")
    elif form is _FAST:
        optimizer, fired = "FastGeluFusion", makes("FastGelu", "Gelu")
    constants = {name: match.values[use] for use, name in names.items()}
    return Site(optimizer, nodes, anchor.output[0], fired, candidates, match.source, constants)


def _constant(scope: Scope, use: Use, name: str, wanted: float) -> Iterator[Candidate]:
    node, value, dtype = scope.node(use[0]), scope.scalar(name), scope.dtype(name)
    if scope.shape(name) not in ((), (1,)):
        shape = show(scope.shape(name))
        message = f"The {node.op_type}'s constant is {shape}, and ORT needs a scalar."
        edit = with_constant(node, use[1], wanted if value is None else value, dtype)
        fix = Fix("respell", "Store the constant as a scalar", node.name, edit)
        counterfactual = edit if name in scope.stored else suppose_shape(name, [])
        yield Candidate("shape", node.name, message, counterfactual, None if value is None else fix)
    if value is not None:
        stored = float(np.asarray(wanted).astype(helper.tensor_dtype_to_np_dtype(dtype)))
        if abs(value - stored) > 1e-6 * abs(stored):
            edit = with_constant(node, use[1], wanted, dtype)
            message = f"The {node.op_type}'s constant is {value:.7g}, and ORT needs {wanted:.7g}."
            remedy = "Write the constant in full" if abs(value / wanted - 1) < _NEAR else ""
            yield by_edit("constant_value", node, message, edit, remedy)


def _write(scope: Scope, form: _Form, match: _Match, w: Writer) -> str:
    x, dtype = match.source, scope.dtype(match.source)

    def by(op: str, tensor: str, value: float) -> str:
        return w.op(op, tensor, w.constant(value, dtype))

    if form is _QUICK:
        alpha = round(_alpha(match.nodes, x, match.values), 7)
        result = w.op("Mul", x, w.op("Sigmoid", x if alpha == 1 else by("Mul", x, alpha)))
    elif form is _GELU:
        step = by("Add", w.op("Erf", by("Div", x, _ROOT_2)), 1)
        result = by("Mul", w.op("Mul", x, step), 0.5)
    else:
        inner = by("Mul", w.op("Add", x, by("Mul", by("Pow", x, 3), _CUBIC)), _SLOPE)
        result = w.op("Mul", by("Mul", x, 0.5), by("Add", w.op("Tanh", inner), 1))
    result = result if match.factor == 1 else by("Mul", result, match.factor)
    wanted = scope.dtype(match.nodes[-1].output[0])
    return result if wanted == dtype else w.op("Cast", result, to=wanted)
