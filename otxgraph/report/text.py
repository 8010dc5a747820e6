"""Figures and names as text."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable

_UNSAFE = frozenset(["Cc", "Cf", "Cs", "Cn", "Zl", "Zp"])


def printable(name: object) -> str:
    """Spell out characters that would drive a terminal, reorder text or break XML."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE else char for char in str(name)
    )


def shorten(name: str, width: int) -> str:
    """Keep the end, which is what tells the nodes of one module apart."""
    return name if len(name) <= width else "…" + name[1 - width :]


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


def times(label: str, repeats: int) -> str:
    """``BiasGelu x6``."""
    return f"{label} x{repeats}" if repeats > 1 else label


def tally(ops: Iterable[str], limit: int = 8) -> str:
    """``Add x2, Div, Erf``, in order of first appearance."""
    parts = [times(op, repeats) for op, repeats in Counter(list(ops)).items()]
    return ", ".join(parts[:limit] + ["…"] * (len(parts) > limit)) or "nothing"


def shape(sizes: Iterable[int | str | None] | None) -> str:
    if sizes is None:
        return ""
    return "x".join("?" if size is None else str(size) for size in sizes) or "scalar"
