"""Printing where the encoding is not UTF-8, as on a pipe in Windows."""

import codecs
import io

_HANDLER = "otxgraph.spell"
_PLAIN = {"µ": "u", "±": "+-", "…": "~", "·": "*"}


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(str.maketrans(_PLAIN))
    return text.encode("ascii", "backslashreplace").decode(), error.end


def spell_out(*streams: object) -> None:
    """Have streams write our own signs in ASCII, and escape any other character they lack."""
    codecs.register_error(_HANDLER, _spell)
    for stream in streams:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)
