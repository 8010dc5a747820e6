"""Handing edited copies of a runner's model to ORT."""

import math
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx.inliner
from onnx import ModelProto

from otxgraph.capture.records import ALWAYS_ON, CPU
from otxgraph.common.errors import WorkerError
from otxgraph.fusions.counterfactuals import ZEROS
from otxgraph.model import protos
from otxgraph.model.convert import name_nodes
from otxgraph.model.optimizers import RULES, OptimizerLog
from otxgraph.model.spans import without_weights
from otxgraph.model.weights import SMALL, embed_weights
from otxgraph.runtime.providers import CUDA
from otxgraph.runtime.runner import ModelRunner, SavedGraph, Tool
from otxgraph.runtime.specs import SessionSpec


class Editor:
    """The copies stand in the runner's folder, and share the weights of its model.

    Attributes:
        level: The level of their sessions. By default the last.
        deadline: On the monotonic clock. After it, :meth:`check_time` raises TimeoutError.
        tool_s: The time that ORT's offline tools get. On thousands of nodes they take minutes.
    """

    def __init__(self, runner: ModelRunner, level: str | None = None) -> None:
        self.runner, self.level = runner, level or runner.levels[-1]
        self.provider = runner.provider.name
        self.data_folder = runner.model.data_folder or runner.folder
        self.deadline = self.tool_s = math.inf
        self._zeros = 0
        self._tool_results: dict[tuple[Tool, bytes], ModelProto] = {}

    @cached_property
    def model(self) -> ModelProto:
        """What edits start from: functions inlined, small constants at hand."""
        model = ModelProto.FromString(self.runner.model.path.read_bytes())
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
            name_nodes(model)
        if model.ir_version < 4:
            # Until then every initializer had to be an input, and ORT takes them as constant.
            stored = {tensor.name for tensor in model.graph.initializer}
            protos.keep(model.graph.input, lambda value: value.name not in stored)
            model.ir_version = 4
        embed_weights(model, self.data_folder, SMALL)
        return model

    def spec(self, model: ModelProto, name: str, **changes: Any) -> SessionSpec:
        """Write a copy, and return its session."""
        path = self.runner.folder / f"{name}.onnx"
        path.write_bytes(model.SerializeToString())
        return self.runner.spec(changes.pop("level", self.level), path=str(path), **changes)

    def optimize(self, model: ModelProto, **changes: Any) -> tuple[ModelProto, SavedGraph]:
        """ORT's graph for a copy, without its large weights. WorkerError if ORT refuses it."""
        saved = self.runner.save(self.spec(model, "trial", threads=1, **changes))
        return ModelProto.FromString(without_weights(saved.path)), saved

    def optimize_hollow(self, model: ModelProto, **changes: Any) -> tuple[ModelProto, SavedGraph]:
        """The same for a copy whose weights point at the file of zeros, which is sparse."""
        size = 8 * max((math.prod(t.dims) for t in protos.external_tensors(model)), default=0)
        if size > self._zeros:
            with (self.runner.folder / ZEROS).open("ab") as file:
                file.truncate(size)
            self._zeros = size
        return self.optimize(model, data_folder=None, **changes)

    def run_tool(self, tool: Tool, model: ModelProto) -> ModelProto:
        """What one of ORT's offline tools makes of a copy. TimeoutError or ValueError if none."""
        known, runner = (tool, model.SerializeToString()), self.runner
        if known not in self._tool_results:
            source = Path(self.spec(model, "source").path)
            target = source.with_name(f"{tool}-{len(self._tool_results)}.onnx")
            # onnx.save appends to the weights that a failed attempt has left.
            target.with_suffix(".onnx.data").unlink(missing_ok=True)
            try:
                with runner.time_limit(min(runner.options.timeout, self.tool_s)):
                    runner.run_tool(tool, source, target, self.data_folder)
            except WorkerError as error:
                if error.kind == "hang":
                    raise TimeoutError from error
                raise ValueError(f'ORT\'s tool stopped with "{error}"') from error
            self._tool_results[known] = ModelProto.FromString(target.read_bytes())
        return self._tool_results[known]

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError

    def has(self, provider: str) -> bool:
        return provider in (CPU, self.provider) or (provider == CUDA and self._cuda_starts)

    @cached_property
    def _cuda_starts(self) -> bool:
        if not self.runner.description.gpus or CUDA not in self.runner.description.providers:
            return False
        try:
            self.runner.try_loading(SessionSpec(str(self.runner.probe), provider=CUDA))
        except WorkerError:
            return False
        return True


def acting_optimizers(log: OptimizerLog, model: ModelProto) -> list[str]:
    """The optimizers that can be disabled and that fired, or for rules may have."""
    ops = {node.op_type for node in protos.nested(model.graph.node)}
    found: list[str] = []
    for name in dict.fromkeys(log.fired):
        if name in RULES:
            found += [rule for rule, targets in RULES[name].items() if targets & ops]
        elif name not in ALWAYS_ON:
            found.append(name)
    return found
