"""Sizes at which a model runs, where the likely ones fail.

Many exports declare a dimension open that a weight fixes: the channels of the first convolution,
the rows of a position table, the width of a classifier. ORT's error then holds the size it got and
the size it needs, somewhere among other numbers. Each reading of it is tried.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations

Sizes = dict[str, int]

_TRIALS, _SECONDS = 48, 60.0
_NUMBERS = 12  # Of one message.
_CHANNELS = 4  # At most, of an image.
_GROWTH = 2**10  # Of all sizes together. A wrong reading must not exhaust the memory.


def failed_node(error: str) -> str | None:
    """The name of the node that one of ORT's errors is about."""
    found = re.search(r"Name:'(.*?)' Status Message", error)
    return found[1] if found else None


def fit(
    assumed: Sizes, error: str, attempt: Callable[[Sizes], str | None], position: Mapping[str, int]
) -> Sizes | None:
    """Replacements for ``assumed`` that run, or None if none were found.

    Args:
        error: What ORT said at the assumed sizes.
        attempt: Runs the model, and returns ORT's error if there is one.
        position: Of each node in the graph. A later error is progress.
    """

    def reached(message: str) -> int:
        return position.get(failed_node(message) or "", -1)

    deadline, limit = time.monotonic() + _SECONDS, _GROWTH * math.prod(assumed.values())
    tried = [assumed]
    paths = [(reached(error), _readings(assumed, error))]
    while paths and len(tried) <= _TRIALS and time.monotonic() < deadline:
        furthest, readings = paths[-1]
        sizes = next(readings, None)
        if sizes is None:
            paths.pop()
        elif sizes not in tried and math.prod(sizes.values()) <= limit:
            tried.append(sizes)
            failure = attempt(sizes)
            if failure is None:
                return sizes
            if reached(failure) > furthest:
                paths.append((reached(failure), _readings(sizes, failure)))
    return None


def _readings(sizes: Sizes, error: str) -> Iterator[Sizes]:
    """Sizes that would turn one of the message's numbers into another, the plainest first."""
    message = error.rpartition("Status Message:")[2]
    numbers = [int(digits) for digits in re.findall(r"(?<![\w.])\d+(?!\w)", message)]
    for shape in re.findall(r"\{([\d, -]+)\}", message):  # Reshape compares numbers of elements.
        numbers.append(math.prod(int(digits) for digits in re.findall(r"\d+", shape)))
    numbers = [number for number in dict.fromkeys(numbers) if number][:_NUMBERS]
    pairs = [(got, want) for got, want in permutations(numbers, 2) if got > 1]

    # Equal sizes, such as height and width, change together or alone. A batch changes last.
    groups: list[tuple[int, list[str]]] = []
    for size in sorted(set(sizes.values()), reverse=True):
        names = [name for name in sizes if sizes[name] == size]
        groups += [(size, names)] + [(size, [name]) for name in names[:4] if len(names) > 1]

    # Almost anything broadcasts with 1, and so would run and mean nothing. Only channels become 1.
    def as_it_is(size: int) -> list[float]:
        return [want for got, want in pairs if got == size and (want > 1 or size <= _CHANNELS)]

    def in_proportion(size: int) -> list[float]:
        return [size * want / got for got, want in pairs if want > 1]

    def by_area(size: int) -> list[float]:
        # A vision transformer adds one token to its patches.
        ratios = [(want - n) / (got - n) for n in (0, 1) for got, want in pairs if want > 1]
        return [size * math.sqrt(ratio) for ratio in ratios if size > 1]

    def as_a_bound(size: int) -> list[float]:
        return sorted((number for number in numbers if _CHANNELS < number < size), reverse=True)

    for reading in (as_it_is, in_proportion, by_area, as_a_bound):
        for size, names in groups:
            for new in reading(size):
                if abs(new - round(new)) < 1e-6 and (round(new) > 1 or reading is as_it_is):
                    yield sizes | dict.fromkeys(names, round(new))
