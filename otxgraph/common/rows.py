"""Typed rows: what analysis returns, what report takes, and what ``--json`` prints."""

from typing import Any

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


def _from_numpy(value: Any) -> Any:
    return value.tolist()
