"""Cutting a model down to the fewest nodes that still show its fault.

A node that is taken out is replaced by its value in the baseline: as an initializer if that is
constant, and otherwise as an input.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx
from onnx import inliner

from otxgraph.analysis.culprits import Search
from otxgraph.analysis.results.check import LevelResult
from otxgraph.model.branches import conditions
from otxgraph.model.convert import name_nodes
from otxgraph.model.surgery import Body, can_feed, type_of
from otxgraph.runtime.inputs.feed import from_wire
from otxgraph.runtime.trials import Values
from otxgraph.workflows.check.model_under_test import NotObservableError, Subject
from otxgraph.workflows.check.pairing import open_branches

_BUDGET_S, _BUDGET_RUNS = 60.0, 100
_FEW = 48  # Of so many nodes every value is read at once.


@dataclass(frozen=True)
class Part:
    """A model that shows the fault, with its inputs and its outputs at ``disable``."""

    model: onnx.ModelProto
    nodes: list[int]
    inputs: Values
    baseline: Values
    result: LevelResult


def reduce_model(
    subject: Subject, fault: LevelResult, culprits: Sequence[str], seed: Collection[str]
) -> tuple[Part, list[str], bool] | None:
    """The smallest part found, the culprits that it needs, and whether it is minimal.

    Args:
        seed: Names of nodes that are likely to be enough.
    """
    # The culprits of the highest level need not repair the first.
    for blamed, model in product(dict.fromkeys([tuple(culprits), ()]), _forms(subject)):
        reducer = _Reducer(subject, Body(model), fault, blamed)
        if part := reducer.start(seed):
            part, minimal = reducer.shrink(part)
            return part, reducer.culprits_of(part), minimal
    return None


def _forms(subject: Subject) -> list[onnx.ModelProto]:
    """The model with its functions and branches laid open, if it has any, and then as it is."""
    data = subject.runner.model.path.read_bytes()
    model = onnx.ModelProto.FromString(data)
    if model.functions or conditions(model):
        with suppress(NotObservableError, RuntimeError, onnx.checker.ValidationError):
            opened = inliner.inline_local_functions(onnx.ModelProto.FromString(data))
            name_nodes(opened)
            open_branches(subject, opened)
            return [opened, model]
    return [model]


class _Reducer:
    def __init__(
        self, subject: Subject, body: Body, fault: LevelResult, culprits: Sequence[str]
    ) -> None:
        self._subject, self._body, self._fault = subject, body, fault
        self._culprits = culprits
        self._values: Values = {}
        self._deadline = time.monotonic() + max(_BUDGET_S, _BUDGET_RUNS * subject.seconds)
        self._live = body.cone(body.outputs)
        self._readers: dict[str, set[int]] = {}
        self._constant = body.stored.keys() - body.inputs.keys()
        if body.model.ir_version < 4:
            self._constant = set(body.stored)
        for index in self._live:
            for name in body.reads[index]:
                self._readers.setdefault(name, set()).add(index)
            if self._constant.issuperset(body.reads[index]):
                self._constant.update(body.nodes[index].output)

    def start(self, seed: Collection[str]) -> Part | None:
        """The seed, with more and more of its neighbours, as a fusion may depend on those."""
        body = self._body
        nodes = {index for index in self._live if body.nodes[index].name in seed}
        for steps in (0, 1, 2, 4, 8) if nodes else ():
            for _ in range(steps):
                nodes |= {body.producer[t] for t in body.needs(nodes) if t in body.producer}
                written = (name for index in nodes for name in body.nodes[index].output)
                nodes = nodes.union(*(self._readers.get(name, ()) for name in written))
            if part := self._try(sorted(nodes)):
                return part
        return self._try(self._live)

    def shrink(self, part: Part) -> tuple[Part, bool]:
        """Take out runs of nodes, ever shorter, until no single one can go."""
        size = len(part.nodes)
        while len(part.nodes) > 1:
            size = (min(size, len(part.nodes)) + 1) // 2
            count = end = len(part.nodes)
            while end > 0:
                if time.monotonic() > self._deadline:
                    return part, False
                start = max(0, end - size)
                if len(part.nodes) <= _FEW:
                    with suppress(NotObservableError):
                        self._read([t for i in part.nodes for t in self._body.nodes[i].output if t])
                part = self._try(part.nodes[:start] + part.nodes[end:]) or part
                end = start
            if size == 1 and len(part.nodes) == count:
                break
        return part, True

    def culprits_of(self, part: Part) -> list[str]:
        return Search([], {}, lambda disabled: not self._run(part, disabled).faulty).prune(
            self._culprits
        )

    def _try(self, nodes: list[int]) -> Part | None:
        """These nodes alone, if they go wrong in the same way and for the same reason."""
        try:
            model, inputs = self._cut(nodes)
            baseline = self._subject.evaluate(model, inputs)
        except NotObservableError:
            return None
        part = Part(model, nodes, inputs, baseline, self._fault)
        found = self._run(part, ())
        if _symptom(found) != _symptom(self._fault):
            return None
        if self._culprits and self._run(part, self._culprits).faulty:
            return None
        return Part(model, nodes, inputs, baseline, found)

    def _run(self, part: Part, disabled: Sequence[str]) -> LevelResult:
        subject, level = self._subject, self._fault.level
        attempt = subject.run_part(part.model, part.inputs, level, disabled, subject.runs)
        return subject.judge(level, part.baseline, attempt)

    def _read(self, names: Sequence[str]) -> Values:
        missing = [name for name in names if name not in self._values]
        if len(self._values) > 4 * _FEW and missing:
            self._values = {name: self._values[name] for name in names if name in self._values}
        self._values |= self._subject.read(self._body, missing)
        return {name: self._values[name] for name in names}

    def _cut(self, nodes: list[int]) -> tuple[onnx.ModelProto, Values]:
        body, inside = self._body, set(nodes)
        written = [name for index in nodes for name in body.nodes[index].output if name]
        # An inner tensor that became an output would block its fusion, so only the last ones do.
        ends = [
            name
            for name in written
            if name in body.outputs or (name in self._readers and not self._readers[name] & inside)
        ]
        needs = [name for name in body.needs(nodes) if name in body.producer]
        values = self._read([*needs, *(name for name in ends if name not in body.outputs)])
        if not ends or not all(map(can_feed, values.values())):
            raise NotObservableError
        fixed = {
            name: values[name]
            for name in needs
            if name in self._constant and isinstance(values[name], np.ndarray)
        }
        types = {name: self._type(name, value, name in needs) for name, value in values.items()}
        outputs = {name: types[name] if name in types else body.outputs[name].type for name in ends}
        model = body.cut(nodes, outputs, {name: types[name] for name in needs}, fixed)
        kept = {*written, *(tensor.name for tensor in model.graph.initializer)} - {*outputs}
        model.graph.value_info.extend(v for v in body.model.graph.value_info if v.name in kept)
        known = {name: from_wire(value) for name, value in self._subject.feed.values.items()}
        known |= {name: value for name, value in values.items() if name not in fixed}
        return model, {v.name: known[v.name] for v in model.graph.input if v.name in known}

    def _type(self, name: str, value: np.ndarray | list[np.ndarray], fed: bool) -> onnx.TypeProto:
        """Symbolic sizes stay symbolic, since some fusions apply only to static shapes."""
        if isinstance(value, list):
            return type_of(value)
        tensor = self._subject.runner.model.graph.tensors.get(name)
        declared = tensor.shape if tensor and tensor.shape else ()
        if len(declared) != value.ndim:
            declared = (None,) * value.ndim
        pairs = zip(declared, value.shape, strict=True)
        return type_of(value, [size if fed and known is None else known for known, size in pairs])


def _symptom(result: LevelResult) -> tuple[str, ...]:
    failure = result.failure
    return (failure.stage, failure.kind) if failure else (result.verdict,)
