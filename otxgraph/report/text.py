"""Names, shapes and tallies as text."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_UNSAFE = frozenset(["Cc", "Cf", "Cs", "Cn", "Zl", "Zp"])


def printable(name: object) -> str:
    """Spell out characters that would drive a terminal, reorder text or break XML."""
    text = str(name)
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE else char for char in text
    )


def shorten(name: str, width: int) -> str:
    """Cut a name to its end, which is what tells the nodes of one module apart."""
    return name if len(name) <= width else "…" + name[1 - width :]


def times(label: str, repeats: int) -> str:
    """``BiasGelu x6``."""
    return f"{label} x{repeats}" if repeats > 1 else label


def tally(ops: Iterable[str], limit: int = 8) -> str:
    """``Add x2, Div, Erf``, in order of first appearance."""
    parts = [times(op, repeats) for op, repeats in Counter(list(ops)).items()]
    if len(parts) > limit:
        parts[limit:] = ["…"]
    return ", ".join(parts) or "nothing"


def listed(names: Sequence[str], limit: int) -> str:
    """``a, b and 3 more``."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def joined(names: Sequence[str]) -> str:
    """``a, b and c``."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def shape(sizes: Iterable[int | str | None] | None) -> str:
    if sizes is None:
        return ""
    return "x".join("?" if size is None else str(size) for size in sizes) or "scalar"


def figure(value: float | None, form: str = ".2g") -> str:
    """A number in a format, or a dash for what is not known."""
    return "-" if value is None else format(value, form)


def percent(part: float | None, whole: float | None) -> str:
    """A share, with a decimal where it is small."""
    if part is None or not whole:
        return "-"
    share = 100 * part / whole
    return f"{share:.{0 if abs(share) >= 9.95 else 1}f}%"
