"""The README and the pages under docs/, parsed."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support import ROOT


@dataclass(frozen=True)
class Block:
    """A fenced block. One with a ``title`` is the content of that file, or a change to it."""

    place: str
    language: str
    title: str | None
    text: str

    def commands(self):
        """The words of each command of a shell block, without comments."""
        for line in self.text.replace("\\\n", " ").splitlines():
            for command in line.split(" && "):
                if words := shlex.split(command, comments=True):
                    yield words


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def text(self):
        return self.path.read_text("utf-8")

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    def _inline(self, *types):
        return [each for t in self._tokens for each in t.children or () if each.type in types]

    @property
    def blocks(self):
        found = []
        for token in self._tokens:
            if token.type in ("fence", "code_block"):
                language, _, rest = token.info.partition(" ")
                title = re.fullmatch(r'title="(.+)"', rest)
                place = f"{self}:{token.map[0] + 1}"
                found.append(Block(place, language, title and title[1], token.content))
        return found

    @property
    def spans(self):
        """The code within sentences and tables."""
        return [token.content for token in self._inline("code_inline")]

    @property
    def links(self):
        return [t.attrs.get("href") or t.attrs["src"] for t in self._inline("link_open", "image")]

    @property
    def anchors(self):
        """The headings, as GitHub spells them in an address."""
        headings = (
            "".join(part.content for part in self._tokens[index + 1].children)
            for index, token in enumerate(self._tokens)
            if token.type == "heading_open"
        )
        return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


README = Page(ROOT / "README.md")
PAGES = [README, *map(Page, sorted((ROOT / "docs").glob("*.md")))]
