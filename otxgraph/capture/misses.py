"""A fusion that nearly applies, as a capture holds it and as the JSON shows it."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from otxgraph.common.bounds import Figure
from otxgraph.model.graph import SourceLine

Code = Literal[
    "graph_output",
    "extra_consumer",
    "not_constant",
    "dtype",
    "shape",
    "constant_value",
    "attribute",
    "operand_order",
    "pattern",
    "opset",
    "provider",
    "session",
    "preempted",
    "unknown",
]
# Where several blockers stand in the way, the first in this order names the miss.
CODES: tuple[Code, ...] = get_args(Code)

NO_OPTIMIZER = "none"
_Place = Annotated[list[str], Meta(min_length=1)]


class Blocker(Struct, frozen=True):
    """What stops a fusion, at which node, and in a sentence why."""

    code: Code
    node: str
    message: str


class Miss(Struct):
    """All the places where one optimizer is stopped in the same way.

    Attributes:
        optimizer: ORT's name for it, or ``none`` for an epilogue that nothing fuses.
        nodes: The first place, by the names of its nodes in the file.
        blocker: At the first place.
        remedy: What to change, or None if no change keeps the results.
        status: ``confirmed`` if ORT fused a copy once the blockers were removed.
        also: Further blockers that had to be removed with the first.
        sites: The number of places.
        places: The nodes of each.
        stake_us: Time per inference in the nodes that the fusion would absorb, if profiled. It is
            no bound on the gain, since a fusion can also change a MatMul's or a Conv's kernel.
        scope: With ``module_class`` and ``source``, where the blocker was written.
        hint: The remedy in the terms of the tool that wrote the model, such as PyTorch.
    """

    optimizer: str
    nodes: _Place
    blocker: Blocker
    remedy: str | None = None
    status: Literal["confirmed", "suspected"] = "suspected"
    also: list[Blocker] = []
    sites: Annotated[int, Meta(ge=1, le=10**7)] = 1
    places: list[_Place] = []
    stake_us: Figure | None = None
    scope: str = ""
    module_class: str = ""
    source: SourceLine | None = None
    hint: str | None = None

    @property
    def is_elsewhere(self) -> bool:
        """Whether only another provider has the fusion."""
        return any(blocker.code == "provider" for blocker in (self.blocker, *self.also))
