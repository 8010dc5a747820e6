"""Figures as text."""

import math
from collections.abc import Iterable
from itertools import islice


def _scale(us: float) -> tuple[float, str]:
    return (1e6, "s") if abs(us) >= 1e6 else (1e3, "ms") if abs(us) >= 999.5 else (1, "µs")


def _number(value: float, largest: float, sign: str = "") -> str:
    digits = 0 if largest >= 99.5 else 1 if largest >= 9.95 else 2
    return f"{value:{sign}.{digits}f}"


def duration(us: float | None, sign: str = "") -> str:
    """Three figures and a unit; a dash for what was not measured."""
    if us is None or math.isnan(us):
        return "-"
    divisor, unit = _scale(us)
    return f"{_number(us / divisor, abs(us) / divisor, sign)} {unit}"


def interval(low_us: float | None, high_us: float | None) -> str:
    """Both ends in one unit."""
    if low_us is None or high_us is None:
        return "-"
    largest = max(abs(low_us), abs(high_us))
    divisor, unit = _scale(largest)
    low, high = (_number(end / divisor, largest / divisor) for end in (low_us, high_us))
    return f"{low} to {high} {unit}"


def count(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,.0f} {noun if round(number) == 1 else plural or noun + 's'}"


def amount(value: float | None, unit: str) -> str:
    """``1.25 MB`` or ``93.1 GFLOP/s``, in powers of a thousand; a dash for what is not known."""
    if value is None:
        return "-"
    power = sum(abs(value) >= 999.5 * 1000**step for step in range(5))
    scaled = value / 1000**power
    prefix = ("", "k", "M", "G", "T", "P")[power]
    return f"{_number(scaled, abs(scaled) if power else 100)} {prefix}{unit}"


def abridged(items: Iterable[object], most: int, separator: str = ", ") -> str:
    """The first few items, and dots if there are more."""
    texts = [str(item) for item in islice(items, most + 1)]
    return separator.join(texts if len(texts) <= most else [*texts[:most], "..."])
