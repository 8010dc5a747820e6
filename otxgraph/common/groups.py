"""Connected components, in an order that does not vary between runs."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T", bound=Hashable)


def connected(items: Iterable[_T], links: Iterable[Iterable[_T]]) -> list[list[_T]]:
    """Group the items that links join, directly or not. Both keep the order of ``items``."""
    import networkx as nx

    sets: nx.utils.UnionFind[_T] = nx.utils.UnionFind()
    for link in links:
        sets.union(*link)
    groups: dict[_T, list[_T]] = {}
    for item in items:
        groups.setdefault(sets[item], []).append(item)
    return list(groups.values())
