"""Typed rows: what analysis returns, what report takes, and what ``--json`` prints."""

from typing import Any, Literal

import msgspec

SCHEMA = 1


class Row(msgspec.Struct, frozen=True):
    """A frozen record whose field names are its JSON keys."""


class Result(Row, frozen=True, kw_only=True):
    """All that one command found.

    Attributes:
        warnings: What to know before relying on it.
    """

    schema: int = SCHEMA
    warnings: list[str]


def as_json(value: Any) -> Any:
    """Rows as the dicts, lists, strings and numbers that JSON holds. Enums become their values."""
    return msgspec.to_builtins(value, enc_hook=_from_numpy)


def json_bytes(value: Any, order: Literal["sorted"] | None = None) -> bytes:
    """JSON for a file that otxgraph reads again, and which must therefore be UTF-8."""
    try:
        return msgspec.json.encode(value, order=order)
    except UnicodeEncodeError:
        return msgspec.json.encode(as_utf8(as_json(value)), order=order)


def as_utf8(value: Any) -> Any:
    """JSON's values, with the bytes of a file name that are not UTF-8 escaped as when printed."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {as_utf8(key): as_utf8(item) for key, item in value.items()}
    return list(map(as_utf8, value)) if isinstance(value, list | tuple) else value


def _from_numpy(value: Any) -> Any:
    # A model in memory is a subclass of str, whose text is its label.
    return str(value) if isinstance(value, str) else value.tolist()
