"""Cutting a model down to the fewest nodes that still show its fault.

A node that is taken out is replaced by its value in the baseline: as an initializer if that is
constant, and otherwise as an input.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
from onnx import inliner

from otxgraph.analysis.check.pairing import open_branches
from otxgraph.analysis.check.parts import NotObservableError, Part, PartRunner, Values
from otxgraph.analysis.check.rows import LevelResult
from otxgraph.analysis.culprits import Search
from otxgraph.model.branches import conditions
from otxgraph.model.convert import name_nodes
from otxgraph.model.scope import Scope, can_feed, type_of
from otxgraph.model.weights import fits_one_file

_BUDGET_S, _BUDGET_RUNS = 60.0, 100
_FEW = 48  # Of so many nodes every value is read at once.


def reduce_model(
    runner: PartRunner,
    model: onnx.ModelProto,
    fault: LevelResult,
    culprits: Sequence[str],
    seed: Collection[str],
) -> tuple[Part, list[str], bool] | None:
    """The smallest part found, the culprits that it needs, and whether it is minimal.

    Args:
        seed: Names of nodes that are likely to be enough.
    """
    # The culprits of the highest level need not repair the first.
    for blamed, form in product(dict.fromkeys([tuple(culprits), ()]), _forms(runner, model)):
        reducer = _Reducer(runner, Scope(form), fault, blamed)
        if part := reducer.start(seed):
            part, minimal = reducer.shrink(part)
            return part, _needed_culprits(runner, part, blamed), minimal
    return None


def _needed_culprits(runner: PartRunner, part: Part, culprits: Sequence[str]) -> list[str]:
    search = Search([], {}, lambda disabled: not runner.test_part(part, disabled).faulty)
    return search.prune(culprits)


def _forms(runner: PartRunner, model: onnx.ModelProto) -> list[onnx.ModelProto]:
    """The model with its functions and branches laid open, if it has any, and then as it is."""
    if model.functions or conditions(model):
        with suppress(NotObservableError, RuntimeError, onnx.checker.ValidationError):
            opened = inliner.inline_local_functions(model)
            name_nodes(opened)
            open_branches(runner, opened)
            return [opened, model]
    return [model]


class _Reducer:
    def __init__(
        self, runner: PartRunner, scope: Scope, fault: LevelResult, culprits: Sequence[str]
    ) -> None:
        self._runner, self._scope, self._fault = runner, scope, fault
        self._culprits = culprits
        self._values: Values = {}
        self._deadline = time.monotonic() + max(_BUDGET_S, _BUDGET_RUNS * runner.seconds)
        self._live = scope.ancestors(scope.outputs)
        self._consumers: dict[str, set[int]] = {}
        self._constant = scope.stored.keys() - scope.inputs.keys()
        if scope.model.ir_version < 4:
            self._constant = set(scope.stored)
        for index in self._live:
            for name in scope.reads[index]:
                self._consumers.setdefault(name, set()).add(index)
            if self._constant.issuperset(scope.reads[index]):
                self._constant.update(scope.nodes[index].output)

    def start(self, seed: Collection[str]) -> Part | None:
        """The seed, with more and more of its neighbours, as a fusion may depend on those."""
        scope = self._scope
        nodes = {index for index in self._live if scope.nodes[index].name in seed}
        for steps in (0, 1, 2, 4, 8) if nodes else ():
            for _ in range(steps):
                nodes |= {scope.producer_position[name] for name in self._needs(nodes)}
                nodes = nodes.union(*(self._consumers.get(t, ()) for t in self._writes(nodes)))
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
                        self._read(self._writes(part.nodes))
                part = self._try(part.nodes[:start] + part.nodes[end:]) or part
                end = start
            if size == 1 and len(part.nodes) == count:
                break
        return part, True

    def _try(self, nodes: list[int]) -> Part | None:
        """These nodes alone, if they go wrong in the same way and for the same reason."""
        try:
            model, inputs = self._cut(nodes)
            baseline = self._runner.evaluate(model, inputs)
        except NotObservableError:
            return None
        part = Part(model, nodes, inputs, baseline, self._fault)
        found = self._runner.test_part(part, ())
        if _symptom(found) != _symptom(self._fault):
            return None
        if self._culprits and self._runner.test_part(part, self._culprits).faulty:
            return None
        return replace(part, fault=found)

    def _needs(self, nodes: Collection[int]) -> list[str]:
        """What these nodes read from other nodes."""
        return [name for name in self._scope.needs(nodes) if name in self._scope.producer]

    def _writes(self, nodes: Collection[int]) -> list[str]:
        return [name for index in nodes for name in self._scope.nodes[index].output if name]

    def _read(self, names: Sequence[str]) -> Values:
        missing = [name for name in names if name not in self._values]
        if len(self._values) > 4 * _FEW and missing:
            self._values = {name: self._values[name] for name in names if name in self._values}
        self._values |= self._runner.read(self._scope, missing)
        return {name: self._values[name] for name in names}

    def _cut(self, nodes: list[int]) -> tuple[onnx.ModelProto, Values]:
        scope, inside = self._scope, set(nodes)
        needs, written = self._needs(nodes), self._writes(nodes)
        # An inner tensor that became an output would block its fusion, so only the last ones do.
        ends = [
            name
            for name in written
            if name in scope.outputs
            or (name in self._consumers and not self._consumers[name] & inside)
        ]
        values = self._read([*needs, *(name for name in ends if name not in scope.outputs)])
        if not ends or not all(map(can_feed, values.values())):
            raise NotObservableError
        fixed = {
            name: values[name]
            for name in needs
            if name in self._constant and isinstance(values[name], np.ndarray)
        }
        if not fits_one_file(sum(value.nbytes for value in fixed.values())):
            raise NotObservableError  # So the nodes that compute such constants stay.
        types = {name: self._type(name, value, name in needs) for name, value in values.items()}
        outputs = {
            name: types[name] if name in types else scope.outputs[name].type for name in ends
        }
        model = scope.extract(nodes, outputs, {name: types[name] for name in needs}, fixed)
        kept = {*written, *(tensor.name for tensor in model.graph.initializer)} - {*outputs}
        model.graph.value_info.extend(v for v in scope.model.graph.value_info if v.name in kept)
        known = self._runner.inputs | values
        fed = (value.name for value in model.graph.input if value.name not in fixed)
        return model, {name: known[name] for name in fed if name in known}

    def _type(self, name: str, value: np.ndarray | list[np.ndarray], fed: bool) -> onnx.TypeProto:
        """A value's type. Symbolic sizes stay so, as some fusions apply only to static shapes."""
        if isinstance(value, list):
            return type_of(value)
        tensor = self._runner.comparer.graph.tensors.get(name)
        declared = tensor.shape if tensor and tensor.shape else ()
        if len(declared) != value.ndim:
            declared = (None,) * value.ndim
        pairs = zip(declared, value.shape, strict=True)
        return type_of(value, [size if fed and known is None else known for known, size in pairs])


def _symptom(result: LevelResult) -> tuple[str, ...]:
    failure = result.failure
    return (failure.stage, failure.kind) if failure else (result.verdict,)
