"""``Model.optimize_model``: ORT's graph at a level, as a file that stands on its own."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx

from otxgraph.capture.records import CPU
from otxgraph.capture.session import level_name
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, staged
from otxgraph.model import protos
from otxgraph.model.sources import open_source
from otxgraph.model.weights import embed_weights, external_bytes, fits_one_file
from otxgraph.runtime.providers import short_name
from otxgraph.runtime.runner import ModelRunner, open_runner
from otxgraph.runtime.specs import RunOptions, SessionSpec

_HARDWARE_DOMAINS = {
    "com.microsoft.nchwc": "are laid out for this CPU's vector width",
    "com.ms.internal.nhwc": "are laid out for this device's kernels",
}


def save_optimized(model: StrPath, path: StrPath, level: Any, options: RunOptions) -> list[str]:
    """Write ``path``, and ``PATH.data`` if it must, once the result has been seen to load.

    Returns:
        Warnings.
    """
    name, target = level_name(level, "level"), Path(path)
    data_name = f"{target.name}.data"
    _check_target(model, target, data_name)
    with open_runner(model, options) as runner, staged(target.parent) as staging:
        saved, data = staging / target.name, staging / data_name
        _optimize(runner, name, saved, data)
        domains = _finish(saved, data, {port.name for port in runner.model.signature})
        notes = _try_loading(runner, name, saved, domains, target)
        runner.stop()
    return [*runner.warnings, *notes]


def _check_target(model: StrPath, target: Path, data_name: str) -> None:
    if target.is_dir():
        raise OtxgraphError(f"{target}: is a directory. Name the .onnx file to write.")
    if target.suffix.lower() == ".ort":
        raise OtxgraphError(f"{target}: ORT would take it for its own format. End it in .onnx.")
    written = [file for file in (target, target.with_name(data_name)) if file.exists()]
    if not written:
        return
    own = [Path(model), *open_source(model).external.values()]
    for file in written:
        if any(other.exists() and file.samefile(other) for other in own):
            raise OtxgraphError(
                f"{file}: is part of the model being optimized. Choose another path."
            )


def _optimize(runner: ModelRunner, level: str, saved: Path, data: Path) -> None:
    # This finds out whether ORT needs the model's weights inline.
    runner.working_levels(runner.optimize, levels=["disable"])
    try:
        runner.save(runner.spec(level), saved, data.name)
    except WorkerError as error:
        raise OtxgraphError(
            f"{runner.model.label}: cannot be saved at level {level}: "
            f"{runner.describe(error)}. Use a lower level; `otxgraph check` names the optimizer."
        ) from error


def _finish(saved: Path, data: Path, fed: set[str]) -> set[str]:
    """Put the weights into the file if they fit. Returns the domains of its nodes."""
    proto = onnx.ModelProto.FromString(saved.read_bytes())
    # Where weights are inputs too, ORT leaves those it removed as inputs that must be fed.
    wanted = fed | {tensor.name for tensor in proto.graph.initializer}
    protos.keep(proto.graph.input, lambda value: value.name in wanted)
    files = {protos.external_entries(each)["location"] for each in protos.external_tensors(proto)}
    if files <= {data.name} and fits_one_file(saved.stat().st_size + external_bytes(proto)):
        embed_weights(proto, data.parent)
        data.unlink(missing_ok=True)
    saved.write_bytes(proto.SerializeToString())
    return {node.domain for graph in protos.all_graphs(proto) for node in graph.node}


def _try_loading(
    runner: ModelRunner, level: str, saved: Path, domains: Iterable[str], target: Path
) -> list[str]:
    """Load the file where none of the original is in reach, and say what it is tied to."""
    spec = runner.spec("disable", path=str(saved), data_folder=None, graph_only=True)
    if error := _load_error(runner, spec):
        raise OtxgraphError(
            f"{runner.model.label}: ORT's graph at level {level} does not load again "
            f"({error}). Use a lower level."
        )
    notes = [
        f"{target} is tied to this hardware: its {domain} nodes {_HARDWARE_DOMAINS[domain]}. "
        "For a file that runs elsewhere, use a lower level."
        for domain in sorted(_HARDWARE_DOMAINS.keys() & domains)
    ]
    on_cpu = dataclasses.replace(spec, provider=CPU, provider_options={})
    if not notes and spec.provider != CPU and _load_error(runner, on_cpu):
        notes.append(
            f"{target} is tied to this hardware: it loads on the {short_name(spec.provider)} "
            "provider, and not on the CPU."
        )
    return notes


def _load_error(runner: ModelRunner, spec: SessionSpec) -> str | None:
    try:
        runner.try_loading(spec)
    except WorkerError as error:
        return runner.describe(error)
    return None
