"""Whether a changed model gives the outputs of the original."""

import dataclasses
import math
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from otxgraph.analysis.outputs import compare_outputs
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.model import protos
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.inputs.sizes import Shapes, other_shapes
from otxgraph.runtime.specs import SessionSpec
from otxgraph.workflows.advise.editor import Lab
from otxgraph.workflows.outputs import feed_for, run_session

Outputs = dict[str, Any]
_FURTHER = 2


def seeded(model: ModelProto) -> ModelProto:
    """A copy whose random ops draw the same numbers in every session."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for graph in protos.all_graphs(copy):
        for node in graph.node:
            draws = node.op_type in (*RANDOM_OPS, "Dropout") and not node.domain
            unseeded = all(found.name != "seed" for found in node.attribute)
            if draws and unseeded and (node.op_type != "Dropout" or len(node.input) > 2):
                seed = 1 if node.op_type == "Dropout" else 1.0
                node.attribute.append(helper.make_attribute("seed", seed))
    return copy


class Referee:
    """Holds the original's outputs on the timed inputs and on up to two more sets.

    One set would pass too much: generated masks are all ones, and sizes are often 1.

    Raises:
        WorkerError: The default session does not run on the timed inputs.
    """

    def __init__(self, lab: Lab, default: SessionSpec, feed: Feed, seed: int) -> None:
        self._lab, self._default = lab, default
        self._cases: list[tuple[dict[str, Any], bool, Outputs]] = [
            (feed.values, False, self._run(default, feed.values))
        ]
        self._plain: dict[int, Outputs | None] = {}
        self.deterministic = not self._differs(self._cases[0][2], self._run(default, feed.values))
        for resized in (False, True):
            # Generated values may be invalid where given ones were not; then they prove nothing.
            try:
                values = self._another(feed, seed + 1 + resized, resized)
                if values is not None:
                    self._cases.append((values, resized, self._run(default, values)))
            except MachineError:
                raise
            except OtxgraphError:
                continue

    def objection(self, spec: SessionSpec, fixed_shapes: bool) -> str:
        """How a session's outputs differ from both the default's and the unoptimized model's.

        Raises:
            WorkerError: It does not run.
        """
        for index, (values, resized, wanted) in enumerate(self._cases):
            if not (resized and fixed_shapes):
                outputs = self._run(spec, values)
                problem = self._differs(wanted, outputs)
                plain = self._unoptimized(index) if problem else None
                if problem and (plain is None or self._differs(plain, outputs)):
                    where = ("", " on other values", " at other sizes")[resized + bool(index)]
                    return problem + where
        return ""

    def default_objection(self) -> str:
        """How ORT's default differs from the unoptimized model."""
        plain = self._unoptimized(0)
        return self._differs(plain, self._cases[0][2]) if plain and self.deterministic else ""

    def no_worse(self, spec: SessionSpec) -> str:
        """For a quantized model whose default changes the outputs: that a session does likewise.

        Every quantized kernel rounds in its own way, so no such change can be called equal. Empty
        if the model is not such, or if the session is much further off than the default.
        """
        graph = self._lab.runner.model.graph
        quantized = any(node.op.endswith("QuantizeLinear") for node in graph.nodes)
        plain = self._unoptimized(0) if quantized and self.default_objection() else None
        if plain is None:
            return ""
        values, _, default = self._cases[0]
        usual, own = (
            compare_outputs("", {name: plain[name] for name in outputs}, outputs, graph)
            for outputs in (default, self._run(spec, values))
        )
        allowed = {each.output: _FURTHER * (each.max_abs or 0) for each in usual}
        for each in own:
            if not each.same and not (each.detail.startswith("off by") and each.max_abs):
                return ""
            if not each.same and (each.max_abs or 0) > allowed[each.output]:
                return ""
        worst = [max(each.max_abs or 0 for each in found) for found in (own, usual)]
        return (
            f"Outputs are off the unoptimized model's by up to {worst[0]:.3g}, and the default's "
            f"by {worst[1]:.3g}. Judge a quantized model by its accuracy on real data."
        )

    def corrects(self, spec: SessionSpec) -> bool:
        """Whether a session gives the unoptimized model's outputs, where the default does not."""
        plain = self._unoptimized(0) if self.default_objection() else None
        return plain is not None and not self._differs(plain, self._run(spec, self._cases[0][0]))

    def _unoptimized(self, index: int) -> Outputs | None:
        if index not in self._plain:
            self._plain[index] = None
            with suppress(WorkerError):
                spec = dataclasses.replace(self._default, level="disable")
                self._plain[index] = self._run(spec, self._cases[index][0])
        return self._plain[index]

    def _differs(self, wanted: Outputs, outputs: Outputs) -> str:
        kept = {name: value for name, value in wanted.items() if name in outputs}
        found = compare_outputs("", kept, outputs, self._lab.runner.model.graph)
        return next((f"'{each.output}' is {each.detail}" for each in found if not each.same), "")

    def _run(self, spec: SessionSpec, values: dict[str, Any]) -> Outputs:
        return run_session(self._lab.runner.worker, spec, values)[0]

    def _another(self, feed: Feed, seed: int, resized: bool) -> dict[str, Any] | None:
        graph = self._lab.runner.model.graph
        tensors = [fed for fed in feed.inputs if fed.name in graph.inputs and fed.dtype != "map"]
        shapes: Shapes = {fed.name: fed.shape for fed in tensors}
        if resized:
            others = other_shapes({name: graph.tensors[name].shape for name in shapes}, shapes)
            if others == shapes or sum(map(math.prod, others.values())) > 2**26:
                return None
            shapes = others
        values = feed_for(self._lab.runner, InputOptions({}, shapes, None, seed)).values
        for name, value in values.items():
            if "mask" in name.lower() and isinstance(value, np.ndarray) and value.ndim > 1:
                value[..., value.shape[-1] - value.shape[-1] // 4 :] = 0
        # An initializer that the user overrides stays overridden.
        return feed.values | values
