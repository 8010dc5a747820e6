"""Writing the winner as a model that stands alone, with its session options."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from msgspec import structs
from onnx import TensorProto

from otxgraph.analysis.remedies import Remedy
from otxgraph.capture.session import options_file_text
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import unwritable, write_atomically
from otxgraph.fusions.rewrites import store_weights
from otxgraph.fusions.site import sentence
from otxgraph.model.prepare import Prepared, named_dimensions
from otxgraph.model.protos import external_entries, external_tensors
from otxgraph.model.seeds import seeded
from otxgraph.model.weights import append_weight, external_bytes, fits_one_file, span_in
from otxgraph.report.words.run import session_lines
from otxgraph.runtime.specs import SessionSpec
from otxgraph.workflows.advise.search import Search

MODEL_NAME, DATA_NAME, OPTIONS_NAME = "advised.onnx", "advised.onnx.data", "session_options.json"
FILE_NAMES = MODEL_NAME, DATA_NAME, OPTIONS_NAME
_NEW_WEIGHTS = "otxgraph-new-weights.bin"


def check_directory(model: Prepared, directory: Path) -> None:
    """Refuse, before any time is spent, to write over the model itself."""
    own = {span.file for span in model.places.values()} | {model.file or model.path}
    for file in (directory / MODEL_NAME, directory / DATA_NAME):
        if file.exists() and any(map(file.samefile, own)):
            raise OtxgraphError(
                f"{file}: is part of the model itself. Choose another directory with -o."
            )


def write_winner(search: Search, folder: Path) -> None:
    """Raises OtxgraphError unless the model, as written, gives the right outputs."""
    runner, winner = search.trials.runner, search.best.candidate
    spec, model, path = winner.spec, deepcopy(winner.model), (folder / MODEL_NAME).absolute()
    source = search.trials.editor.data_folder

    def chunks_of(tensor: TensorProto) -> Iterator[bytes]:
        is_new = external_entries(tensor)["location"] == _NEW_WEIGHTS
        return span_in(runner.folder if is_new else source, tensor).chunks()

    try:
        store_weights(model, source, runner.folder / _NEW_WEIGHTS)
        if fits_one_file(model.ByteSize() + external_bytes(model)):
            for tensor in external_tensors(model):
                tensor.raw_data = b"".join(chunks_of(tensor))
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        else:
            with path.with_name(DATA_NAME).open("wb") as file:
                for tensor in external_tensors(model):
                    append_weight(file, tensor, chunks_of(tensor))
        path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise unwritable(path, error) from error
    # A remedy may have written a dimension into the model, and its name would then be refused.
    named = named_dimensions(model.graph.input)
    written = replace(spec, path=str(path), data_folder=None)
    if seeded(winner.model) != winner.model:  # It draws anew, as the original does.
        copy = path.with_name("seeded.onnx")
        copy.write_bytes(seeded(model).SerializeToString())
        written = replace(written, path=str(copy))
    del model
    record, holds = Remedy("", ()), False
    with search.trials.noting_failure(record):
        holds = search.holds(replace(winner, spec=written), record)
    runner.stop()  # Windows does not move a file that is mapped.
    path.with_name("seeded.onnx").unlink(missing_ok=True)
    if not holds:
        raise OtxgraphError(
            f"{runner.model.label}: the changed model did not hold once its weights were put "
            f"back, so it was not written. {record.detail} Make the change by hand: "
            f"{sentence(winner.fixes)}"
        )
    left = {name: size for name, size in spec.settings.fixed_dims.items() if name in named}
    settings = structs.replace(spec.settings, fixed_dims=left)
    device = spec.provider, spec.provider_options, spec.threads, spec.custom_ops
    write_atomically(folder / OPTIONS_NAME, options_file_text(MODEL_NAME, settings, *device))


def python_for(path: str, spec: SessionSpec) -> str:
    device = spec.provider, spec.provider_options, spec.threads, spec.custom_ops
    return "\n".join(session_lines(ascii(path), spec.settings, *device, ort="onnxruntime"))
