"""What every job that needs ORT sets up: a temporary folder, ORT's copy of the model, a worker."""

import copy
import dataclasses
import importlib.metadata
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from otxgraph.capture.records import Environment
from otxgraph.common.errors import CompiledGraphError, OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, temporary_folder
from otxgraph.model.graph import Graph
from otxgraph.model.optimized import SPILL_FILE, OptimizedReader
from otxgraph.model.optimizers import OptimizerLog
from otxgraph.model.prepare import Prepared, prepare
from otxgraph.runtime import machine
from otxgraph.runtime.client import Worker
from otxgraph.runtime.probe import write_probe
from otxgraph.runtime.providers import TENSORRT, Provider, choose_provider
from otxgraph.runtime.specs import RunOptions, SessionSpec

Progress = Callable[[str, float], None]

# The weights that ORT folds or converts are saved inline, unless that would pass 2 GB.
_TOO_LARGE = re.compile(r"Protobuf serialization failed|protobuf size of 2GB|larger than 2GB")
_SPILL_OPTION = "session.optimized_model_external_initializers_file_name"


def silent(stage: str, done: float) -> None:
    """The default progress callback."""


def describe_machine() -> Environment:
    """An environment in which ORT has no part."""
    try:
        version = importlib.metadata.version("otxgraph")
    except importlib.metadata.PackageNotFoundError:
        version = "unknown"
    return Environment(
        otxgraph_version=version,
        ort_version="",
        provider="",
        provider_options={},
        threads=None,
        cpu=machine.cpu_name(),
        cores=machine.usable_cores(),
        system=f"{platform.system()} {platform.machine()}",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
    )


class ModelRunner:
    """One model on one provider."""

    def __init__(self, model: Prepared, options: RunOptions, folder: Path, worker: Worker) -> None:
        self.model = model
        self.options = options
        self.folder = folder
        self.worker = worker
        self.probe = write_probe(folder)
        self.warnings: list[str] = []
        self._inline = self._spill = False
        self._off: tuple[str, ...] = ()
        self._reader = OptimizedReader(model.graph, model.places)

    def without(self, names: Sequence[str]) -> "ModelRunner":
        """The same model and worker, with these optimizers disabled in every session."""
        _ = self.provider  # Chosen once, so that both share it.
        other = copy.copy(self)
        other.warnings, other._off = [], (*self._off, *names)
        return other

    @cached_property
    def provider(self) -> Provider:
        return choose_provider(self.worker, self.probe, self.options, self.warnings)

    def spec(self, level: str, **changes: Any) -> SessionSpec:
        """The model's session at a level."""
        spec = SessionSpec(
            path=str(self.model.path),
            data_folder=str(self.model.data_folder) if self.model.data_folder else None,
            level=level,
            provider=self.provider.name,
            provider_options=self.provider.options,
            threads=self.options.threads,
            custom_ops=tuple(map(os.path.abspath, self.options.custom_ops)),
        )
        spec = dataclasses.replace(spec, **changes)
        return dataclasses.replace(spec, disabled=(*spec.disabled, *self._off))

    def optimize(
        self, level: str, disabled: tuple[str, ...] = (), **changes: Any
    ) -> tuple[Graph, OptimizerLog]:
        """ORT's graph at a level, and its log of who made it. ``changes`` are to the spec."""
        if self.provider.name == TENSORRT:  # Refused now, and not after building its engines.
            raise WorkerError("it contains compiled nodes")
        path = self.folder / "optimized.onnx"
        settings = {"graph_only": True, "save_to": str(path), "threads": 1} | changes
        if self._spill:
            settings["config"] = {**changes.get("config", {}), _SPILL_OPTION: SPILL_FILE}
        try:
            self.worker.call("create", spec=self.spec(level, disabled=disabled, **settings))
        except WorkerError as error:
            if _TOO_LARGE.search(f"{error} {self.worker.log()[-2000:]}") and not self._spill:
                self._spill = True
                return self.optimize(level, disabled, **changes)
            # Shape inference sometimes reads a constant as large as a weight.
            if "external tensors" not in str(error) or self._inline:
                raise
            self.model, self._inline = prepare(self.model.label, self.folder, False), True
            self._reader = OptimizedReader(self.model.graph, self.model.places)
            return self.optimize(level, disabled, **changes)
        return self._reader.read(path), OptimizerLog.parse(self.worker.log())

    def environment(self) -> Environment:
        return msgspec.structs.replace(
            describe_machine(),
            ort_version=self.worker.description["version"],
            provider=self.provider.name,
            provider_options=self.provider.options | self.provider.effective,
            threads=self.options.threads,
        )

    def describe(self, error: WorkerError) -> str:
        """ORT's message, speaking of the user's model and not of our copy."""
        return str(error).replace(str(self.model.path), self.model.label).rstrip(".")

    def cannot_load(self, error: WorkerError) -> OtxgraphError:
        """The error for a model that ORT refuses even with optimization off."""
        model, message = self.model, self.describe(error)
        ort = f"ONNX Runtime {self.worker.description['version']}"
        newer = "or use a newer ONNX Runtime with --python"
        opset = re.search(
            r"Opset (\d+) is under development.*domain (\S+) is till opset (\d+)", message
        )
        if opset:
            problem = (
                f"uses opset {opset[1]} of {opset[2]}, and {ort} supports up to {opset[3]}. "
                f"Export it at a lower opset, {newer}"
            )
        elif limit := re.search(r"max supported IR version: (\d+)", message):
            problem = (
                f"has IR version {model.ir_version} (opset {model.opset}), and {ort} reads up to "
                f"IR version {limit[1]}. Export it with a lower ir_version, {newer}"
            )
        elif locale := re.search(r"Failed to construct locale with name:([\w.-]+)", message):
            how = " (on Linux, `localedef -i en_US -f UTF-8 en_US.UTF-8`)"
            problem = (
                f"needs the locale {locale[1]}, which this system lacks. Install it"
                f"{how * (locale[1] == 'en_US.UTF-8')}, or export with skl2onnx's option locale='C'"
            )
        elif "compiled nodes" in message:
            return CompiledGraphError(
                f"{model.label}: {self.provider.name} compiles the graph, so ORT cannot show what "
                "it changed. `otxgraph trt partitions` lists what it took; or use --provider cuda."
            )
        elif self.options.custom_ops and re.search("load library|RegisterCustomOps", message):
            return OtxgraphError(f"--custom-ops: {message}. Name a library built for {ort}.")
        elif "is not a registered function/op" in message:
            problem = f"{ort} cannot load it: {message}. Give its library with --custom-ops"
        else:
            problem = f"{ort} cannot load it, even with optimization off: {message}"
        return OtxgraphError(f"{model.label}: {problem}.")


@contextmanager
def open_runner(model: StrPath, options: RunOptions) -> Iterator[ModelRunner]:
    """However the block ends, no process and no temporary file is left."""
    for library in options.custom_ops:
        if not os.path.isfile(library):
            raise OtxgraphError(f"--custom-ops {library}: no such file. Name a shared library.")
    with temporary_folder() as folder, Worker(options, folder) as worker:
        worker.launch()
        yield ModelRunner(prepare(model, folder), options, folder, worker)
