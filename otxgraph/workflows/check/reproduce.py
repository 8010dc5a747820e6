"""Writing the cut-down model with all that a bug report needs, and confirming that it works."""

import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper

from otxgraph.analysis.results.check import Check, LevelResult, Reproducer
from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, write_atomically
from otxgraph.model.surgery import embed_weights, external_bytes
from otxgraph.report import reproducer as texts
from otxgraph.report.words import check as check_words
from otxgraph.runtime.client import OWN_GROUP, kill_group
from otxgraph.runtime.inputs.feed import npz_bytes
from otxgraph.runtime.trials import Values
from otxgraph.workflows.check.model_under_test import Subject
from otxgraph.workflows.check.places import node_record
from otxgraph.workflows.check.reduction import Part, reduce_model

_MAX_BYTES = limits.MODEL_FILE_BYTES - 2**27  # Less room for the rest.
_START_S = 120.0


def prepare_directory(path: StrPath, *sources: Any) -> Path:
    """Make the output directory, unless writing there would replace one of the user's files."""
    for source in sources:
        if isinstance(source, str | os.PathLike):
            for name in texts.FILE_NAMES:
                if Path(path, name).resolve() == Path(source).resolve():
                    raise OtxgraphError(
                        f"{os.fspath(source)}: would be replaced by the new reproducer. "
                        "Choose another directory with -o."
                    )
    return make_directory(path)


def make_reproducer(
    subject: Subject,
    fault: LevelResult,
    result: Check,
    directory: Path | None,
    staging: Path | None,
) -> Reproducer | None:
    """Cut the model down and write the reproducer, if asked, to ``staging`` for ``directory``."""
    places = [place for place in result._places if place.level == fault.level]
    made = [place for place in places if place.origin == "new"][:1]
    first = [place for place in places if place.tensor == result.first_tensor]
    seed = {node["name"] for place in made or first for node in place.before}
    reduced = reduce_model(subject, fault, result.culprits, seed)
    if reduced is None:
        result.warnings.append(
            "There is no reproducer: a copy of the model does not show the fault."
        )
        return None
    part, culprits, minimal = reduced
    nodes = [node_record(node) for node in part.model.graph.node]
    symptom = check_words.symptom(msgspec.to_builtins(part.result))
    found = Reproducer(fault.level, nodes, culprits, minimal, symptom)
    if directory is None or staging is None:
        return found
    if external_bytes(part.model) + part.model.ByteSize() > _MAX_BYTES:
        result.warnings.append("The reproducer was not written: its weights are over 2 GB.")
        return found
    found.files = [str(directory / name) for name in texts.FILE_NAMES]
    output = _write_and_run(subject, part, found, staging)
    found.confirmed = texts.shows_fault(output, fault.level)
    if not found.confirmed:
        result.warnings.append(
            f"{directory / texts.SCRIPT} did not show the fault when it was run."
        )
    record = result.to_dict() | {"reproducer": msgspec.to_builtins(found)}
    python = subject.runner.worker.description["python"]
    write_atomically(staging / texts.REPORT, texts.bug_report(record, part.model, python, output))
    return found


def _write_and_run(subject: Subject, part: Part, found: Reproducer, directory: Path) -> str:
    model, inputs = part.model, dict(part.inputs)
    embed_weights(model, subject.data_folder)
    renamed = _use_numpy_types(model, inputs)
    model.graph.name, model.producer_name = "reproducer", "otxgraph"
    sequences = {name: len(value) for name, value in inputs.items() if isinstance(value, list)}
    for name in sequences:
        inputs |= {f"{name}[{index}]": item for index, item in enumerate(inputs.pop(name))}
    tolerances = {
        renamed.get(name, name): (c.rtol or 0, c.atol or 0)
        for name, c in part.result.outputs.items()
    }
    hang_s = subject.limit_s(subject.hasty)
    spec = asdict(subject.spec(found.level, found.culprits))
    write_atomically(directory / texts.MODEL, model.SerializeToString())
    write_atomically(directory / texts.INPUTS, npz_bytes(inputs))
    script = write_atomically(
        directory / texts.SCRIPT, texts.script(spec, tolerances, sequences, hang_s)
    )
    python = subject.runner.options.python or sys.executable
    return _output_of([python, str(script)], _START_S + 3 * hang_s)


def _output_of(command: list[str], limit_s: float) -> str:
    """The script runs ORT in children of its own, which must end with it."""
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=OWN_GROUP,
    ) as process:
        try:
            return process.communicate(timeout=limit_s)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return ""
        finally:
            kill_group(process)


def _use_numpy_types(model: onnx.ModelProto, inputs: Values) -> dict[str, str]:
    """Pass types that numpy lacks as float32, which holds them. Returns the outputs' new names."""
    graph = model.graph

    def exotic(value: onnx.ValueInfoProto) -> bool:
        element = value.type.tensor_type.elem_type
        return bool(element) and helper.tensor_dtype_to_np_dtype(element).type.__module__ != "numpy"

    for value in filter(exotic, graph.input):
        if value.name in inputs:
            tensor, wide = value.type.tensor_type, f"{value.name}_float32"
            graph.node.insert(
                0, helper.make_node("Cast", [wide], [value.name], to=tensor.elem_type)
            )
            inputs[wide] = inputs.pop(value.name).astype(np.float32)
            value.name, tensor.elem_type = wide, TensorProto.FLOAT
    renamed = {}
    for value in filter(exotic, graph.output):
        renamed[value.name] = wide = f"{value.name}_float32"
        graph.node.append(helper.make_node("Cast", [value.name], [wide], to=TensorProto.FLOAT))
        value.name, value.type.tensor_type.elem_type = wide, TensorProto.FLOAT
    return renamed
