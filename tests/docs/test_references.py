"""What the manual points to exists, and what the product offers is in the manual."""

import re
from urllib.parse import unquote, urlsplit

import click
import pytest

import otxgraph
from otxgraph.cli.group import group
from tests.docs.pages import PAGES, README, Page
from tests.docs.reader import find_command
from tests.support import ROOT

WHOLE = "".join(page.text for page in PAGES)


def commands(command=group):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name))


def flags(command):
    return {name for flag in command.get_params(click.Context(command)) for name in flag.opts}


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_and_anchors_lead_somewhere(page):
    for link in map(urlsplit, page.links):
        if not link.scheme:
            target = page.path.parent / unquote(link.path) if link.path else page.path
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in Page(target).anchors, link.geturl()


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_commands_and_files_named_in_sentences_exist(page):
    written = {block.title for block in page.blocks}
    for span in page.spans:
        program, *words = span.split() or [""]
        if program == "otxgraph" and words and words[0].islower():
            command, rest = find_command(words)
            assert {word for word in rest if word.startswith("-")} <= flags(command), span
        for path in re.findall(r"(?<![\w/.])(?:otxgraph|benchmarks|examples|tests)/[\w./]*", span):
            assert (ROOT / path).exists() or path in written, span


def test_the_readme_lists_every_page():
    assert {f"docs/{page}" for page in PAGES[1:]} <= set(README.links)


def test_the_architecture_page_places_every_module():
    named = {span.split("/")[0] for span in Page(ROOT / "docs/architecture.md").spans}
    parts = {path.relative_to(ROOT / "otxgraph").parts[0] for path in ROOT.glob("otxgraph/**/*.py")}
    assert {part for part in parts if not part.startswith("_")} <= named


def test_every_benchmark_is_named_beside_its_figures():
    scripts = [f for f in (ROOT / "benchmarks").glob("*.py") if "__main__" in f.read_text("utf-8")]
    assert scripts and not [f.name for f in scripts if f"benchmarks/{f.name}" not in WHOLE]


def test_every_flag_is_explained():
    named = set(re.findall(r"(?<![\w-])--?[\w-]+", WHOLE))
    options = [flag for command in commands() for flag in command.params if flag.opts[0][0] == "-"]
    assert options and not {flag.opts[0] for flag in options if named.isdisjoint(flag.opts)}


def test_every_public_name_and_json_key_is_listed(encoder_run):
    listed = set(re.findall(r"`(\w+)", WHOLE))
    assert all(getattr(otxgraph, name) for name in otxgraph.__all__)
    assert {*otxgraph.__all__, *encoder_run[0].to_dict()} - {"schema"} <= listed
