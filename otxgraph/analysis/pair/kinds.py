"""A plain name for a site, which is the same for every repeat of it."""

import math
from collections.abc import Iterable, Sequence

from otxgraph.analysis.pair.flow import Flow, Role, Step
from otxgraph.analysis.pair.sites import Site
from otxgraph.model.ops import NCHWC, QDQ

_NAMED = 4
_LONGEST_VALUE = 24


def kind_of(site: Site, before: Flow, after: Flow, to_float16: bool) -> str:
    """Such as ``MatMul and Add to Gemm``, or ``Conv: strides [1, 1] to [2, 2]``."""
    old, new = (_of(steps, Role.COMPUTES) for steps in site.sides)
    old_carriers, new_carriers = (_of(steps, Role.CARRIES) for steps in site.sides)
    if not (old or new):
        if old_carriers or new_carriers:
            return _change(old_carriers, new_carriers)
        if any(_of(steps, Role.CONSTANT) for steps in site.sides):
            return _change(*site.sides)
        return "shape and mask arithmetic"
    if [_op(step) for step in old] != [_op(step) for step in new]:
        if {*map(_op, old)} == {*map(_op, new)}:
            return f"{_ops(old)}: {len(old)} nodes to {len(new)}"
        # Weights that are unpacked in every run are part of the work.
        return _change(*(_of(steps, Role.COMPUTES, Role.CONSTANT) for steps in site.sides))
    pairs = list(zip(old, new, strict=True))
    how = _attributes(pairs) or _types(pairs, before, after) or _sizes(pairs, before, after)
    if not how and _ops(_of(old_carriers, *QDQ)) != _ops(_of(new_carriers, *QDQ)):
        how = _change(_of(old_carriers, *QDQ), _of(new_carriers, *QDQ))
    if not how and any(_weights(was) != _weights(now) for was, now in pairs):
        what = "weights" if _has_weights(new, after) else "constants"
        how = f"{what} rounded to float16" if to_float16 else f"other {what}"
    if not how and _ops(old_carriers) != _ops(new_carriers):
        how = _change(old_carriers, new_carriers)
    if not how and any(was.nested or now.nested for was, now in pairs):
        how = "another body"
    return f"{_ops(old)}: {how or 'other inputs'}"


def _of(steps: Iterable[Step], *wanted: Role | str) -> list[Step]:
    return [step for step in steps if step.role in wanted or step.op in wanted]


def _op(step: Step) -> str:
    is_blocked = step.node and step.node.domain == NCHWC and step.role is Role.COMPUTES
    return f"NCHWc {step.op}" if is_blocked else step.op


def _ops(steps: Sequence[Step]) -> str:
    names = list(dict.fromkeys(map(_op, steps)))
    if len(names) > _NAMED:
        names[_NAMED - 1 :] = [f"{len(names) - _NAMED + 1} more ops"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _change(old: Sequence[Step], new: Sequence[Step]) -> str:
    if not (old and new):
        return f"{_ops(old)} removed" if old else f"{_ops(new)} added"
    return f"{_ops(old)} to {_ops(new)}" if _ops(old) != _ops(new) else f"other {_ops(new)}"


def _weights(step: Step) -> list[str]:
    return sorted(repr(constant) for constant in step.constants if constant)


def _has_weights(steps: Iterable[Step], flow: Flow) -> bool:
    stored = flow.scope.stored
    return any(math.prod(stored[n].dims) > 1 for step in steps for n in step.inputs if n in stored)


def _attributes(pairs: Iterable[tuple[Step, Step]]) -> str:
    def shown(value: object) -> str:
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        return "unset" if value is None else text[:_LONGEST_VALUE]

    changes = [
        f"{name} {shown(was.get(name))} to {shown(now.get(name))}"
        for old, new in pairs
        if old.node and new.node
        for was, now in [(old.node.attributes, new.node.attributes)]
        for name in sorted(was.keys() | now.keys())
        if was.get(name) != now.get(name)
    ]
    return ", ".join(list(dict.fromkeys(changes))[:2])


def _types(pairs: Iterable[tuple[Step, Step]], before: Flow, after: Flow) -> str:
    for old, new in pairs:
        was, now = before.tensors.describe(old.outputs[0]), after.tensors.describe(new.outputs[0])
        if was and now and was[0] != now[0]:
            return f"{was[0]} to {now[0]}"
    return ""


def _sizes(pairs: Iterable[tuple[Step, Step]], before: Flow, after: Flow) -> str:
    """The first weight that has another number of elements."""
    for old, new in pairs:
        for names in zip(old.inputs, new.inputs, strict=False):
            was, now = before.scope.stored.get(names[0]), after.scope.stored.get(names[1])
            if was and now and was.dims and now.dims and math.prod(was.dims) != math.prod(now.dims):
                shapes = ("x".join(map(str, weight.dims)) for weight in (was, now))
                return f"weights {' to '.join(shapes)}"
    return ""
