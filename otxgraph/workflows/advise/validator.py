"""Whether a changed model gives the outputs of the original."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from otxgraph.analysis.determinism import run_baseline
from otxgraph.analysis.outputs import Mismatch, compare_all
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.inputs.sizes import Shapes, other_shapes
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import SessionSpec

# How many times the default's error a remedy may have on a quantized model.
_FURTHER = 2


class _Case(NamedTuple):
    """Inputs, the default's outputs for them, and the words for how they differ from the timed."""

    values: Values
    outputs: Values
    where: str = ""
    resized: bool = False


class OutputValidator:
    """Holds the original's outputs on the timed inputs and on up to two more sets.

    One set would pass too much: generated masks are all ones, and sizes are often 1.

    Raises:
        WorkerError: The default session does not run on the timed inputs.
    """

    def __init__(self, runner: ModelRunner, default: SessionSpec, feed: Feed, seed: int) -> None:
        self._runner, self._default, self._graph = runner, default, runner.model.graph
        # Each run has a new session, since a seeded op draws other numbers in its second run.
        baseline = run_baseline(
            self._graph, lambda runs: [self._run(default, feed.values) for _ in range(runs)]
        )
        self.deterministic = baseline.deterministic
        self._timed = _Case(feed.values, baseline.outputs)
        self._cases = [self._timed]
        self._plain: dict[str, Values | None] = {}
        for step, where, resized in ((1, " on other values", False), (2, " at other sizes", True)):
            # Generated values may be invalid where given ones were not; then they prove nothing.
            try:
                values = self._another(feed, seed + step, resized)
                if values is not None:
                    self._cases.append(_Case(values, self._run(default, values), where, resized))
            except MachineError:
                raise
            except OtxgraphError:
                continue

    def objection(self, spec: SessionSpec, fixed_shapes: bool) -> str:
        """How a session's outputs differ from both the default's and the unoptimized model's.

        Raises:
            WorkerError: It does not run.
        """
        for case in self._cases:
            if not (case.resized and fixed_shapes):
                outputs = self._run(spec, case.values)
                if problem := self._differs(case.outputs, outputs):
                    plain = self._unoptimized(case)
                    if plain is None or self._differs(plain, outputs):
                        return problem + case.where
        return ""

    def default_objection(self) -> str:
        """How ORT's default differs from the unoptimized model."""
        plain = self._unoptimized(self._timed)
        return self._differs(plain, self._timed.outputs) if plain and self.deterministic else ""

    def no_worse(self, spec: SessionSpec) -> str:
        """For a quantized model whose default changes the outputs: that a session does likewise.

        Every quantized kernel rounds in its own way, so no such change can be called equal. Empty
        if the model is not such, or if the session is much further off than the default.
        """
        quantized = any(node.op.endswith("QuantizeLinear") for node in self._graph.nodes)
        plain = self._unoptimized(self._timed) if quantized and self.default_objection() else None
        if plain is None:
            return ""
        usual, own = (
            compare_all({name: plain[name] for name in outputs}, outputs, self._graph)
            for outputs in (self._timed.outputs, self._run(spec, self._timed.values))
        )
        for name, found in own.items():
            near = 0 < (found.max_abs or 0) <= _FURTHER * (usual[name].max_abs or 0)
            if not found.same and not (found.kind is Mismatch.MAGNITUDE and near):
                return ""
        worst = [max(each.max_abs or 0 for each in side.values()) for side in (own, usual)]
        return (
            f"Outputs are off the unoptimized model's by up to {worst[0]:.3g}, and the default's "
            f"by {worst[1]:.3g}. Judge a quantized model by its accuracy on real data."
        )

    def same_unoptimized(self, spec: SessionSpec) -> bool:
        """Whether a session's model gives the original's outputs while neither is optimized."""
        plain = self._unoptimized(self._timed)
        edited = replace(spec, level="disable")
        return plain is not None and not self._differs(plain, self._run(edited, self._timed.values))

    def corrects(self, spec: SessionSpec) -> bool:
        """Whether a session gives the unoptimized model's outputs, where the default does not."""
        plain = self._unoptimized(self._timed) if self.default_objection() else None
        return plain is not None and not self._differs(plain, self._run(spec, self._timed.values))

    def _unoptimized(self, case: _Case) -> Values | None:
        if case.where not in self._plain:
            self._plain[case.where] = None
            with suppress(WorkerError):
                spec = replace(self._default, level="disable")
                self._plain[case.where] = self._run(spec, case.values)
        return self._plain[case.where]

    def _differs(self, wanted: Values, outputs: Values) -> str:
        kept = {name: value for name, value in wanted.items() if name in outputs}
        found = compare_all(kept, outputs, self._graph).items()
        return next((f"'{name}' is {each.detail}" for name, each in found if not each.same), "")

    def _run(self, spec: SessionSpec, values: Values) -> Values:
        options = self._runner.provider.options_for(Purpose.COMPARING)
        return self._runner.run(replace(spec, provider_options=options), values)[0]

    def _another(self, feed: Feed, seed: int, resized: bool) -> Values | None:
        graph = self._graph
        tensors = [fed for fed in feed.inputs if fed.name in graph.inputs and fed.dtype != "map"]
        shapes: Shapes = {fed.name: fed.shape for fed in tensors}
        if resized:
            declared = {name: graph.tensors[name].shape for name in shapes}
            others = other_shapes(declared, shapes, self._runner.deployed.fixed_dims)
            if others == shapes or sum(map(math.prod, others.values())) > 2**26:
                return None
            shapes = others
        values = feed_for(self._runner, InputOptions({}, shapes, None, seed)).values
        for name, value in values.items():
            if "mask" in name.lower() and isinstance(value, np.ndarray) and value.ndim > 1:
                value[..., value.shape[-1] - value.shape[-1] // 4 :] = 0
        # An initializer that the user overrides stays overridden.
        return feed.values | values
