"""ONNX Runtime at a chosen optimization level, behind ONNX's backend interface.

Both this module and :class:`Backend` can be given to ``onnx.backend.test.BackendTest``. Sessions
live in the caller's process: ``otxgraph conformance`` is what survives a crash.
"""

import dataclasses
import functools
import os
import unittest
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from otxgraph.capture.records import CPU, LEVELS
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, temporary_folder
from otxgraph.model.scope import type_of
from otxgraph.runtime.local import LocalWorker
from otxgraph.runtime.probe import write_probe
from otxgraph.runtime.providers import (
    CUDA,
    INSTALL_CUDA,
    Provider,
    Purpose,
    UnavailableError,
    start_provider,
)
from otxgraph.runtime.refusals import refusal
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.worker_session import WorkerSession

__all__ = [
    "Backend",
    "BackendRep",
    "UnsupportedError",
    "at_level",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

ModelLike = onnx.ModelProto | bytes | StrPath


class UnsupportedError(OtxgraphError, unittest.SkipTest):
    """The installed ORT lacks an opset, kernel or type. Test runners count it as a skip."""


def _open(spec: SessionSpec) -> tuple[LocalWorker, WorkerSession]:
    """Each session has a worker of its own, so that it is freed with whatever holds it."""
    worker = LocalWorker(RunOptions(), Path())
    return worker, WorkerSession(worker, spec)


class BackendRep(base.BackendRep):
    """A prepared model.

    Attributes:
        session: Its ``onnxruntime.InferenceSession``.
    """

    def __init__(self, spec: SessionSpec) -> None:
        self._spec = spec
        try:
            worker, self._session = _open(spec)
        except WorkerError as error:
            raise self._explain(error, "cannot load the model", None) from error
        self.session = worker.inference_session(self._session)
        self._inputs = [value.name for value in self.session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [v.name for v in self.session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run once.

        Args:
            inputs: A list or tuple in the order of the model's inputs, a dict by name, or one
                array for a model with one input.

        Returns:
            The outputs, by position and by name.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._inputs):
                raise OtxgraphError(
                    f"The model takes {len(self._inputs)} inputs ({', '.join(self._inputs)}), "
                    f"and was given {len(values)}. Give one for each, or a dict by name."
                )
            inputs = dict(zip(self._inputs, values, strict=True))
        try:
            return self._outputs(*self._session.run(inputs).values())
        except WorkerError as error:
            raise self._explain(error, "cannot run the model", inputs) from error

    def _explain(
        self, error: WorkerError, what: str, feed: Mapping[str, Any] | None
    ) -> OtxgraphError:
        """What only the optimized model lacks is a fault of the optimizer, and no skip."""
        reason = refusal(str(error))
        if reason and (self._spec.level == "disable" or not self._baseline_works(feed)):
            return UnsupportedError(reason)
        return OtxgraphError(f"ONNX Runtime {what} at level {self._spec.level}: {error}")

    def _baseline_works(self, feed: Mapping[str, Any] | None) -> bool:
        try:
            _, session = _open(dataclasses.replace(self._spec, level="disable"))
            if feed is not None:
                session.run(feed)
        except WorkerError:
            return False
        return True


class Backend(base.Backend):
    """ONNX Runtime at ``level``, which :func:`at_level` or an argument of ``prepare`` changes."""

    level = "all"

    @classmethod
    def prepare(
        cls,
        model: ModelLike,
        device: str = "CPU",
        *,
        level: str | None = None,
        disabled_optimizers: Iterable[str] = (),
        provider_options: Mapping[str, str] | None = None,
        threads: int | None = None,
        **kwargs: Any,
    ) -> BackendRep:
        """Create a session.

        Args:
            model: A ModelProto, its bytes, or a path.
            device: ``CPU``, ``CUDA`` or ``CUDA:N``. On CUDA, TF32 is off unless it is asked for.
            kwargs: Ignored. ``BackendTest`` passes a case's ``rtol`` and ``atol`` here too.

        Raises:
            UnsupportedError: This ORT does not support the model.
            OtxgraphError: It fails in another way, or an argument is unusable.
        """
        provider = _provider(device)
        if provider is None:
            raise OtxgraphError(
                f"device {device}: does not start here. {INSTALL_CUDA}, and run `otxgraph doctor`."
            )
        one = isinstance(disabled_optimizers, str)
        spec = SessionSpec(
            _source(model),  # type: ignore[arg-type]  # In this process it may be bytes.
            level=_level(level or cls.level),
            disabled=(str(disabled_optimizers),) if one else tuple(disabled_optimizers),
            provider=provider.name,
            provider_options=provider.options_for(Purpose.COMPARING) | dict(provider_options or {}),
            threads=threads,
        )
        return BackendRep(spec)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at ``opset_version`` or else the newest at which ORT has it."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip(names, values, strict=False))
        if missing := [name for name in names if name not in inputs]:
            raise OtxgraphError(
                f"{node.op_type} also reads {', '.join(missing)}. Give every input."
            )
        feed = {n: v if isinstance(v := inputs[n], list) else np.asarray(v) for n in names}
        graph = onnx.GraphProto(name="node", node=[node])
        graph.input.extend(helper.make_value_info(name, type_of(v)) for name, v in feed.items())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        asked = kwargs.pop("opset_version", None)
        refused: list[UnsupportedError] = []
        for version in [asked] if asked else _versions(node):
            opsets = [helper.make_opsetid(node.domain, version)]
            least = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
            model = helper.make_model(graph, opset_imports=opsets, ir_version=least)
            try:
                return cls.run_model(model, feed, device, **kwargs)
            except UnsupportedError as error:
                refused.append(error)
        raise refused[0]

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether a session starts there. ORT lists CUDA even where it cannot."""
        try:
            return _provider(device) is not None
        except OtxgraphError:
            return False


def at_level(level: str) -> type[Backend]:
    """A :class:`Backend` that runs at ``level``."""
    return type(f"{level.title()}Backend", (Backend,), {"level": _level(level)})


def _level(level: str) -> str:
    if level not in LEVELS:
        raise OtxgraphError(f"level {level}: is not known. Use {', '.join(LEVELS)}.")
    return level


@functools.cache
def _provider(device: str) -> Provider | None:
    """A device's provider, or None if it does not start."""
    kind, _, number = device.lower().partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise OtxgraphError(f"device {device}: is not known. Use CPU, CUDA or CUDA:N.")
    if kind == "cpu":  # It always starts, and a trial would load the CUDA driver to count GPUs.
        return Provider(CPU, {}, {})
    options = RunOptions(kind, int(number or 0))
    with temporary_folder() as folder:
        try:
            return start_provider(LocalWorker(options, folder), write_probe(folder), CUDA, options)
        except UnavailableError:
            return None


def _source(model: ModelLike) -> bytes | str:
    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else os.fspath(model)


def _versions(node: onnx.NodeProto) -> list[int]:
    schemas = onnx.defs.get_all_schemas_with_history()
    found = {s.since_version for s in schemas if (s.name, s.domain) == (node.op_type, node.domain)}
    return sorted(found, reverse=True) or [1]


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
