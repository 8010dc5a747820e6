"""Why a model fails with optimization off, where ORT's message does not say or misleads.

Each cause is named only after a session without it has worked.
"""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

import msgspec
import onnx

from otxgraph.common.errors import WorkerError
from otxgraph.model.convert import describe_type
from otxgraph.model.declared import StaleShape, stale_shapes, without_declared
from otxgraph.model.graph import Shape
from otxgraph.model.prepare import Prepared
from otxgraph.model.protos import all_graphs
from otxgraph.profiles.events import Recording
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import TENSORRT
from otxgraph.runtime.specs import SessionSpec

_NO_REUSE = (
    'set enable_mem_reuse=False: here, give --session-options a file with {"enable_mem_reuse": '
    "false}"
)


class Sessions(Protocol):
    """What is needed of a ``ModelRunner``."""

    model: Prepared

    @property
    def levels(self) -> list[str]: ...
    def spec(self, level: str) -> SessionSpec: ...
    def describe(self, error: WorkerError) -> str: ...
    def try_loading(self, spec: SessionSpec) -> None: ...
    def try_running(self, spec: SessionSpec, feed: Feed) -> None: ...
    def profile(self, spec: SessionSpec, feed: Feed, runs: int) -> Recording: ...


def is_about_reuse(message: str) -> bool:
    """Whether ORT gave one buffer to two tensors that it took to have one shape."""
    return "re-use buffer" in message


def hidden_cause(runner: Sessions, error: WorkerError, feed: Feed | None) -> str | None:
    """The cause and the remedy of the baseline's ``error``, as words about the model."""
    spec, message = runner.spec("disable"), runner.describe(error)
    if error.kind != "error" or spec.provider == TENSORRT or _works(runner, spec, feed):
        return None  # A hang or a build would take long again; or only saving the graph failed.
    unshared = replace(
        spec, deployed=msgspec.structs.replace(spec.deployed, enable_mem_reuse=False)
    )
    is_reuse = is_about_reuse(message) and _works(runner, unshared, feed)
    if is_reuse and feed and (conflict := _two_sizes(runner.model, feed)):
        return (
            f"{conflict}. ORT takes one name for one size, so it reuses a buffer of the wrong "
            f"shape, and fails. Give the dimensions distinct names in the export, or {_NO_REUSE}."
        )
    if declaration := _wrong_declaration(runner, spec, message, feed):
        return f"{declaration} Without any value_info, it {_verb(feed)}. ORT says: {message}."
    if is_reuse:
        return (
            "ORT reuses a buffer for a tensor of another shape, misled by the shapes that the "
            f"model declares: {message}. Correct those, or {_NO_REUSE}."
        )
    if _works(runner, runner.spec(top := runner.levels[-1]), feed):
        lowest = next((n for n in runner.levels[1:] if _works(runner, runner.spec(n), feed)), top)
        default = ", ORT's default," if top == "all" else ""
        return (
            f"{_verb(feed)} at level {top}{default} and fails only below level {lowest}, whose "
            f"rewrites remove the problem: {message}.\nThat leaves no unoptimized baseline. Take "
            f"that node out of the export, or give the model that ORT saves at level {lowest} "
            "(optimized_model_filepath)."
        )
    return None


def find_stale_shapes(
    runner: Sessions, spec: SessionSpec, model: onnx.ModelProto, feed: Feed
) -> list[StaleShape]:
    """The shapes that ``model``, the working copy, declares and that a run of it contradicts."""
    if runner.model.ort_file:  # Its sessions do not load the working copy.
        return []
    try:
        recording = runner.profile(_without_value_info(spec, model), feed, 1)
    except WorkerError:
        return []
    results = {
        recording.nodes[index].name: [shape for _, shape in outputs]
        for index, outputs in recording.shapes.items()
    }
    return stale_shapes(model, {fed.name: fed.shape for fed in feed.inputs}, results)


def _wrong_declaration(
    runner: Sessions, spec: SessionSpec, message: str, feed: Feed | None
) -> str | None:
    model = onnx.ModelProto.FromString(runner.model.path.read_bytes())
    if runner.model.ort_file or not any(graph.value_info for graph in all_graphs(model)):
        return None
    if not _works(runner, _without_value_info(spec, model), feed):
        return None
    remedy = "Correct it, or delete them all with `del model.graph.value_info[:]`."
    found = find_stale_shapes(runner, spec, model, feed) if feed else []
    if stale := next((each for each in found if not each.output), None):
        return (
            f"its value_info for '{stale.tensor}' is stale: it says {_text(stale.declared)}, and "
            f"the tensor is {_text(stale.actual)}. {remedy}"
        )
    return f"one of its value_info entries is stale, as after an edit or a conversion. {remedy}"


def _without_value_info(spec: SessionSpec, model: onnx.ModelProto) -> SessionSpec:
    path = Path(spec.path).with_name("undeclared.onnx")  # Beside the working copy's weights.
    path.write_bytes(without_declared(model).SerializeToString())
    return replace(spec, path=str(path))


def _two_sizes(model: Prepared, feed: Feed) -> str | None:
    shapes = {fed.name: fed.shape for fed in feed.inputs}
    first: dict[str, tuple[str, int]] = {}
    for value in model.signature:
        declared = describe_type(value.type)[1] or ()
        for name, size in zip(declared, shapes.get(value.name, ()), strict=False):
            if isinstance(name, str):
                other, other_size = first.setdefault(name, (value.name, size))
                if size != other_size:
                    who = f"inputs '{other}' and '{value.name}'"
                    who = f"two axes of input '{other}'" if other == value.name else who
                    return (
                        f"{who} share the dimension name '{name}', but were given {other_size} "
                        f"and {size}"
                    )
    return None


def _works(runner: Sessions, spec: SessionSpec, feed: Feed | None) -> bool:
    try:
        if feed:
            runner.try_running(spec, feed)
        else:
            runner.try_loading(spec)
    except WorkerError:
        return False
    return True


def _verb(feed: Feed | None) -> str:
    return "runs" if feed else "loads"


def _text(shape: Shape) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "a scalar"
