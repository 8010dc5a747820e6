"""From ``MODEL`` (a path, an address, an example, or one in memory) to a parsed, checked model."""

import os
import posixpath
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, require_regular_file, unreadable, write_atomically
from otxgraph.model import extent, external, forms, hub, names, protos
from otxgraph.model.spans import OWN_FILE, TooManyNodesError, without_weights

_BLOCK = 2**20
_WRITER_WAIT_S = 2.0
_ORT_FORMAT = (
    "in ORT's own format, which only commands that run ORT can read, such as `bench` and "
    "`compare`. Give the .onnx file it was made from"
)
_TEXT_FORMAT = "an ONNX model as text. End its name in .onnxtxt or .textproto, as its format is"
_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull`"),
    (4, forms.ORT_MAGIC, _ORT_FORMAT),
    (0, b"PK\x03\x04", "a zip archive or PyTorch checkpoint, not an ONNX model. Export to ONNX"),
    (0, b"\x1f\x8b", "gzip-compressed, not an ONNX model. Unpack it first"),
    (0, b"<\n", _TEXT_FORMAT),
    (0, b"<ir_version", _TEXT_FORMAT),
    (0, b"ir_version", _TEXT_FORMAT),
    (0, b"<", "a web page or XML, not an ONNX model. Download the raw file"),
)


@dataclass
class Source:
    """A model as the user named it.

    Attributes:
        external: The real file of each data location.
        file: Its own file, as ORT could load it. An example has none, nor has a pipe.
        text_file: Its own file, if that is in a text format.
    """

    label: str
    proto: onnx.ModelProto
    external: dict[str, Path]
    file: Path | None = None
    text_file: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        """``external``, and the model's own file for the weights that were left in it."""
        return self.external | ({OWN_FILE: self.file.resolve()} if self.file else {})


def open_source(
    model: StrPath, weights: bool = True, missing_ok: bool = False, pipe_ok: bool = False
) -> Source:
    """Fetch or generate the model, parse it and find its external data, without reading that.

    Args:
        weights: If false, large inline weights stay unread too, as external data in ``OWN_FILE``.
        missing_ok: Leave out of ``external`` a local data file that is not there.
        pipe_ok: Nothing will read the model a second time, so it may come from a pipe.
    """
    label = os.fspath(model)
    if label.startswith("example:"):
        from otxgraph.model.examples import build_example

        return Source(label, build_example(label.removeprefix("example:")), {})
    if isinstance(label, forms.InMemory):
        return _from_memory(label)
    remote = hub.parse_address(label) if hub.is_address(label) else None
    path = hub.download(remote, remote.file) if remote else Path(label)
    proto = parse_model(path, label, weights, pipe_ok)
    dense, sparse = protos.all_tensors(proto)
    extent.check_tensors(dense, sparse, label)
    files = {}
    for location, size in external.least_sizes(filter(protos.is_external, dense), label).items():
        if location == OWN_FILE and not weights:
            external.checked(path, size, label)
        elif remote:
            name = posixpath.normpath(posixpath.join(posixpath.dirname(remote.file), location))
            files[location] = external.checked(hub.download(remote, name), size, label)
        elif not missing_ok or os.path.exists(path.parent / location):
            files[location] = external.checked(external.beside(path, location, label), size, label)
    if forms.text_format(path):
        return Source(label, proto, files, text_file=path)
    return Source(label, proto, files, path if path.is_file() else None)


def _from_memory(model: forms.InMemory) -> Source:
    label = str(model)
    proto = _parse(model.data, model.data, label)
    dense, sparse = protos.all_tensors(proto)
    extent.check_tensors(dense, sparse, label)
    files = {}
    for location, size in external.least_sizes(filter(protos.is_external, dense), label).items():
        if model.folder is None:
            raise OtxgraphError(
                f"{label}: its weights are in '{location}', and nothing tells where that is. "
                "Give the model's path, or load it with its external data."
            )
        file = external.beside(model.folder / "model.onnx", location, label)
        files[location] = external.checked(file, size, label)
    return Source(label, proto, files)


def ort_format_file(model: StrPath, folder: Path) -> Path | None:
    """The file of a model in ORT's own format; None for any other. Bytes go into ``folder``."""
    label = os.fspath(model)
    if isinstance(label, forms.InMemory):
        if not label.data.startswith(forms.ORT_MAGIC, 4):
            return None
        return write_atomically(folder / "given.ort", label.data)
    if hub.is_address(label):
        remote = hub.parse_address(label)
        return hub.download(remote, remote.file) if remote.file.endswith(".ort") else None
    with suppress(OSError, ValueError):  # `open_source` says what is wrong with the path.
        if os.path.isfile(label):
            with open(label, "rb") as file:
                if file.read(8).startswith(forms.ORT_MAGIC, 4):
                    return Path(label).absolute()
    return None


def parse_model(
    path: Path, label: str, weights: bool = True, pipe_ok: bool = False
) -> onnx.ModelProto:
    """Parse one file. Say what it is if it is not a whole ONNX model within the limits."""
    try:
        if form := forms.text_format(path):
            data = slim = forms.text_to_binary(path, form, label)
        else:
            slim = _read(path, label, pipe_ok)
            data = path.read_bytes() if weights and path.is_file() else slim
    except OSError as error:
        raise unreadable(label, error) from error
    except TooManyNodesError:
        raise extent.too_many_nodes(label) from None
    return _parse(data, slim, label)


def _parse(data: bytes, slim: bytes, label: str) -> onnx.ModelProto:
    """``slim`` is ``data``, or the same without its large weights."""
    if not data:
        raise OtxgraphError(f"{label}: is empty. Export or download it again.")
    for offset, magic, description in _OTHER_FORMATS:
        if data.startswith(magic, offset):
            raise OtxgraphError(f"{label}: is {description}.")
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(data)
        # The opsets follow the graph, so a file cut between fields parses but lacks them.
        whole = proto.HasField("graph") and bool(proto.opset_import)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise extent.too_deep(label) from error
        whole = False
    if whole:
        if not names.is_utf8(slim):
            names.escape_strings(proto)
        extent.check_extent(proto, label)
        names.check_values(proto, label)
        return proto
    if data.startswith(b"\x08"):  # Every writer starts with ir_version.
        raise OtxgraphError(f"{label}: is truncated or corrupt. Export or download it again.")
    raise OtxgraphError(f"{label}: is not an ONNX model. Give a binary .onnx file.")


def _read(path: Path, label: str, pipe_ok: bool) -> bytes:
    """A file without its large weights, or all that a pipe gives."""
    if path.is_dir():
        raise OtxgraphError(f"{label}: is a directory. Name the .onnx file in it.")
    if pipe_ok and path.is_fifo():  # As from `<(git show HEAD:model.onnx)`.
        data = _read_pipe(path, label)
        size = len(data)
    else:
        require_regular_file(path)
        data, size = None, path.stat().st_size
    if size >= limits.MODEL_FILE_BYTES:
        raise OtxgraphError(
            f"{label}: is over 2 GB, which an ONNX file cannot be. Name the .onnx file, "
            "and keep the weights as external data."
        )
    # Parsed, a node takes a hundred times the bytes that it may have in the file.
    return without_weights(path, limits.NODES) if data is None else data


def _read_pipe(path: Path, label: str) -> bytes:
    if sys.platform == "win32":
        raise OtxgraphError(f"{label}: is a pipe. Save the model as a file first.")
    import select

    # A plain open() would wait for ever if a named pipe has no writer.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        select.select([pipe], [], [], _WRITER_WAIT_S)
        os.set_blocking(pipe.fileno(), True)
        blocks = iter(lambda: pipe.read(_BLOCK), b"")
        data = b"".join(islice(blocks, limits.MODEL_FILE_BYTES // _BLOCK))
    if not data:
        raise OtxgraphError(
            f"{label}: is a pipe that nothing writes to, or that has been read already. "
            "Save the model as a file first."
        )
    return data
