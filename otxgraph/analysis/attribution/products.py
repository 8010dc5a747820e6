"""How much of the time lies in matrix products and the like, and whether fusion could reach it."""

from collections.abc import Iterable
from typing import NamedTuple

from otxgraph.analysis.attribution.rows import HotSpotRow
from otxgraph.analysis.diff.lineage import Lineage
from otxgraph.capture.misses import NO_OPTIMIZER, Miss
from otxgraph.model import ops

PRODUCTS = (ops.ANCHORS | ops.HEAVY) - {"If", "Loop", "Scan"}


class Products(NamedTuple):
    """The last level's matrix products, convolutions and attention.

    A fusion or a layout can give one another kernel, so their time is no floor by itself.

    Attributes:
        families_us: Their time, by family of ops.
        whole_us: The time of all nodes.
        missed_us: The time of those that are part of a missed fusion.
        slow_us: The time of the others that run far below the roofline.
    """

    families_us: dict[str, float]
    whole_us: float
    missed_us: float
    slow_us: float


def near_misses(missed: Iterable[Miss]) -> list[Miss]:
    """The missed fusions that an optimizer of this provider could make."""
    return [m for m in missed if m.optimizer != NO_OPTIMIZER and not m.is_elsewhere]


def find_products(spots: list[HotSpotRow], missed: Iterable[Miss], lineage: Lineage) -> Products:
    named = {name for m in near_misses(missed) for place in m.places or [m.nodes] for name in place}
    reached = {end for name in named & lineage.nodes.keys() for end in lineage.nodes[name].into}
    families_us: dict[str, float] = {}
    missed_us = slow_us = 0.0
    for spot in spots:
        if spot.op in PRODUCTS:
            family = _family(spot.op)
            families_us[family] = families_us.get(family, 0.0) + spot.time_us
            if not reached.isdisjoint(spot.nodes):
                missed_us += spot.time_us
            elif spot.cause in ("slow_kernel", "cpu_fallback"):
                slow_us += spot.time_us
    return Products(families_us, sum(spot.time_us for spot in spots), missed_us, slow_us)


def _family(op: str) -> str:
    return "MatMul" if op in ops.ANCHORS else "Conv" if op in ops.CONVOLUTIONS else op
