"""Disjoint sets. NetworkX has them, but importing it takes a fifth of a small model's diff."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)


class Groups(Generic[_T]):
    """Items that start apart and are joined in pairs."""

    def __init__(self) -> None:
        self._parent: dict[_T, _T] = {}

    def root(self, item: _T) -> _T:
        """The member that stands for an item's group."""
        parent, root = self._parent, item
        while root in parent:
            root = parent[root]
        while item != root:
            parent[item], item = root, parent[item]
        return root

    def join(self, first: _T, second: _T) -> None:
        first, second = self.root(first), self.root(second)
        if first != second:
            self._parent[second] = first

    def split(self, items: Iterable[_T]) -> list[list[_T]]:
        """The items by group, both in order of appearance."""
        groups: dict[_T, list[_T]] = {}
        for item in items:
            groups.setdefault(self.root(item), []).append(item)
        return list(groups.values())
