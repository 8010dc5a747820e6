"""ORT's own terms, explained where a result first uses them."""

from collections.abc import Iterable
from typing import Protocol

_MEANINGS = {
    "NCHWc": "NCHWc is ORT's blocked channel layout for convolutions on the CPU.",
    "Reorder": "ReorderInput and ReorderOutput copy a tensor into and out of NCHWc.",
    "NHWC": "NHWC is the channels-last layout.",
    "QDQ": "QDQ is a float op between DequantizeLinear and QuantizeLinear nodes.",
    "pushed Transpose": "A pushed Transpose was moved past other ops, to cancel or merge there.",
}


class Kind(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def optimizers(self) -> list[str]: ...


def explained(rows: Iterable[Kind]) -> str | None:
    """A sentence for each term that is in the name of a rewrite or of its optimizers."""
    text = " ".join({name for row in rows for name in (row.kind, *row.optimizers)}).lower()
    return " ".join(said for term, said in _MEANINGS.items() if term.lower() in text) or None
