"""Writing outputs so that a failure leaves what was there before."""

import os
import uuid
from pathlib import Path

from otxgraph.errors import OtxgraphError

StrPath = str | os.PathLike[str]


def make_directory(path: StrPath) -> Path:
    """Create an output directory, and fail now if nothing could be written to it later."""
    directory = Path(path)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OtxgraphError(
            f"{directory}: cannot be a directory ({error.strerror}). Choose another with -o."
        ) from error
    if not os.access(directory, os.W_OK):
        raise OtxgraphError(f"{directory}: is not writable. Choose another directory with -o.")
    return directory


def write_atomically(path: StrPath, content: str | bytes) -> Path:
    """Replace ``path`` with ``content`` in one step."""
    target = Path(path)
    partial = make_directory(target.parent) / f".{uuid.uuid4().hex}.partial"
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(target)
    except OSError as error:
        raise OtxgraphError(
            f"{target}: cannot be written ({error.strerror}). Free space or choose another place."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    return target


def unreadable(path: StrPath, error: OSError) -> OtxgraphError:
    """The error for an input file that the system would not open."""
    reason = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or error
    return OtxgraphError(f"{path}: {str(reason).lower()}. Check the path.")
