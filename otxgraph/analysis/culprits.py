"""The fewest optimizers whose disabling repairs a level.

Leaving one out at a time finds nothing when two are at fault, or when another takes the place of
the one left out. So start with all of them off, and bisect for the first whose turning on brings
the fault back. Keep that one off, and repeat until the rest do no harm.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice

_EXHAUSTIVE = 3  # Every subset of a set this small is tried.
_ALTERNATIVES = 3


class Search:
    """Trials of one level, each made once.

    Args:
        order: Every optimizer as ORT applies them, with rules after their transformer.
        rules: The rules of each transformer that has any.
        repairs: Whether the level is right with these optimizers disabled.
        fired: The transformers that act with these disabled, or None if that is unknown. It
            only chooses what to try.
    """

    def __init__(
        self,
        order: Sequence[str],
        rules: Mapping[str, Collection[str]],
        repairs: Callable[[tuple[str, ...]], bool],
        fired: Callable[[tuple[str, ...]], set[str] | None] = lambda disabled: None,
    ) -> None:
        self._order, self._rules = order, rules
        self._try, self._fired = repairs, fired
        self._known: dict[frozenset[str], bool] = {frozenset(): False}

    def repairs(self, disabled: Iterable[str]) -> bool:
        key = frozenset(disabled)
        if key not in self._known:
            self._known[key] = self._try(tuple(sorted(key)))
        return self._known[key]

    def culprits(self) -> list[str] | None:
        """A set that repairs the level and has no member to spare. None if no set does."""
        if not self.repairs(self._order):
            return None
        found: list[str] = []
        rest = self._order
        while not self.repairs(found):
            index = self._first_harmful(found, rest)
            found.append(rest[index])
            rest = rest[index + 1 :]
        return self.prune(found)

    def prune(self, found: Sequence[str]) -> list[str]:
        """Drop members from a repairing set while it still repairs."""
        smallest = 1 if len(found) <= _EXHAUSTIVE else len(found) - 1
        for size in range(smallest, len(found)):
            for fewer in combinations(found, size):
                if self.repairs(fewer):
                    return self.prune(fewer)
        return list(found)

    def alternatives(self, culprits: Sequence[str]) -> dict[str, list[str]]:
        """For each culprit that has any, optimizers that can be disabled in its place."""
        found = {}
        for culprit in culprits:
            others = [name for name in culprits if name != culprit]
            fired = self._fired(tuple(others))
            acting = set(self._order) if fired is None else fired
            acting |= {rule for name in acting for rule in self._rules.get(name, ())}
            # Disabling a rule's whole transformer is no other choice.
            candidates = [n for n in self._order if n in acting - {*culprits, *self._rules}]
            if names := list(islice(self._singles(others, candidates), _ALTERNATIVES)):
                found[culprit] = names
        return found

    def _singles(self, others: list[str], candidates: list[str]) -> Iterator[str]:
        if not candidates or not self.repairs([*others, *candidates]):
            return
        if len(candidates) == 1:
            yield candidates[0]
            return
        half = len(candidates) // 2
        yield from self._singles(others, candidates[:half])
        yield from self._singles(others, candidates[half:])

    def _first_harmful(self, found: list[str], rest: Sequence[str]) -> int:
        """The index of the first of ``rest`` whose turning on brings the fault back."""
        fired = self._fired(tuple(found)) or set()
        # With ``found`` off, disabling ``rest[low:]`` repairs and ``rest[high:]`` does not.
        low, high = 0, len(rest)
        while high - low > 1:
            likely = [index for index in range(low + 1, high) if rest[index] in fired]
            if likely:
                middle = likely[len(likely) // 2]
            else:
                middle = low + 1 if rest[low] in fired else (low + high) // 2
            if self.repairs([*found, *rest[middle:]]):
                low = middle
            else:
                high = middle
        return low
