"""Opening a recording as UTF-8, however it was compressed or re-saved."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from otxgraph.errors import OtxgraphError
from otxgraph.files import unreadable


@contextmanager
def open_utf8(path: Path) -> Iterator[io.BufferedIOBase]:
    """A seekable stream, positioned after any byte order mark."""
    try:
        with ExitStack() as stack:
            stream: io.BufferedIOBase = stack.enter_context(path.open("rb"))
            if _starts_with(stream, b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            if _starts_with(stream, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                # What PowerShell's > writes.
                stream = io.BytesIO(stream.read().decode("utf-16", errors="replace").encode())
            elif _starts_with(stream, codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise OtxgraphError(f"{path}: is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise unreadable(path, error) from error


def _starts_with(stream: io.BufferedIOBase, *prefixes: bytes) -> bool:
    head = stream.read(4)
    stream.seek(0)
    return head.startswith(prefixes)
