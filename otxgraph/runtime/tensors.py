"""Every tensor of an executed graph. It is optimized already, so exposing them blocks no fusion."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from otxgraph.common.files import unwritable
from otxgraph.model import protos
from otxgraph.model.ops import RANDOM_OPS
from otxgraph.model.scope import can_feed, type_of
from otxgraph.runtime.inputs.wire import Array, from_wire, pack
from otxgraph.runtime.pieces.executed import ExecutedGraph
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.specs import SessionSpec

_PART_BYTES = 2**27  # Of the tensors that one session gives, and twice that of its weights.
_OWN = "\0own"  # Ends the name of what a node computed, where its consumers are given another.


class TensorFile(Mapping[str, Array]):
    """Numeric tensors by name, kept on disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        path.unlink(missing_ok=True)
        self._places: dict[str, tuple[int, np.dtype[Any], tuple[int, ...]]] = {}

    def add(self, name: str, value: Any) -> None:
        """Text, sequences and maps are left out."""
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OUSc":
            try:
                with self._path.open("ab") as file:
                    file.write(value.tobytes())
            except OSError as error:
                raise unwritable(self._path, error) from error
            self._places[name] = self._size, value.dtype, value.shape
            self._size += value.nbytes

    def describe(self, name: str) -> tuple[str, tuple[int, ...]] | None:
        """A tensor's type and shape, without reading it."""
        place = self._places.get(name)
        return (place[1].name, place[2]) if place else None

    def __getitem__(self, name: str) -> Array:
        offset, dtype, shape = self._places[name]
        size = int(np.prod(shape)) * dtype.itemsize
        return np.fromfile(self._path, np.uint8, size, offset=offset).view(dtype).reshape(shape)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def compute_tensors(
    runner: Runner,
    graph: ExecutedGraph,
    feed: Mapping[str, Any],
    replaced: Collection[str] = (),
    replacement: Callable[[str], Array] | None = None,
) -> Iterator[tuple[str, Any]]:
    """Run a graph in parts, and give each input and each result by name.

    Random ops are seeded, so that two graphs draw the same numbers.

    Args:
        replaced: Results whose consumers get ``replacement`` of that name instead.

    Raises:
        WorkerError: ORT does not load or run a part.
    """
    scope, live = graph.scope, {name: from_wire(value) for name, value in feed.items()}
    yield from live.items()
    last_use = {name: index for index, names in enumerate(scope.reads) for name in names}
    for part in _parts(graph):
        written = [name for index in part for name in scope.nodes[index].output if name]
        given = {name: live[name] for name in scope.needs(part) if name in live}
        own = {name: name + _OWN for name in written if name in replaced}
        new = {name: replacement(name) for name in own if replacement}
        read = {name for index in part for name in scope.reads[index]}
        given |= {name: value for name, value in new.items() if name in read}
        fed = {name: type_of(value) for name, value in given.items() if can_feed(value)}
        outputs = dict.fromkeys(own.get(name, name) for name in written)
        model = scope.extract(part, outputs, fed, renamed=own)
        (found,) = runner.run(session_of(runner, graph, model), _packed(given))
        for name in written:
            value = from_wire(found.pop(own.get(name, name)))
            live[name] = new.get(name, value)
            yield name, value
        live = {name: value for name, value in live.items() if last_use.get(name, -1) > part[-1]}


def session_of(runner: Runner, graph: ExecutedGraph, model: onnx.ModelProto) -> SessionSpec:
    """Write some of a graph's nodes as a model, for comparing values. The next call replaces it."""
    graph.embed_new_weights(model)
    for node in protos.nested(model.graph.node):
        if node.op_type in RANDOM_OPS and protos.attribute(node, "seed") is None:
            node.attribute.append(helper.make_attribute("seed", 1.0))
    path = runner.folder / "part.onnx"
    try:
        path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise unwritable(path, error) from error
    options = runner.provider.options_for(Purpose.COMPARING)
    return dataclasses.replace(
        graph.spec, path=str(path), data_folder=graph.data_folder, provider_options=options
    )


def _packed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: pack(value) for name, value in values.items()}


def _parts(graph: ExecutedGraph) -> Iterator[list[int]]:
    part: list[int] = []
    size = 0.0
    for index, node in enumerate(graph.scope.nodes):
        part.append(index)
        size += sum(map(graph.size_bytes, node.output)) + graph.weight_bytes(index) / 2
        if size >= _PART_BYTES:
            yield part
            part, size = [], 0.0
    if part:
        yield part
