"""What the workflows need of an :class:`otxgraph.Model`, and reading its samples."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import onnx

from otxgraph.capture.scores import DatasetScores
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath
from otxgraph.runtime.client import Worker
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions, SessionSpec

_NAMED_FILES = 5


@runtime_checkable
class Task(Protocol):
    """A model file together with data for it and a way to judge its answers."""

    dataset: Any
    _run_options: RunOptions
    # The key of the scores that ``accuracy`` repeats, if it repeats one.
    _accuracy_name: str | None

    def __fspath__(self) -> str: ...

    def prepare_input_feed(self, data: Any, session: Any) -> Mapping[str, Any]: ...

    def score_output(self, outputs: list[Any]) -> Mapping[str, Any]: ...

    def compare_outputs(self, outputs_a: list[Any], outputs_b: list[Any]) -> Mapping[str, Any]: ...

    def _condenser(self) -> Callable[[Any, Any], Any] | None:
        """A function of a sample and its result that keeps only what scoring needs."""


@dataclass(frozen=True)
class Port:
    """An input or output, with the attributes of ORT's NodeArg."""

    name: str
    shape: list[int | str | None]
    type: str


def declared_ports(graph: onnx.GraphProto) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs of a file, for when there is no session. Only tensors have a type."""

    def port(value: onnx.ValueInfoProto) -> Port:
        tensor = value.type.tensor_type
        shape: list[int | str | None] = [
            d.dim_value or d.dim_param or None for d in tensor.shape.dim
        ]
        known = tensor.elem_type in onnx.TensorProto.DataType.values()
        element = onnx.TensorProto.DataType.Name(tensor.elem_type if known else 0).lower()
        return Port(value.name, shape, f"tensor({element})")

    weights = {tensor.name for tensor in graph.initializer}
    return [port(v) for v in graph.input if v.name not in weights], list(map(port, graph.output))


class RemoteSession:
    """Opens a session in a worker, and stands for it in ``prepare_input_feed``."""

    def __init__(self, worker: Worker, spec: SessionSpec) -> None:
        sides = worker.call("stream_open", spec=spec)
        self._inputs, self._outputs = ([Port(*port) for port in side] for side in sides)

    def get_inputs(self) -> list[Port]:
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._outputs)


def require_dataset(task: Task) -> Iterable[Any]:
    """The task's samples, or an error that says how to give it some."""
    name, dataset = type(task).__name__, task.dataset
    if dataset is None:
        raise OtxgraphError(
            f"{name} has no dataset. Call setup_dataset(directory), which must return the "
            "samples or set self.dataset to them."
        )
    if isinstance(dataset, Iterator):
        raise OtxgraphError(
            f"{name}'s dataset is a {type(dataset).__name__}, which can be read only once. "
            "Make it a list, or an object whose __iter__ starts again."
        )
    indexed = hasattr(dataset, "__getitem__")
    if isinstance(dataset, str | bytes) or not (indexed or isinstance(dataset, Iterable)):
        raise OtxgraphError(
            f"{name}'s dataset is a {type(dataset).__name__}, not samples. Call "
            "setup_dataset(directory), or set it to a list or another iterable."
        )
    samples: Iterable[Any] = dataset
    return samples


def expected_samples(task: Task) -> int | None:
    return len(task.dataset) if isinstance(task.dataset, Sized) else None


def feeds(task: Task, session: Any, start: int = 0) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each sample with its feed, one at a time.

    An error in the subclass's code is passed on. To skip the sample would shift its labels.
    """
    name, index = type(task).__name__, None
    for index, data in itertools.islice(enumerate(require_dataset(task)), start, None):
        try:
            feed = task.prepare_input_feed(data, session)
        except Exception as error:
            error.add_note(f"Raised by {name}.prepare_input_feed on {sample_name(index, data)}.")
            raise
        if not isinstance(feed, Mapping):
            raise OtxgraphError(
                f"{name}.prepare_input_feed returned a {type(feed).__name__}. "
                "Return a dict of arrays by input name."
            )
        yield data, dict(feed)
    if index is None:
        why = unreadable_warning(task) or "Check what setup_dataset found."
        raise OtxgraphError(f"{name}'s dataset has no samples. {why}")


def sample_file(data: Any) -> str | None:
    file = getattr(data, "path", data)
    return str(file) if isinstance(file, os.PathLike) else None


def sample_name(index: int, data: Any) -> str:
    return sample_file(data) or f"sample {index}"


def unreadable_files(task: Task) -> dict[str, str]:
    """Why each file was left out, for a dataset that keeps such a record."""
    found = getattr(task.dataset, "unreadable", None)
    return {str(k): str(v) for k, v in found.items()} if isinstance(found, Mapping) else {}


def unreadable_warning(task: Task) -> str | None:
    files = [f"{name} ({why})" for name, why in unreadable_files(task).items()]
    if not files:
        return None
    more = f", and {len(files) - _NAMED_FILES:,} more" if len(files) > _NAMED_FILES else ""
    counted = (
        "1 unreadable file was" if len(files) == 1 else f"{len(files):,} unreadable files were"
    )
    return f"{counted} left out: {', '.join(files[:_NAMED_FILES])}{more}."


def sendable(feed: Mapping[str, Any]) -> dict[str, Any]:
    """A feed for the worker, which an OrtValue cannot reach and a scalar only without its type."""
    plain = {k: v.numpy() if hasattr(v, "numpy") else v for k, v in feed.items()}
    return {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in plain.items()}


def task_options(model: StrPath, options: RunOptions) -> RunOptions:
    """``options``, with a Model's own settings in place of those left at their defaults."""
    if not isinstance(model, Task):
        return options
    default = RunOptions()
    names = [field.name for field in dataclasses.fields(options)]
    given = {
        name: value
        for name in names
        if (value := getattr(options, name)) and value != getattr(default, name)
    }
    if given.get("provider", model._run_options.provider) != model._run_options.provider:
        given.setdefault("provider_options", {})
    return dataclasses.replace(model._run_options, **given)


def task_inputs(
    model: StrPath,
    runner: ModelRunner,
    given: StrPath | Mapping[str, Any] | None,
    scores: DatasetScores | None = None,
) -> StrPath | Mapping[str, Any] | None:
    """``given``, or for a Model without it, one sample: the worst in ``scores``, or the first."""
    if not isinstance(model, Task):
        return given
    require_dataset(model)
    if given is not None:
        return given
    try:
        session = RemoteSession(runner.worker, runner.spec("disable"))
        runner.worker.call("stream_close")
    except WorkerError as error:
        raise runner.cannot_load(error) from error
    _, feed = next(feeds(model, session, (scores and scores.worst_sample) or 0))
    # One inference is given one element of a sequence.
    sequences = {port.name for port in session.get_inputs() if port.type.startswith("seq(")}
    return {k: np.array(v[0] if k in sequences else v) for k, v in sendable(feed).items()}
