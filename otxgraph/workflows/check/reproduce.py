"""Writing the cut-down model with all that a bug report needs, and confirming that it works."""

import os
import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from otxgraph.analysis.check.parts import Part
from otxgraph.analysis.check.places import node_rows
from otxgraph.analysis.check.reduction import reduce_model
from otxgraph.analysis.check.rows import CheckResult, Cure, Reproducer
from otxgraph.analysis.rows import NodeRow
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, write_atomically
from otxgraph.model.numpy_types import use_numpy_types
from otxgraph.model.weights import external_bytes, fits_one_file
from otxgraph.report import reproducer as texts
from otxgraph.report.words.check import NO_REPRODUCER, symptom
from otxgraph.runtime.client import OWN_GROUP, kill_group
from otxgraph.runtime.inputs.feed import npz_bytes
from otxgraph.workflows.check.model_under_test import ModelUnderTest

_START_S = 120.0


def prepare_directory(path: StrPath, *sources: object) -> Path:
    """Make the output directory, unless writing there would replace one of the user's files."""
    written = {Path(path, name).resolve() for name in texts.FILE_NAMES}
    for source in sources:
        if isinstance(source, str | os.PathLike) and Path(source).resolve() in written:
            raise OtxgraphError(
                f"{os.fspath(source)}: would be replaced by the new reproducer. "
                "Choose another directory with -o."
            )
    return make_directory(path)


def make_reproducer(
    model: ModelUnderTest, result: CheckResult, directory: Path | None, staging: Path | None
) -> Reproducer[NodeRow] | None:
    """Cut the model down and write the reproducer, if asked, to ``staging`` for ``directory``."""
    runner = model.runner
    fault = result.first_faulty
    place = result.first_new_error or result.first_place
    seed = {node.name for node in place.before} if place else set()
    whole = model.working_copy()
    reduced = reduce_model(model, whole, fault, result.culprits, seed)
    if reduced is None:
        runner.warnings.append(NO_REPRODUCER)
        return None
    part, culprits, minimal = reduced
    nodes = node_rows(part.model.graph.node)
    found = Reproducer(fault.level, nodes, culprits, minimal, symptom(part.fault))
    if directory is None or staging is None:
        return found
    if not fits_one_file(external_bytes(part.model) + part.model.ByteSize()):
        runner.warnings.append("The reproducer was not written: its weights are over 2 GB.")
        return found
    output = _write_and_run(model, part, culprits, staging)
    confirmed = texts.shows_fault(output, fault.level)
    if not confirmed:
        runner.warnings.append(
            f"{directory / texts.SCRIPT} did not show the fault when it was run."
        )
    report = texts.bug_report(result, found, part.model, runner.description.python, output)
    write_atomically(staging / texts.REPORT, report)
    files = [str(directory / name) for name in texts.FILE_NAMES]
    return replace(found, confirmed=confirmed, files=files)


def _write_and_run(model: ModelUnderTest, part: Part, culprits: list[str], directory: Path) -> str:
    proto, inputs = part.model, dict(part.inputs)
    model.embed_weights(proto)
    renamed = use_numpy_types(proto, inputs)
    proto.graph.name, proto.producer_name = "reproducer", "otxgraph"
    sequences = {name: len(value) for name, value in inputs.items() if isinstance(value, list)}
    for name in sequences:
        inputs |= {f"{name}[{index}]": item for index, item in enumerate(inputs.pop(name))}
    tolerances = {
        renamed.get(name, name): (c.rtol or 0, c.atol or 0)
        for name, c in part.fault.outputs.items()
    }
    classes = [renamed.get(name, name) for name, c in part.fault.outputs.items() if c.top_changed]
    hang_s = model.limit_s(model.expects_hang)
    settings = model.settings(Cure(part.fault.level, culprits))
    write_atomically(directory / texts.MODEL, proto.SerializeToString())
    write_atomically(directory / texts.INPUTS, npz_bytes(inputs))
    script = write_atomically(
        directory / texts.SCRIPT, texts.script(settings, tolerances, classes, sequences, hang_s)
    )
    python = model.runner.options.python or sys.executable
    return _output_of([python, str(script)], _START_S + 3 * hang_s)


def _output_of(command: list[str], limit_s: float) -> str:
    """What a command prints. The children in which the script runs ORT are ended with it."""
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
