"""How two configurations' executed graphs correspond, as a capture holds it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from otxgraph.common.bounds import Figure

BEFORE, AFTER = "before", "after"
# In the place of minus infinity: NaN or infinity where the other side has a number.
NOT_FINITE_DB = -300.0
ROUNDING_DB = 90.0  # Above this, an error is float32's own rounding.
SAME = "the same "  # Starts the kind of a site whose nodes are equal, but run by other code.

# From the strongest to the weakest. ``likeness`` is a choice among equals, and so a guess.
MatchEvidence = Literal["inputs", "values", "weights", "topology", "tensor names", "likeness"]
Precision = Literal["quantized", "float16"]
Decibels = Annotated[float, Meta(ge=NOT_FINITE_DB, le=1000)] | None


class TensorMatch(Struct, frozen=True):
    """A tensor that both graphs compute. An SQNR is None where it is exact or was not compared.

    Attributes:
        own_sqnr_db: Of B's, when the tensors matched before it are replaced with A's.
        total_sqnr_db: Of B's, as B computes it.
    """

    before: str
    after: str
    evidence: MatchEvidence
    own_sqnr_db: Decibels = None
    total_sqnr_db: Decibels = None


class PairSite(Struct, omit_defaults=True):
    """The nodes that differ between some matched tensors.

    Attributes:
        evidence: The weakest for any of its results. None if none of them is matched.
        optimizers: Those that made its nodes on one side only.
        own_sqnr_db: The worst of its results, and ``total_sqnr_db`` likewise.
        output_sqnr_db: Of A's outputs, with this site's own error put into A and no other.
        file_nodes: What ORT's tools must be told to leave alone, by the names in A's file.
    """

    kind: str
    before: list[str]
    after: list[str]
    evidence: MatchEvidence | None = None
    optimizers: list[str] = []
    own_sqnr_db: Decibels = None
    total_sqnr_db: Decibels = None
    output_sqnr_db: Decibels = None
    file_nodes: list[str] = []


class Overflow(Struct, frozen=True):
    """The first node of A whose result float16 cannot hold, among those that B has in float16."""

    node: str
    scope: str
    largest: Figure
    file_nodes: list[str]
