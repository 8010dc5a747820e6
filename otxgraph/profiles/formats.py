"""The formats that ``trace`` reads. A new one is a module with its reader, and an entry here."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.common.reading import GZIP, read_head, read_pieces
from otxgraph.profiles.events import Recording
from otxgraph.profiles.ncu_csv import is_ncu_header, is_ncu_json, ncu_recording, read_ncu_json
from otxgraph.profiles.ncu_report import export_report
from otxgraph.profiles.nsys_csv import is_nsys_header, nsys_report
from otxgraph.profiles.nsys_rows import Report
from otxgraph.profiles.nsys_sqlite import read_nsys_sqlite
from otxgraph.profiles.ort_json import is_ort_profile
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.profiles.tables import read_tables

# What a file holds: a whole recording, part of an nsys capture, or one of an engine's files,
# which are read together by otxgraph.trt.
Content = Recording | Report | Path

_REFUSED = {
    b"NVIDIA Tegra Profiler Report": (
        "is in Nsight Systems' own format. Give what `nsys export --type sqlite` makes of it"
    ),
    b"version https://git-lfs": "is a Git LFS pointer, not the recording. Run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive or a workbook. Unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it first",
    b'{"model":': "is one of otxgraph's captures. Open it with `otxgraph report`",
    # Every writer of ONNX starts with ir_version.
    b"\x08": "looks like an ONNX model. Give a model with --model",
}
_JSON = re.compile(rb'\s*(\{\s*"|\[\s*(\{|\]|$))')
_NVIDIA_COLUMNS = frozenset(
    "kernel name,metric name,metric value,block size,grid size,corrid,grdx,strm,instances,"
    "num calls,total time,stddev".split(",")
)
# Of a trtexec log, by the names that trt-engine-explorer gives them in JSON.
SECTIONS = (
    "model_options",
    "build_options",
    "system_options",
    "inference_options",
    "reporting_options",
    "device_information",
    "performance_summary",
)
_TRTEXEC_JSON = re.compile(
    rb'"(?:Layers|LayerType|I/O Tensors|averageMs|computeMs|ComputeCapability|%b)"\s*:'
    rb'|\A\s*\[\s*\{\s*"count"\s*:' % "|".join(SECTIONS).encode()
)
_TRTEXEC_LOG = re.compile(
    rb"&&&& \w+ TensorRT\.trtexec|\[I\] === (?:Model Options|Performance summary|Profile \()"
    rb"|Engine Layer Information:"
)


@dataclass(frozen=True)
class Format:
    """One kind of file.

    Attributes:
        name: The ``format`` of its recordings in a result. One tool's formats share it.
        title: The same for people.
        matches: Tells it by the start of a file, unpacked and as UTF-8.
    """

    name: str
    title: str
    matches: Callable[[bytes], object]
    read: Callable[[Path], Sequence[Content]]


def recognise(path: Path) -> Format:
    """The first of ``FORMATS`` that a file's content matches.

    Raises:
        OtxgraphError: There is none.
    """
    head = read_head(path)
    if not head.strip():
        raise OtxgraphError(f"{path}: is empty. Record it again; ORT writes at end_profiling().")
    for signature, problem in _REFUSED.items():
        if head.startswith(signature):
            raise OtxgraphError(f"{path}: {problem}.")
    for known in FORMATS:
        if known.matches(head):
            return known
    raise _unknown(path)


def is_trtexec_json(head: bytes) -> bool:
    """Whether a file starts as trtexec's JSON does, or the metadata made from a log."""
    return bool(_JSON.match(head) and _TRTEXEC_JSON.search(head))


def is_tensorrt(head: bytes) -> bool:
    """Whether a file starts as trtexec's JSON or log does."""
    return is_trtexec_json(head) or bool(_TRTEXEC_LOG.search(head))


def _unknown(path: Path) -> OtxgraphError:
    return OtxgraphError(
        f"{path}: is not a recording that otxgraph reads. Give an ONNX Runtime profile, ncu's CSV "
        "or .ncu-rep, nsys's CSV or SQLite export, or trtexec's JSON."
    )


def _read_sqlite(path: Path) -> list[Content]:
    with _unpacked(path) as plain:
        return [read_nsys_sqlite(plain, path)]


def _read_ncu_report(path: Path) -> list[Content]:
    with _unpacked(path) as plain, temporary_folder() as folder:
        export_report(plain, folder / "report.csv", path)
        return _read_csv(folder / "report.csv", path)


def _read_csv(path: Path, label: Path) -> list[Content]:
    """The tables of ncu and of nsys. Messages call the file ``label``."""
    tables = read_tables(path, lambda names: is_ncu_header(names) or is_nsys_header(names))
    if not tables:
        if odd := read_tables(path, lambda names: len(names & _NVIDIA_COLUMNS) > 1):
            raise OtxgraphError(
                f"{label}: looks like a table of ncu or nsys, but a column is missing or "
                f"renamed ({', '.join(odd[0].header)[:200]}). Export it again with all columns."
            )
        raise _unknown(label)
    for table in tables:
        table.path = label
    found: list[Content] = [nsys_report(t) for t in tables if not is_ncu_header(set(t.names))]
    if counted := [table for table in tables if is_ncu_header(set(table.names))]:
        found.append(ncu_recording(counted))
    return found


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or an unpacked copy if it is gzipped."""
    with path.open("rb") as file:
        packed = file.read(len(GZIP)) == GZIP
    if not packed:
        yield path
        return
    with temporary_folder() as folder:
        with (folder / "unpacked").open("wb") as copy:
            copy.writelines(read_pieces(path))
        yield folder / "unpacked"


_NCU = "ncu", "Nsight Compute"
FORMATS = (
    Format("nsys", "Nsight Systems", re.compile(b"SQLite format 3\0").match, _read_sqlite),
    Format(*_NCU, re.compile(b"NVR\0").match, _read_ncu_report),
    Format(*_NCU, lambda head: _JSON.match(head) and is_ncu_json(head), read_ncu_json),
    Format(
        "ort",
        "ONNX Runtime profile",
        lambda head: _JSON.match(head) and is_ort_profile(head),
        lambda path: [read_ort_profile(path)],
    ),
    Format("tensorrt", "TensorRT", is_tensorrt, lambda path: [path]),
    # Last, since anything may be printed before a table. It reads nsys's tables too.
    Format(*_NCU, lambda head: not _JSON.match(head), lambda path: _read_csv(path, path)),
)
