"""Asking ONNX's reference evaluator which side of a difference is right."""

import threading
from collections.abc import Container
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
import onnx
from onnx import version_converter

from otxgraph.analysis.outputs import DEFAULT, compare
from otxgraph.analysis.results.check import Reference
from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.common.files import write_atomically
from otxgraph.model.surgery import Body, embed_weights, external_bytes, type_of
from otxgraph.runtime.client import Worker, brief
from otxgraph.runtime.inputs.feed import from_wire
from otxgraph.runtime.specs import RunOptions
from otxgraph.runtime.trials import Values
from otxgraph.workflows.check.model_under_test import Subject

_TIMEOUT_S = 30.0
_MAX_BYTES = 2**30
_LATER_OPSET = 21  # The evaluator lacks some early versions, DequantizeLinear's among them.
_SIDES: dict[tuple[bool, bool], Literal["baseline", "optimized", "both", "neither"]] = {
    (True, False): "baseline",
    (False, True): "optimized",
    (True, True): "both",
    (False, False): "neither",
}


class Referee:
    """The evaluator is plain Python and can be very slow, so it has a process of its own."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._worker = Worker(RunOptions(timeout=_TIMEOUT_S), subject.runner.folder)
        self._importing = threading.Thread(target=self._import, daemon=True)

    def __enter__(self) -> Self:
        """Importing the evaluator takes a second, which passes while the caller goes on."""
        self._worker.launch()  # Not on the other thread: a worker dies with the one that starts it.
        self._importing.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._importing.join()
        finally:
            self._worker.kill()

    def _import(self) -> None:
        with suppress(OtxgraphError):  # The first real request meets the same error.
            self._worker.call("trial_import_reference")

    def judge(
        self, body: Body, name: str, stop: Container[str], want: Values, got: Any
    ) -> Reference:
        """Evaluate the baseline's nodes for one tensor, from the values in ``want``."""
        subject = self._subject
        known = {key: from_wire(value) for key, value in subject.feed.values.items()} | want
        nodes = body.cone([name], stop)
        fixed = {key: known[key] for key in body.needs(nodes) if key in known}
        if not all(isinstance(value, np.ndarray) for value in (*fixed.values(), want[name])):
            return Reference("unknown", reason="the place reads or writes a sequence or a map")
        model = body.cut(nodes, {name: type_of(want[name], want[name].shape)}, fixed=fixed)
        if external_bytes(model) + sum(value.nbytes for value in fixed.values()) > _MAX_BYTES:
            return Reference("unknown", reason="its weights are too large")
        embed_weights(model, subject.data_folder)
        try:
            truth = self._evaluate(model)[name]
        except WorkerError as error:
            slow = f"it took over {_TIMEOUT_S:g} s"
            return Reference(
                "unknown", reason=slow if error.kind == "hang" else brief(str(error), 160)
            )
        except KilledError:
            return Reference("unknown", reason="it was killed, perhaps for lack of memory")
        # The evaluator rounds in its own way, so a tighter tolerance than the default would fail
        # both sides, and a looser one is no reason to call either right.
        old, new = (compare(truth, x, DEFAULT, subject.precision(name)) for x in (want[name], got))
        return Reference(_SIDES[old.same, new.same], old.max_abs, new.max_abs)

    def _evaluate(self, model: onnx.ModelProto) -> Values:
        self._importing.join()
        path = self._subject.runner.folder / "reference.onnx"
        try:
            write_atomically(path, model.SerializeToString())
            found = self._worker.call("trial_reference", path=str(path))
        except WorkerError as error:
            opsets = [o.version for o in model.opset_import if o.domain in ("", "ai.onnx")]
            if error.kind != "error" or max(opsets, default=_LATER_OPSET) >= _LATER_OPSET:
                raise
            try:
                return self._evaluate(version_converter.convert_version(model, _LATER_OPSET))
            except (
                RuntimeError,
                version_converter.ConvertError,
                onnx.shape_inference.InferenceError,
            ):
                raise error from None
        return {name: from_wire(value) for name, value in found.items()}
