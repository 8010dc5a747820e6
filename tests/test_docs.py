import re

import pytest

import otxgraph
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_examples_run(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


def test_every_public_name_and_json_key_is_listed(encoder_run):
    listed = set(re.findall(r"`(\w+)", "".join(page.read_text("utf-8") for page in PAGES)))
    assert all(getattr(otxgraph, name) for name in otxgraph.__all__)
    assert {*otxgraph.__all__, *encoder_run[0].to_dict()} - {"schema"} <= listed
