"""Every example of the manual runs. docs/development.md says how to write one."""

import functools
import inspect
import os
import re
import sys

import pytest

import otxgraph
from otxgraph.browser import packages
from otxgraph.browser.chromium import Browser
from otxgraph.model.suite import list_cases
from tests.docs.exemptions import REASONS
from tests.docs.pages import PAGES, Block
from tests.docs.reader import Reader, plain_words
from tests.support import ROOT, unavailable


@pytest.fixture
def reader(tmp_path, monkeypatch, capfd):
    """In an empty folder, with trtexec's stand-in, and with long jobs cut short."""
    monkeypatch.chdir(tmp_path)
    trtexec = tmp_path / ".bin" / "trtexec"
    trtexec.parent.mkdir()
    trtexec.write_text(f"#!{sys.executable} -S\n{(ROOT / 'tests/trt/stand_in.py').read_text()}")
    trtexec.chmod(0o755)
    monkeypatch.setenv("PATH", f"{trtexec.parent}{os.pathsep}{os.environ['PATH']}")

    for name in otxgraph.__all__:
        function = getattr(otxgraph, name)
        if inspect.isfunction(function) and "budget" in inspect.signature(function).parameters:
            monkeypatch.setattr(otxgraph, name, _without_budget(function), raising=False)
    monkeypatch.setattr("otxgraph.runtime.benchmark._MIN_REPLICATES", 2)
    monkeypatch.setattr("otxgraph.workflows.conformance.list_cases", lambda k: list_cases(k)[::80])
    return Reader(capfd)


def _without_budget(function):
    return functools.wraps(function)(lambda *a, **named: function(*a, **named | {"budget": 0}))


def _require_browser():
    try:
        packages.ort_web(packages.ORT_WEB_VERSION)
        with Browser():
            pass
    except otxgraph.OtxgraphError as error:
        unavailable(str(error))


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=str)
def test_the_examples_of_a_page_run(page, reader):
    for block in page.blocks:
        if block.language == "sh" and "otxgraph web" in block.text:
            _require_browser()
        try:
            reader.follow(block)
        except Exception as error:
            error.add_note(f"In the block at {block.place}.")
            raise


@pytest.mark.parametrize(
    ("language", "text", "message"),
    [
        ("sh", "otxgraph explian example:cnn", "no command explian"),
        ("sh", "otxgraph clusters absent.onnx", "no such file"),
        ("sh", "otxgraph explain example:cnn --provider cuda --fast", "No such option"),
        ("sh", "otxgraph explain example:cnn --provider cuda --threads many", "not a valid"),
        ("sh", "pip install '.[gpu]'", "no such extra"),
        ("sh", "make", "add to exemptions"),
        ("python", "import otxgraph; otxgraph.load('absent.onnx')", "no such file"),
        ("output", "Done", "was not printed"),
        ("json", "{", "truncated"),
        ("", "otxgraph doctor", "fence it as"),
    ],
)
def test_a_wrong_example_fails(language, text, message, reader):
    with pytest.raises(Exception, match=message):
        reader.follow(Block("here", language, None, text))


@pytest.mark.parametrize("pattern", REASONS, ids=REASONS.values())
def test_every_exemption_is_in_use(pattern):
    shell = [block for page in PAGES for block in page.blocks if block.language == "sh"]
    lines = [" ".join(plain_words(words)) for block in shell for words in block.commands()]
    assert any(re.search(pattern, line) for line in lines)
