"""Handing edited copies of a runner's model to ORT."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from onnx import ModelProto

from otxgraph.capture.records import ALWAYS_ON, CPU
from otxgraph.common.errors import WorkerError
from otxgraph.fusions.counterfactuals import SMALL, ZEROS
from otxgraph.model import protos
from otxgraph.model.convert import name_nodes
from otxgraph.model.optimizers import RULES, OptimizerLog
from otxgraph.model.protos import keep
from otxgraph.model.scope import Scope
from otxgraph.model.weights import embed_weights
from otxgraph.runtime.providers import CUDA
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import SessionSpec


class Lab:
    """Copies stand in the runner's folder, and share the weights of its model.

    Attributes:
        deadline: On the monotonic clock. After it, trials raise TimeoutError.
    """

    def __init__(self, runner: ModelRunner) -> None:
        self.runner = runner
        self.deadline = math.inf
        self.top: str = runner.worker.description["levels"][-1]
        self._zeros = 0

    @property
    def provider(self) -> str:
        return self.runner.provider.name

    @property
    def data_folder(self) -> Path:
        return self.runner.model.data_folder or self.runner.folder

    @cached_property
    def model(self) -> ModelProto:
        """What remedies start from: functions inlined, small constants at hand."""
        model = ModelProto.FromString(self.runner.model.path.read_bytes())
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
            name_nodes(model)
        if model.ir_version < 4:
            # Until then every initializer had to be an input, and ORT takes them as constant.
            stored = {tensor.name for tensor in model.graph.initializer}
            keep(model.graph.input, lambda value: value.name not in stored)
            model.ir_version = 4
        embed_weights(model, self.data_folder, SMALL)
        return model

    def spec(self, model: ModelProto, name: str, **changes: Any) -> SessionSpec:
        """Write a copy, and return its session at the last level."""
        path = self.runner.folder / f"{name}.onnx"
        path.write_bytes(model.SerializeToString())
        return self.runner.spec(changes.pop("level", self.top), path=str(path), **changes)

    def optimize(self, model: ModelProto, **changes: Any) -> tuple[ModelProto, OptimizerLog]:
        """ORT's graph for a copy.

        Raises:
            WorkerError: ORT refuses it.
        """
        saved = self.runner.folder / "trial-optimized.onnx"
        spec = self.spec(model, "trial", graph_only=True, save_to=str(saved), threads=1, **changes)
        self.runner.worker.call("create", spec=spec)
        log = OptimizerLog.parse(self.runner.worker.log())
        return ModelProto.FromString(saved.read_bytes()), log

    def optimize_hollow(self, model: ModelProto, **changes: Any) -> tuple[ModelProto, OptimizerLog]:
        """The same for a copy whose weights point at the file of zeros, which is sparse."""
        size = 8 * max((math.prod(t.dims) for t in protos.external_tensors(model)), default=0)
        if size > self._zeros:
            with (self.runner.folder / ZEROS).open("ab") as file:
                file.truncate(size)
            self._zeros = size
        return self.optimize(model, data_folder=None, **changes)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError

    def has(self, provider: str) -> bool:
        return provider in (CPU, self.provider) or (provider == CUDA and self._cuda_starts)

    @cached_property
    def _cuda_starts(self) -> bool:
        worker = self.runner.worker
        if not worker.description["gpus"] or CUDA not in worker.description["providers"]:
            return False
        try:
            worker.call("create", spec=SessionSpec(str(self.runner.probe), provider=CUDA))
        except WorkerError:
            return False
        return True

    def try_out(
        self, subgraph: ModelProto, disabled: Sequence[str], config: dict[str, str], provider: str
    ) -> tuple[Scope, list[str]] | None:
        """See :class:`otxgraph.fusions.proof.Ort`."""
        self.check_time()
        moved = {} if provider == self.provider else {"provider": provider, "provider_options": {}}
        try:
            result, log = self.optimize_hollow(
                subgraph, disabled=tuple(disabled), config=config, **moved
            )
        except WorkerError:
            return None
        return Scope(result), actors(log, subgraph)


def actors(log: OptimizerLog, model: ModelProto) -> list[str]:
    """The optimizers that can be disabled and that fired, or for rules may have."""
    ops = {node.op_type for graph in protos.all_graphs(model) for node in graph.node}
    found: list[str] = []
    for name in dict.fromkeys(log.fired):
        if name in RULES:
            found += [rule for rule, targets in RULES[name].items() if targets & ops]
        elif name not in ALWAYS_ON:
            found.append(name)
    return found
