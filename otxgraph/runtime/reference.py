"""ONNX's reference evaluator, in a worker of its own: being plain Python, it can be slow."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import onnx
from onnx import version_converter

from otxgraph.common.errors import KilledError, OtxgraphError, WorkerError
from otxgraph.common.files import write_atomically
from otxgraph.model.protos import opset_of
from otxgraph.runtime.client import Worker, brief
from otxgraph.runtime.specs import RunOptions

_TIMEOUT_S = 30.0
_LATER_OPSET = 21  # The evaluator lacks some early versions, DequantizeLinear's among them.


class ReferenceSession:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "reference.onnx"
        self._worker = Worker(RunOptions(timeout=_TIMEOUT_S), folder)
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
            self._worker.import_reference()

    def run(self, model: onnx.ModelProto) -> dict[str, Any]:
        """The outputs of a model that has no inputs and no external weights.

        Raises:
            WorkerError: Its message is a clause that says why there are none.
        """
        self._importing.join()
        try:
            return self._evaluate(model)
        except WorkerError as error:
            slow = f"it took over {_TIMEOUT_S:g} s"
            raise WorkerError(slow if error.kind == "hang" else brief(str(error), 160)) from error
        except KilledError as error:
            raise WorkerError("it was killed, perhaps for lack of memory") from error

    def _evaluate(self, model: onnx.ModelProto) -> dict[str, Any]:
        try:
            write_atomically(self._path, model.SerializeToString())
            return self._worker.evaluate_reference(self._path)
        except WorkerError as error:
            if error.kind != "error" or not 0 < opset_of(model) < _LATER_OPSET:
                raise
            try:
                return self._evaluate(version_converter.convert_version(model, _LATER_OPSET))
            except (
                RuntimeError,
                version_converter.ConvertError,
                onnx.shape_inference.InferenceError,
            ):
                raise error from None
