"""What leads up to each value of a graph, whatever its weights are."""

import math
from collections.abc import Hashable, Sequence

from otxgraph.analysis.pair.flow import Flow, Role, Step

WEIGHT_ELEMENTS = 16
COMMUTATIVE = frozenset("Add Mul Sum Max Min".split())


def upstream_hashes(flow: Flow, inputs: Sequence[str]) -> dict[str, int]:
    """For each root, a hash of all ops, shapes and small constants between the inputs and it."""
    found = {name: number for number, name in enumerate(inputs)}
    for step in flow.steps:
        if step.role is Role.COMPUTES:
            reads = [found.get(root, -1) for root in flow.data_inputs(step)]
            reads = sorted(reads) if step.op in COMMUTATIVE else reads
            work = step.operator, _small_constants(flow, step), *reads
            for slot, name in enumerate(step.outputs):
                found[name] = hash((work, slot, flow.tensors.describe(name)))
    return found


def _small_constants(flow: Flow, step: Step) -> tuple[Hashable, ...]:
    stored = flow.scope.stored
    return tuple(
        constant
        for name, constant in zip(step.inputs, step.constants, strict=True)
        if name in stored and math.prod(stored[name].dims) < WEIGHT_ELEMENTS
    )
