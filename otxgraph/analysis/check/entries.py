"""Session config entries that make an optimizer more exact, where disabling it would cost more."""

from typing import NamedTuple


class Entry(NamedTuple):
    """``cause`` is what was wrong if the entry, in place of disabling ``optimizers``, cures it."""

    key: str
    value: str
    optimizers: tuple[str, ...]
    cause: str


_QDQ = "QDQSelectorActionTransformer", "QDQS8ToU8Transformer"
ENTRIES = (
    Entry(
        "session.qdq_matmulnbits_accuracy_level",
        "1",
        ("QDQSelectorActionTransformer", "DQMatMulNBitsFusion"),
        "MatMulNBits rounds its activations to int8 by default (accuracy_level 4). At level 1 it "
        "keeps them in float32.",
    ),
    Entry(
        "session.x64quantprecision",
        "1",
        _QDQ,
        "On x86 without VNNI, products of uint8 and int8 can overflow 16 bits. With this entry ORT "
        "converts the weights to uint8.",
    ),
    Entry(
        "session.qdqisint8allowed",
        "1",
        _QDQ,
        "On x86, ORT converts int8 activations to uint8. With this entry it keeps them.",
    ),
)
