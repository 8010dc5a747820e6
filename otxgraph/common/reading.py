"""Reading a file that the user gave as UTF-8, however it was compressed or saved again.

Its size, unpacked, is held against a limit before any of it is kept.
"""

import codecs
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from otxgraph.common import limits
from otxgraph.common.bounds import check_plain
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import require_regular_file, unreadable

GZIP = b"\x1f\x8b"

_SPREADSHEET_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "cp1252"
_HEAD_BYTES, _CHUNK_BYTES = 1 << 16, 1 << 20
_BEST_RATIO = 1032  # Deflate packs no tighter.


def read_head(path: Path) -> bytes:
    """Enough of a file's start to tell its format."""
    with _open_unpacked(path) as stream:
        return _as_utf8(stream.read(_HEAD_BYTES))


def read_utf8(path: Path, limit: int) -> bytes:
    """The whole of a file of at most ``limit`` bytes, without its byte order mark."""
    return _as_utf8(_read(path, limit))


def read_text(path: Path) -> str:
    """A table or a log that a tool wrote. A stray byte becomes U+FFFD, and costs nothing else."""
    return read_utf8(path, limits.WHOLE_TRACE_BYTES).decode(errors="replace")


def read_typed_text(path: Path) -> str:
    """A file that a person typed or saved from a spreadsheet, in which every letter matters."""
    import chardet

    data = _read(path, limits.WHOLE_TRACE_BYTES)
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_SPREADSHEET_ENCODINGS)
    return data.decode(found["encoding"] or "utf-8", "replace")


@contextmanager
def open_trace(path: Path) -> Iterator[io.BufferedIOBase]:
    """A stream of a recording, to be read a piece at a time."""
    _check_size(path, limits.TRACE_BYTES)
    with _open_unpacked(path) as stream:
        encoding = json.detect_encoding(stream.read(_HEAD_BYTES))
        stream.seek(len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0)
        wide = not encoding.startswith("utf-8")
        yield io.BytesIO(read_utf8(path, limits.WHOLE_TRACE_BYTES)) if wide else stream


def read_pieces(path: Path) -> Iterator[bytes]:
    """A recording, unpacked. An error in whatever takes the pieces is not blamed on the file."""
    with open_trace(path) as stream:
        while piece := stream.read(_CHUNK_BYTES):
            yield piece


def parse_settings(data: bytes) -> Any:
    """JSON that people edit and merge, without what ``json`` would let through in silence.

    Raises:
        ValueError: It is not JSON, repeats a key, or holds NaN, infinity or half a character.
    """
    try:
        content = json.loads(data, object_pairs_hook=_distinct)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    check_plain(content)
    return content


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated!r} is there twice")
    return found


def _as_utf8(data: bytes) -> bytes:
    """Tools write UTF-8, of which PowerShell's > makes UTF-16."""
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding, "replace").encode()


def _read(path: Path, limit: int) -> bytes:
    _check_size(path, limit)
    with _open_unpacked(path) as stream:
        return stream.read()


def _check_size(path: Path, limit: int) -> None:
    """gzip records a size only modulo 4 GiB, so the file is unpacked once and thrown away."""
    with _open_unpacked(path) as stream:
        size, packed = path.stat().st_size, isinstance(stream, gzip.GzipFile)
        if packed and size <= limit < size * _BEST_RATIO:
            size = 0
            while size <= limit and (chunk := stream.read(_CHUNK_BYTES)):
                size += len(chunk)
    if size > limit:
        amount = f"{limit / 2**30:g} GiB" if limit >= 2**30 else f"{limit / 2**20:g} MiB"
        if packed:
            amount += " when unpacked"
        raise OtxgraphError(
            f"{path}: is over the limit of {amount}. Check that it is "
            "the right file, or record less."
        )


@contextmanager
def _open_unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    try:
        require_regular_file(path)
        with path.open("rb") as file:
            packed = file.read(len(GZIP)) == GZIP
            file.seek(0)
            yield gzip.GzipFile(fileobj=file) if packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise OtxgraphError(f"{path}: is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise unreadable(path, error) from error
