"""Asking ONNX's reference evaluator which side of a difference is right."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
import onnx

from otxgraph.analysis.check.comparer import Values
from otxgraph.analysis.check.parts import NotObservableError
from otxgraph.analysis.check.rows import Reference, Side
from otxgraph.analysis.outputs import DEFAULT, compare
from otxgraph.model.scope import Scope, type_of
from otxgraph.model.weights import external_bytes

# The evaluator's outputs for a model without inputs. It may raise NotObservableError.
Evaluate = Callable[[onnx.ModelProto], Values]

_MAX_BYTES = 2**30
_SIDES: dict[tuple[bool, bool], Side] = {
    (True, False): "baseline",
    (False, True): "optimized",
    (True, True): "both",
    (False, False): "neither",
}


def reference_model(
    scope: Scope, name: str, stop: Container[str], known: Values
) -> onnx.ModelProto:
    """The nodes that compute one tensor from those in ``stop``, with ``known`` values built in."""
    nodes = scope.ancestors([name], stop)
    fixed = {key: known[key] for key in scope.needs(nodes) if key in known}
    if not all(isinstance(value, np.ndarray) for value in (*fixed.values(), known[name])):
        raise NotObservableError("the place reads or writes a sequence or a map")
    # The values are counted before they are built in, which fails past 2 GB.
    if (room := _MAX_BYTES - sum(value.nbytes for value in fixed.values())) >= 0:
        model = scope.extract(nodes, {name: type_of(known[name], known[name].shape)}, fixed=fixed)
        if external_bytes(model) <= room:
            return model
    raise NotObservableError("its weights are too large")


def right_side(truth: Any, baseline: Any, optimized: Any, computed_in: str | None) -> Reference:
    # The evaluator rounds in its own way, so a stricter tolerance than the default would fail
    # both sides, and a looser one is no reason to call either right.
    old, new = (compare(truth, side, DEFAULT, computed_in) for side in (baseline, optimized))
    return Reference(_SIDES[old.same, new.same], old.max_abs, new.max_abs)
