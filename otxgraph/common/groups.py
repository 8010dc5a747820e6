"""Items in groups, in an order that does not vary between runs."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    """The items by their keys. Both keep the order of ``items``."""
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def connected(items: Iterable[_K], links: Iterable[Iterable[_K]]) -> list[list[_K]]:
    """Group the items that links join, directly or not. Both keep the order of ``items``."""
    import networkx as nx

    sets: nx.utils.UnionFind[_K] = nx.utils.UnionFind()
    for link in links:
        sets.union(*link)
    return list(grouped(items, sets.__getitem__).values())
