"""Writing outputs so that a failure leaves what was there before."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from otxgraph.common.errors import MachineError, OtxgraphError

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEMPORARY = "otxgraph-tmp-"
_NEARLY_FULL = 2**26
_PROBE_BYTES = 2**13


def make_directory(path: StrPath) -> Path:
    """Create an output directory, and fail now if nothing could be written to it later."""
    directory = Path(path)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise unwritable(directory, error) from error
        raise OtxgraphError(
            f"{directory}: cannot be a directory ({error.strerror}). Choose another with -o."
        ) from error
    if not os.access(directory, os.W_OK):
        raise OtxgraphError(f"{directory}: is not writable. Choose another directory with -o.")
    return directory


def require_replaceable(path: StrPath) -> None:
    """Refuse to put a file in place of a directory, a pipe or a device such as /dev/null."""
    if os.path.exists(path) and not os.path.isfile(path):
        kind = "a directory" if os.path.isdir(path) else "a pipe or a device"
        raise OtxgraphError(f"{path}: is {kind}, which a file must not replace. Write elsewhere.")


def write_atomically(path: StrPath, content: str | bytes) -> Path:
    """Replace ``path`` with ``content`` in one step."""
    target = Path(path)
    require_replaceable(target)
    partial = make_directory(target.parent) / f".{uuid.uuid4().hex}.partial"
    # A file name that is not UTF-8 reaches a text as lone surrogates.
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        partial.write_bytes(data)
        _sync(partial)
        partial.replace(target)
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()
    return target


def _sync(path: Path) -> None:
    """Or else a rename may reach the disk before the data, and a power cut leave neither file."""
    with path.open("r+b") as file:  # Windows syncs only a file that is open for writing.
        os.fsync(file.fileno())


@contextmanager
def staged(directory: StrPath) -> Iterator[Path]:
    """A folder in which to write files that belong together.

    When the block ends well, they replace their namesakes in ``directory``. When it does not,
    none does.
    """
    target = make_directory(directory)
    try:
        with tempfile.TemporaryDirectory(prefix=f".{_TEMPORARY}", dir=target.absolute()) as name:
            try:
                yield Path(name)
            except OtxgraphError as error:
                error.args = (str(error).replace(name, str(target)),)
                raise
            except OSError as error:
                if error.errno != errno.ENOSPC or shutil.disk_usage(name).free < _NEARLY_FULL:
                    raise
                # A failed write does not name its file, but this disk has room.
                raise unwritable(Path(tempfile.gettempdir(), _TEMPORARY), error) from error
            _move_all(Path(name), target)
    except OSError as error:
        raise unwritable(target, error) from error


def write_together(directory: StrPath, files: Mapping[str, str | bytes]) -> list[Path]:
    """Write contents by file name: all of them, or none."""
    with staged(directory) as staging:
        for name, content in files.items():
            write_atomically(staging / name, content)
    return [Path(directory, name) for name in files]


def earlier_files(directory: Path, staging: Path, names: Iterable[str]) -> list[str]:
    """A warning if some of these files stay in ``directory`` beside newer ones."""
    old = [name for name in names if (directory / name).exists() and not (staging / name).exists()]
    return [f"Not from this run, in {directory}: {', '.join(old)}."] if old else []


def _move_all(staging: Path, target: Path) -> None:
    """The old files all leave first, so that not even SIGKILL puts a new one beside an old one."""
    names = sorted(file.name for file in staging.iterdir())
    for name in names:
        require_replaceable(target / name)
    for file in filter(Path.is_file, staging.rglob("*")):
        _sync(file)
    aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=staging))
    moves = [(target / name, aside / name) for name in names if os.path.lexists(target / name)]
    moves += [(staging / name, target / name) for name in names]
    begun = []
    try:
        for source, destination in moves:
            begun.append((source, destination))
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(begun):
            if not os.path.lexists(source):
                destination.replace(source)
        raise


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that goes when the block ends. A disk that fills up meanwhile is a short error."""
    try:
        folder = tempfile.TemporaryDirectory(prefix=_TEMPORARY, ignore_cleanup_errors=True)
    except OSError as error:
        raise MachineError(
            f"No temporary folder can be made ({error.strerror}). Free space or set TMPDIR."
        ) from error
    with folder as name:
        try:
            yield Path(name)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise unwritable(name, error) from error


def require_room(path: StrPath) -> None:
    """Raise if a file cannot grow, and so may be cut short. ORT ignores failed writes."""
    try:
        with open(path, "r+b") as file:
            end = file.seek(0, os.SEEK_END)
            try:
                file.write(bytes(_PROBE_BYTES))
                file.flush()
            finally:
                os.ftruncate(file.fileno(), end)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise unwritable(path, error) from error


def unwritable(path: StrPath, error: OSError) -> MachineError:
    """The error for an output or a temporary file that the system would not write."""
    reason, file = error.strerror or error, Path(path)
    for folder in (file, *file.parents):
        if folder.name.startswith(_TEMPORARY) and str(folder.parent) == tempfile.tempdir:
            return MachineError(
                f"{folder.parent}: temporary files cannot be written ({reason}). "
                "Free space there or set TMPDIR."
            )
    remedy = "Free space or choose" if error.errno in _NO_ROOM else "Choose"
    return MachineError(f"{path}: cannot be written ({reason}). {remedy} another place.")


def require_regular_file(path: StrPath) -> None:
    """Refuse a pipe, which would wait for its writer, and a device, which may never end.

    Raises:
        OSError: There is nothing at ``path``.
    """
    if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise OtxgraphError(f"{path}: is a pipe or a device. Save it as a file first.")


def unreadable(path: StrPath, error: OSError) -> OtxgraphError:
    """The error for an input file that the system would not open."""
    reason = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or error
    return OtxgraphError(f"{path}: {str(reason).lower()}. Check the path.")
