"""An activation that is written out in simpler ops, such as x·Clip(x + 3, 0, 6) / 6."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import NodeProto

from otxgraph.fusions import formulas
from otxgraph.fusions.rules.gelu import ACTIVATIONS, SPELLED
from otxgraph.fusions.site import Known, Site, by_edit, makes
from otxgraph.model.editable import Writer, respell
from otxgraph.model.scope import Array, Scope

_SOURCES = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "Add")
_OPS = """Relu Clip Max Min Abs Neg Exp Log Reciprocal Sigmoid HardSigmoid Tanh Softplus Where Cast
    Greater GreaterOrEqual Less LessOrEqual""".split()
_NEAR = np.linspace(-8, 8, 65)
# A bound may lie anywhere. A smooth function is not tried so far out, where Exp overflows.
_FAR = np.array([-1e30, *_NEAR, 1e30])
_Function = Callable[[Array], Array]


@dataclass(frozen=True)
class _Activation:
    op: str
    alpha: float | None = None
    bounds: tuple[float, ...] = ()


def find(scope: Scope, known: Known) -> Iterator[Site]:
    """These are no misses themselves: the rules for a Conv's or Gemm's activation take them."""
    for head in scope.of_type(*_SOURCES):
        source = head.output[0]
        if known.holding(head, *ACTIVATIONS):
            continue
        nodes = formulas.grow(scope, source, _OPS, lambda name: scope.scalar(name) is not None)
        for last in reversed(nodes):
            part = formulas.leading_to(nodes, last)
            free = len(part) > 1 and not any(known.holding(node, *ACTIVATIONS) for node in part)
            if free and (activation := _identify(_as_function(scope, part, source))):
                yield _site(scope, source, part, activation)
                break


def _as_function(scope: Scope, nodes: list[NodeProto], source: str) -> _Function:
    given = {use: scope.scalar(name) for use, name in formulas.leaves(nodes, source).items()}
    return lambda x: formulas.evaluate(nodes, source, x, given).astype(np.float64)


def _identify(function: _Function) -> _Activation | None:
    x, got, far = _NEAR, function(_NEAR), function(_FAR)
    low, high, at_minus_one = float(far[0]), float(far[-1]), float(function(-np.ones(1))[0])
    slope = float(f"{-at_minus_one:.7g}")
    elu = float(f"{at_minus_one / np.expm1(-1):.7g}")
    piecewise = {
        _Activation("Relu"): np.maximum(_FAR, 0),
        _Activation("HardSwish"): _FAR * np.clip(_FAR / 6 + 0.5, 0, 1),
        _Activation("HardSigmoid", 1 / 6): np.clip(_FAR / 6 + 0.5, 0, 1),
        _Activation("HardSigmoid", 0.2): np.clip(_FAR / 5 + 0.5, 0, 1),
        _Activation("LeakyRelu", slope): np.where(_FAR > 0, _FAR, slope * _FAR),
        _Activation("Clip", bounds=(low, high)): np.clip(_FAR, low, high),
    }
    smooth = {
        _Activation("Sigmoid"): 1 / (1 + np.exp(-x)),
        _Activation("Tanh"): np.tanh(x),
        _Activation("Softplus"): np.log1p(np.exp(x)),
        _Activation("Softsign"): x / (1 + np.abs(x)),
        _Activation("Mish"): x * np.tanh(np.log1p(np.exp(x))),
        _Activation("Elu", elu): np.where(x > 0, x, elu * np.expm1(x)),
    }
    if np.allclose(got, x) or np.ptp(got) == 0:
        return None
    for values, forms in ((far, piecewise), (got, smooth)):
        for activation, wanted in forms.items():
            if np.allclose(values, wanted, rtol=1e-3, atol=1e-4):
                return activation
    return None


def _site(scope: Scope, source: str, nodes: list[NodeProto], activation: _Activation) -> Site:
    op, last = activation.op, nodes[-1]
    steps = ", ".join(node.op_type for node in nodes)
    message = f"This is {op} spelled out ({steps}), which ORT does not recognise."
    edit = respell(last, partial(_write, scope, source, activation))
    one_type = scope.dtype(source) == scope.dtype(last.output[0])
    remedy = f"Write it as one {op}" if one_type else ""
    cure = "" if activation.alpha == 0.2 and op == "HardSigmoid" else op  # Keras's slope.
    candidates = [replace(by_edit("pattern", nodes[0], message, edit, remedy), cure=cure)]
    # Old opsets have no such op, and these are what ORT makes of the op itself.
    if steps == {"HardSwish": "HardSigmoid, Mul", "Mish": "Softplus, Tanh, Mul"}.get(op):
        candidates = []
    return Site(SPELLED + op, nodes, "", makes(op), candidates, source)


def _write(scope: Scope, x: str, activation: _Activation, w: Writer) -> str:
    op, dtype = activation.op, scope.dtype(x)
    if op == "HardSwish" and scope.opset < 14:
        return w.op("Mul", x, w.op("HardSigmoid", x, alpha=1 / 6))
    if op == "Mish" and scope.opset < 18:
        return w.op("Mul", x, w.op("Tanh", w.op("Softplus", x)))
    if op == "Clip":
        low, high = (np.inf * bound if abs(bound) > 1e29 else bound for bound in activation.bounds)
        if scope.opset < 11:
            return w.op(op, x, min=low, max=high)
        return w.op(op, x, w.constant(low, dtype), w.constant(high, dtype))
    return w.op(op, x, alpha=activation.alpha)
