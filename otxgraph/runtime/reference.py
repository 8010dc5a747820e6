"""ONNX's reference evaluator, in a worker of its own: being plain Python, it can be slow."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from onnx import shape_inference, version_converter

from otxgraph.common.errors import KilledError, WorkerError
from otxgraph.common.files import write_atomically
from otxgraph.model.protos import opset_of
from otxgraph.runtime.client import Worker, brief
from otxgraph.runtime.specs import RunOptions

_TIMEOUT_S = 30.0
_LATER_OPSET = 21  # The evaluator lacks some early versions, DequantizeLinear's among them.


@contextmanager
def open_reference(folder: Path) -> Iterator[Callable[[onnx.ModelProto], dict[str, Any]]]:
    """Yields a function that gives the outputs of a model without inputs or external weights.

    Where there are none it raises WorkerError, whose message is a clause that says why.
    """

    def evaluate(model: onnx.ModelProto) -> dict[str, Any]:
        wait([importing])  # If that failed, this request meets the same error.
        try:
            return _evaluate(worker, model, folder / "reference.onnx")
        except WorkerError as error:
            slow = f"it took over {_TIMEOUT_S:g} s"
            raise WorkerError(slow if error.kind == "hang" else brief(str(error), 160)) from error
        except KilledError as error:
            raise WorkerError("it was killed, perhaps for lack of memory") from error

    with Worker(RunOptions(timeout=_TIMEOUT_S), folder) as worker, ThreadPoolExecutor() as thread:
        worker.launch()  # Not on the other thread: a worker dies with the one that starts it.
        # Importing the evaluator takes a second, which passes while the caller goes on.
        importing = thread.submit(worker.import_reference)
        yield evaluate


def _evaluate(worker: Worker, model: onnx.ModelProto, path: Path) -> dict[str, Any]:
    try:
        return worker.evaluate_reference(write_atomically(path, model.SerializeToString()))
    except WorkerError as error:
        if error.kind != "error" or not 0 < opset_of(model) < _LATER_OPSET:
            raise
        try:
            return _evaluate(worker, version_converter.convert_version(model, _LATER_OPSET), path)
        except (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError):
            raise error from None
