"""surface.txt: sections in brackets, each with headings and their indented words."""

import os
import re
import textwrap
from pathlib import Path

from filelock import FileLock

FILE = Path(__file__).with_name("surface.txt")
ADD = "OTXGRAPH_ADD_TO_SURFACE"
PREAMBLE = f"""\
# What users may rely on. test_surface.py fails if any of it is removed or changed.
# To list what is new: {ADD}=1 pytest tests/compatibility
"""


def read(text):
    sections = {}
    for line in text.splitlines():
        if line.startswith("["):
            section = sections[line[1:-1]] = {}
        elif line.startswith(" "):
            section[next(reversed(section))].update(line.split())
        elif line and not line.startswith("#"):
            section[line] = set()
    return sections


def text_of(sections):
    lines = [PREAMBLE.rstrip()]
    wrapper = textwrap.TextWrapper(
        100, "    ", "    ", break_long_words=False, break_on_hyphens=False
    )
    for name, section in sorted(sections.items(), key=lambda item: ("--json" in item[0], item[0])):
        lines += ["", f"[{name}]"]
        for heading, words in sorted(section.items()):
            lines += [heading, *wrapper.wrap(" ".join(sorted(words)))]
    return "\n".join(lines) + "\n"


def only_in(one, other):
    return [
        f"{heading}: {' '.join(sorted(words - other.get(heading, set())))}".removesuffix(": ")
        for heading, words in sorted(one.items())
        if heading not in other or words - other[heading]
    ]


def extended(listed, found):
    """Further optional arguments may follow the last, and a flag may become repeatable."""

    def now(heading):
        longer = re.escape(heading.removesuffix(")")) + r"((, \w+=[^,]+)+\)|( \[\w+\])+)"
        return next((each for each in found if re.fullmatch(longer, each)), heading)

    return {
        new: {f"{word}..." if f"{word}..." in found.get(new, ()) else word for word in words}
        for heading, words in listed.items()
        for new in [now(heading)]
    }


def hold(name, found, lock, file=FILE):
    """Assert that a section is as listed. Asked to add, it adds, and never takes away."""
    with FileLock(lock):
        sections = read(file.read_text("utf-8"))
        listed = sections.setdefault(name, {})
        gone, new = only_in(extended(listed, found), found), only_in(found, listed)
        assert not gone, f"Removed from {name} or changed, which breaks users:\n" + "\n".join(gone)
        if new and os.environ.get(ADD):
            file.write_text(text_of(sections | {name: found}), "utf-8", newline="\n")
        else:
            assert not new, f"New in {name}. If that is meant, rerun with {ADD}=1:\n" + "\n".join(
                new
            )
