"""What a rewrite is, and what it reports of each place where it fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.view import View

# ort_ops: the new file runs only on ORT. nchwc: it runs anywhere, but pays only on a CPU for which
# ORT has its blocked channel layout, and at level all.
Need = Literal["ort_ops", "nchwc"]


@dataclass(frozen=True)
class Rewrite:
    """Another spelling of the same computation, which may be faster.

    Attributes:
        name: For the user, as in "Linear layer as Gemm".
        find: Yields a written replacement for each site.
        opset: The lowest that has the ops that it writes.
    """

    name: str
    find: Callable[[View], Iterator[Builder]] = field(compare=False, repr=False)
    needs: frozenset[Need] = frozenset()
    opset: int = 0


@dataclass(frozen=True)
class Match:
    """One site of a rewrite. It can be applied alone, or with any that are not its rivals.

    Attributes:
        rewrite: The rewrite's name.
        nodes: The names of the nodes that it replaces, in order.
        assumption: If not empty, the outputs stay the same only where this holds.
        opset: If not None, the whole model is converted to this higher one.
    """

    rewrite: str
    nodes: tuple[str, ...]
    replacement: Builder = field(compare=False, repr=False)
    needs: frozenset[Need] = frozenset()
    assumption: str = ""
    opset: int | None = None

    def rivals(self, other: "Match") -> bool:
        """Whether both replace a same node, so that at most one can be applied."""
        return self != other and not set(self.nodes).isdisjoint(other.nodes)
