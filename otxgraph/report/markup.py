"""GitHub-flavoured Markdown, in which names from a model stay text."""

import re
from collections.abc import Iterable, Sequence

from otxgraph.report.text import printable

# Words that no renderer takes for markup, a mention, a reference, an emoji or an address.
_PLAIN = re.compile(
    r"(?!.*www\.)\(?(?:--|[-+±])?[^\W_]+(?:[-+./,'=_][^\W_]+)*%?\)?[.,:;]?|[-…]", re.I
)


def table(heading: str, alignment: str, rows: Iterable[Sequence[str]]) -> str:
    # Within a table a pipe ends the cell, even inside a code span.
    body = (" | ".join(text(cell).replace("|", "\\|") for cell in row) for row in rows)
    return "\n".join([f"| {heading} |", f"|{alignment}|", *(f"| {row} |" for row in body)])


def text(words: str) -> str:
    """Anything unusual goes in a code span, where GitHub neither formats nor notifies."""
    found = re.findall(r"\[[^\[\]]*\]\S*|\S+", printable(words))  # A shape stays in one piece.
    return " ".join(word if _PLAIN.fullmatch(word) else _code(word) for word in found)


def with_commands(sentence: str) -> str:
    """One of our own sentences, whose commands are in backticks already."""
    parts = enumerate(sentence.split("`"))
    return " ".join(filter(None, (_code(printable(p)) if n % 2 else text(p) for n, p in parts)))


def _code(word: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    return f"{fence} {word} {fence}" if "`" in word else f"`{word}`"
