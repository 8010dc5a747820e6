"""What running a dataset needs of an :class:`otxgraph.Model`, and reading its samples."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import onnx

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import count
from otxgraph.model.convert import shape_of
from otxgraph.report.text import listed
from otxgraph.runtime.specs import RunOptions
from otxgraph.runtime.worker_session import Port

_NAMED_FILES = 5


class Task(Protocol):
    """A model file together with data for it and a way to judge its answers."""

    dataset: Any
    _run_options: RunOptions
    _ports: "Ports"
    # The key of the scores that ``accuracy`` repeats, if it repeats one.
    _accuracy_name: str | None

    def __fspath__(self) -> str: ...

    def prepare_input_feed(self, data: Any, session: Any) -> Mapping[str, Any]: ...

    def score_output(self, outputs: list[Any]) -> Mapping[str, Any]: ...

    def compare_outputs(self, outputs_a: list[Any], outputs_b: list[Any]) -> Mapping[str, Any]: ...

    def _condenser(self) -> Callable[[Any, Any], Any] | None:
        """A function of a sample and its result that keeps only what scoring needs."""


class Sample(NamedTuple):
    """One item of a dataset, as the dataset gave it and as arrays by input name."""

    position: int
    data: Any
    feed: dict[str, Any]

    @property
    def file(self) -> str | None:
        file = getattr(self.data, "path", self.data)
        return str(file) if isinstance(file, os.PathLike) else None

    @property
    def name(self) -> str:
        return self.file or f"sample {self.position}"


class Ports(NamedTuple):
    """A model's inputs and outputs. It can stand for a session in ``prepare_input_feed``."""

    inputs: list[Port]
    outputs: list[Port]

    @staticmethod
    def of(session: Any) -> "Ports":
        """Copies, which outlive the session."""
        sides = session.get_inputs(), session.get_outputs()
        return Ports(*([Port(port.name, port.shape, port.type) for port in side] for side in sides))

    def get_inputs(self) -> list[Port]:
        return list(self.inputs)

    def get_outputs(self) -> list[Port]:
        return list(self.outputs)


def declared_ports(graph: onnx.GraphProto) -> Ports:
    """The inputs and outputs of a file, for when there is no session. Only tensors have a type."""

    def port(value: onnx.ValueInfoProto) -> Port:
        tensor = value.type.tensor_type
        known = tensor.elem_type in onnx.TensorProto.DataType.values()
        element = onnx.TensorProto.DataType.Name(tensor.elem_type if known else 0).lower()
        return Port(value.name, list(shape_of(value.type) or ()), f"tensor({element})")

    weights = {tensor.name for tensor in graph.initializer}
    inputs = [port(value) for value in graph.input if value.name not in weights]
    return Ports(inputs, list(map(port, graph.output)))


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
    return cast(Iterable[Any], dataset)


def expected_samples(task: Task) -> int | None:
    return len(task.dataset) if isinstance(task.dataset, Sized) else None


def read_samples(task: Task, session: Any, start: int = 0) -> Iterator[Sample]:
    """Each sample with its feed, one at a time.

    An error in the subclass's code is passed on. To skip the sample would shift its labels.
    """
    name, index = type(task).__name__, None
    for index, data in itertools.islice(enumerate(require_dataset(task)), start, None):
        sample = Sample(index, data, {})
        try:
            feed = task.prepare_input_feed(data, session)
        except Exception as error:
            error.add_note(f"Raised by {name}.prepare_input_feed on {sample.name}.")
            raise
        if not isinstance(feed, Mapping):
            raise OtxgraphError(
                f"{name}.prepare_input_feed returned a {type(feed).__name__}. "
                "Return a dict of arrays by input name."
            )
        yield sample._replace(feed=dict(feed))
    if index is None:
        (why,) = unreadable_warnings(task) or ["Check what setup_dataset found."]
        raise OtxgraphError(f"{name}'s dataset has no samples. {why}")


def unreadable_files(task: Task) -> dict[str, str]:
    """Why each file was left out, for a dataset that keeps such a record."""
    found = getattr(task.dataset, "unreadable", None)
    return {str(k): str(v) for k, v in found.items()} if isinstance(found, Mapping) else {}


def unreadable_warnings(task: Task) -> list[str]:
    files = [f"{name} ({why})" for name, why in unreadable_files(task).items()]
    verb = "was" if len(files) == 1 else "were"
    left_out = f"{count(len(files), 'unreadable file')} {verb} left out"
    return [f"{left_out}: {listed(files, _NAMED_FILES)}."] if files else []


def sendable(feed: Mapping[str, Any]) -> dict[str, Any]:
    """A feed for the worker, which an OrtValue cannot reach and a scalar only without its type."""
    plain = {k: v.numpy() if hasattr(v, "numpy") else v for k, v in feed.items()}
    return {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in plain.items()}
