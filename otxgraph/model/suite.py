"""The cases of ONNX's own backend test suite, as the installed onnx package has them."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner

from otxgraph.common.errors import OtxgraphError

_IN_PACKAGE = "onnx/backend/test/data/"


@dataclass(frozen=True)
class Case:
    """A model, and sets of its inputs and expected outputs by name."""

    model: onnx.ModelProto
    data: list[tuple[dict[str, Any], dict[str, Any]]]


def list_cases(kinds: Iterable[str]) -> list[TestCase]:
    """The cases of some kinds, by name. Nothing is downloaded."""
    # Which kinds there are depends on onnx's version.
    folders = {path.parent.name for path in Path(DATA_DIR).glob("*/test_*")}
    kinds, known = list(dict.fromkeys(kinds)), ["node", *sorted(folders - {"node"})]
    for kind in kinds:
        if kind not in known:
            raise OtxgraphError(
                f"--kind {kind}: onnx {onnx.__version__} has no such cases. Use {', '.join(known)}."
            )
    # The node cases are computed as they are imported, with overflows on purpose, and reseed numpy.
    state = np.random.get_state()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [load_model_tests(kind=kind) for kind in kinds]
    finally:
        np.random.set_state(state)
    return [case for cases in found for case in sorted(cases, key=lambda case: case.name)]


def needs_download(case: TestCase) -> bool:
    return case.url is not None and not case.url.startswith(_IN_PACKAGE)


def open_case(case: TestCase) -> Case:
    """Read a case, after downloading it if it :func:`needs_download`."""
    sets: Iterable[tuple[Iterable[Any], Iterable[Any]]]
    if case.model is not None:
        model, sets = case.model, case.data_sets or ()
    elif case.url and not needs_download(case):
        path = Path(DATA_DIR, case.url.removeprefix(_IN_PACKAGE))
        model = onnx.load(path)
        inputs = [Runner.generate_dummy_data(value) for value in _fed(model)]
        sets = [(inputs, _read(path.parent, f"{path.stem}_output", model.graph.output))]
    else:
        folder = Path(case.model_dir or _download(case))
        model = onnx.load(folder / "model.onnx")
        sets = [
            (_read(data, "input", _fed(model)), _read(data, "output", model.graph.output))
            for data in sorted(folder.glob("test_data_set*"))
        ]
    return Case(model, [(_named(_fed(model), i), _named(model.graph.output, o)) for i, o in sets])


def _download(case: TestCase) -> str:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return os.fspath(Runner.prepare_model_data(case))
    except OSError as error:
        raise OtxgraphError(
            f"{case.name}: {case.url} could not be downloaded ({error}). Check your network, or "
            "leave out --download."
        ) from error


def _fed(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in stored]


def _named(declared: Iterable[onnx.ValueInfoProto], values: Iterable[Any]) -> dict[str, Any]:
    return {info.name: _plain(value) for info, value in zip(declared, values, strict=False)}


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return np.asarray(value) if isinstance(value, np.generic) else value


def _read(folder: Path, stem: str, declared: Iterable[onnx.ValueInfoProto]) -> list[Any]:
    values: list[Any] = []
    for index, info in enumerate(declared):
        data = (folder / f"{stem}_{index}.pb").read_bytes()
        if info.type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        elif info.type.HasField("optional_type"):
            values.append(numpy_helper.to_optional(onnx.OptionalProto.FromString(data)))
        else:
            values.append(onnx.TensorProto.FromString(data))
    return values
