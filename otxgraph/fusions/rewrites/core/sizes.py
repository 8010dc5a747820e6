"""Arithmetic on sizes that may be open. A size is an int, or a polynomial in SymPy symbols.

Two sizes compare equal only if they are equal for every input.
"""

import functools
import math
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import sympy

Size: TypeAlias = Any
Sizes: TypeAlias = tuple[Size, ...]


@functools.lru_cache(maxsize=4096)
def canonical(size: Size) -> Size:
    expanded = sympy.expand(size)
    return int(expanded) if expanded.is_Integer else expanded


def product(sizes: Iterable[Size]) -> Size:
    return canonical(math.prod(sizes))


@functools.lru_cache(maxsize=4096)
def quotient(whole: Size, part: Size) -> Size | None:
    """None unless it always divides exactly."""
    if part == 0:
        return None
    result = sympy.cancel(sympy.sympify(whole) / part)
    return canonical(result) if result.is_integer else None


def never_negative(size: Size) -> bool:
    return size >= 0 if isinstance(size, int) else bool(size.is_nonnegative)


def is_open(size: Size) -> bool:
    return not isinstance(size, int)


class Symbols:
    """Names for the sizes that are no polynomial of others. One key always gives one symbol."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Size] = {}
        self._keys: dict[Size, tuple[Hashable, ...]] = {}

    def named(self, *key: Hashable) -> Size:
        if key not in self._by_key:
            symbol = sympy.Symbol(f"s{len(self._by_key)}", integer=True, nonnegative=True)
            self._by_key[key], self._keys[symbol] = symbol, key
        return self._by_key[key]

    @staticmethod
    def integer(name: str) -> Size:
        """A number that may be negative, and so cannot be taken for a size."""
        return sympy.Dummy(name, integer=True)

    def floor(self, whole: Size, part: Size) -> Size:
        if not is_open(whole) and not is_open(part) and part:
            return whole // part
        exact = quotient(whole, part)
        return self.named("floor", whole, part) if exact is None else exact

    def least(self, first: Size, second: Size) -> Size:
        for small, large in ((first, second), (second, first)):
            if never_negative(canonical(large - small)):
                return small
        return self.named("least", frozenset((first, second)))

    def broadcast(self, sizes: Iterable[Size]) -> Size:
        """The size of an axis along which tensors of these sizes are broadcast."""
        others = {size for size in sizes if size != 1}
        if fixed := [size for size in others if not is_open(size)]:
            return fixed[0]
        parts = {part for size in others for part in self._parts(size, "broadcast") or [size]}
        # min(512, n) is 1 only where n is, as when a table of positions is cut to the input.
        parts -= {
            size
            for size in parts
            if any(limit > 1 for limit in self._parts(size, "least") - parts if not is_open(limit))
            and self._parts(size, "least") & parts
        }
        return self.named("broadcast", frozenset(parts)) if len(parts) > 1 else [*parts, 1][0]

    def _parts(self, size: Size, kind: str) -> frozenset[Size]:
        key = self._keys.get(size, ("",))
        return key[1] if key[0] == kind and isinstance(key[1], frozenset) else frozenset()
