"""Reading the arrays of an .npz file that may be damaged or hostile."""

import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from otxgraph.common import limits
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, require_regular_file, unreadable


def read_npz(path: StrPath, label: str) -> dict[str, NDArray[Any]]:
    """Every array by its name. Nothing is unpickled, and sizes are checked before any is read."""
    try:
        require_regular_file(path)
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise unreadable(label, error) from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            # zipfile reads no more of a member than the size that it states.
            size = sum(member.file_size for member in archive.infolist())
            if size > limits.GIVEN_INPUT_BYTES:
                raise OtxgraphError(
                    f"{label}: holds {size:,} bytes of arrays, and the limit is "
                    f"{limits.GIVEN_INPUT_BYTES:,}. Give smaller inputs."
                )
            return _arrays(archive)
    except (OtxgraphError, MemoryError):
        raise
    except Exception as error:  # Each decompressor, and numpy's parser, has errors of its own.
        raise OtxgraphError(
            f"{label}: is not an .npz file of plain arrays ({str(error)[:200]}). "
            "Write it with numpy.savez(FILE, INPUT=array)."
        ) from error


def _arrays(archive: zipfile.ZipFile) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if name in arrays:
            raise ValueError(f"'{name}' is in it twice")
        # zipfile inflates a block of any other method whole, whatever size is stated.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"'{name}' is not compressed as numpy does it")
        with archive.open(member) as stream:
            arrays[name] = read_npy(stream, name, member.file_size)
    return arrays


def read_npy(stream: IO[bytes], name: str, size: int) -> NDArray[Any]:
    """The array in a stream of ``size`` bytes. ``name`` is for errors."""
    _check_header(stream, name, size)
    stream.seek(0)
    array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    return array


def _check_header(stream: IO[bytes], name: str, size: int) -> None:
    """numpy allocates what a header asks for, and reaches no checksum if it asks for too little."""
    npy = np.lib.format
    first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise ValueError(f"'{name}' holds pickled objects; convert them, as with astype(str)")
    if dtype.kind not in "biufcSU":
        raise ValueError(f"'{name}' has the type {dtype}; give numbers, such as float32, or text")
    if stream.tell() + math.prod(shape) * max(dtype.itemsize, 1) != size:
        raise ValueError(f"'{name}' does not have the size that its shape needs")
