"""Files that version 0.1 wrote. They are never made again: every release must open them."""

import gzip
import json
import re

import msgspec
import pytest

import otxgraph
from otxgraph.analysis.compare.baseline import from_baseline, to_baseline
from otxgraph.capture.baseline import read_baseline, write_baseline
from otxgraph.capture.file import read_capture
from tests.compatibility.surface import capture_records
from tests.support import DATA, ROOT, command

VARIED, BASELINE = DATA / "varied-cpu.capture.json.gz", DATA / "varied-cpu.baseline.json"


def assert_holds(found, saved, path="", rel=0):
    """Everything in ``saved`` is in ``found``, which may have more keys."""
    if isinstance(found, msgspec.Struct):
        found = {f.encode_name: getattr(found, f.name) for f in msgspec.structs.fields(found)}
    if isinstance(saved, dict):
        assert saved.keys() <= found.keys(), path
        for key, value in saved.items():
            assert_holds(found[key], value, f"{path}.{key}", rel)
    elif isinstance(saved, list):
        for index, pair in enumerate(zip(found, saved, strict=True)):
            assert_holds(*pair, f"{path}[{index}]", rel)
    else:
        assert found == (pytest.approx(saved, rel) if rel and type(saved) is float else saved), path


@pytest.mark.parametrize("name", ["varied-cpu", "failing-cpu", "encoder-cuda"])
def test_a_capture_opens_whole(name):
    file = DATA / f"{name}.capture.json.gz"
    saved = json.loads(gzip.decompress(file.read_bytes()))
    assert saved.pop("version") == 1
    assert_holds(read_capture(file), saved)


def test_a_capture_still_says_what_it_said(tmp_path):
    """Gains are derived, and may move with the estimator. What they are gains of may not."""
    done = command("report", VARIED, "-o", tmp_path, "--json")
    result = json.loads(done.stdout)
    gains = {row["kind"]: row for row in result["gains"]}
    assert {(*row["optimizers"], row["sites"]) for row in gains.values()} == {
        ("DivMulFusion", 1),
        ("EliminateIdentity", 1),
        ("GemmActivationFusion", 1),
        ("MatMulAddFusion", 1),
        ("NchwcTransformer", 2),
    }
    assert gains["NCHWc Conv"]["verdict"] == "slower"
    summed = sum(row["gain_us"] for row in gains.values()) + result["remainder_us"]
    assert summed == pytest.approx(result["total"]["gain_us"])
    assert [row["nodes"] for row in result["levels"]] == [15, 12, 11, 13, 13]
    assert [miss["blocker"]["code"] for miss in result["missed"]] == ["pattern", "graph_output"]
    assert [row["same_outputs"] for row in result["what_if"][:2]] == [False, True]
    assert [row["differing"] for row in result["dataset"]["levels"]] == [0, 3, 3, 3, 3]
    assert (result["outputs"]["verdict"], bool(result["ablation"])) == ("differs", True)
    assert "NCHWc Conv" in (tmp_path / "report.html").read_text("utf-8")


def test_a_captured_failure_is_still_reported(tmp_path):
    done = command("report", DATA / "failing-cpu.capture.json.gz", "-o", tmp_path)
    assert "Level basic fails" in done.stdout


def test_a_baseline_opens_whole(tmp_path):
    """It keeps rounded times, so those survive another writing only nearly."""
    again = write_baseline(
        to_baseline(from_baseline(read_baseline(BASELINE))), tmp_path / "again.json"
    )
    found, saved = (json.loads(file.read_bytes()) for file in (again, BASELINE))
    assert saved.pop("version") == 1
    assert_holds(found["timing_us"], saved.pop("timing_us"), rel=0.01)
    assert_holds(found, saved)


def test_a_baseline_still_gates():
    result = otxgraph.compare(BASELINE, VARIED, fail_on=["lost-fusion"]).to_dict()
    assert [gate["status"] for gate in result["gates"]] == ["pass"]
    assert (result["lost"], result["gained"]) == ([], [])
    assert result["a"]["fusions"] == result["b"]["fusions"]
    assert sorted(result["a"]["fusions"].values()) == [1, 1, 2]


def test_the_page_on_the_capture_has_every_field_and_no_other():
    page = (ROOT / "docs" / "capture.md").read_text("utf-8")
    records = re.findall(r"^- \*\*(\w+)\*\*: (.*?)(?=^-|\Z)", page, re.M | re.S)
    documented = {name: dict(re.findall(r"`(\w+)`(\\\*)?", fields)) for name, fields in records}
    assert documented == {
        name: {field.encode_name: "\\*" * field.required for field in fields}
        for name, fields in capture_records().items()
    }
