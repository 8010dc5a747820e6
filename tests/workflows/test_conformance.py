import json
import shutil
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx.backend.test.runner
import pytest
from click.testing import CliRunner
from onnx.backend.test.case.test_case import TestCase

import otxgraph
from otxgraph.cli.group import group
from otxgraph.runtime.refusals import refusal
from otxgraph.workflows import conformance
from tests.support import parse, save
from tests.workflows.faults import A_B, DIV_MUL, INTEGERS, ONE, require_div_mul

X = np.float32([1, 2, 3])
NEG = "g (float[3] x) => (float[3] y) { y = Neg(x) }"


def case(name, model, inputs, outputs):
    return TestCase(name, name, None, None, model, [(inputs, outputs)], "node", 1e-3, 1e-7)


@pytest.fixture
def cases(monkeypatch):
    """One case of each sort, since a given onnx and ORT need not have them all."""
    require_div_mul()
    integers, least = parse(INTEGERS, **ONE), np.int64([-(2**63)] * 3)
    loop = f"""g (int64 a, int64 b, float[3] x) => (float[3] z) {{ {DIV_MUL} z = Loop(y, , x)
      <body = f (int64 i, bool c, float[3] v) => (bool d, float[3] w)
        {{ d = Identity(c) w = Neg(v) }}> }}"""
    made = [
        case("test_crash", integers, [-np.ones(3, np.int64), least], [least]),
        case("test_hang", parse(loop, **ONE), [np.int64(2), np.int64(2**62), X], [X]),
        case("test_broken", integers, list(A_B.values()), [np.zeros(3, np.int64)]),
        case("test_right<&\x01>", parse(NEG), [X], [-X]),
        case("test_wrong", parse(NEG), [X], [X]),
        case("test_new", parse(NEG, opset=999), [X], [-X]),
        case("test_random", parse(NEG.replace("Neg", "RandomNormalLike")), [X], [X]),
        case("test_unwanted", parse(NEG), [X], [X]),
        TestCase("test_remote", "m", "https://example.invalid/m", None, None, None, "real", 0, 0),
    ]
    monkeypatch.setattr(conformance, "list_cases", lambda kinds: made)
    for module in (urllib.request, onnx.backend.test.runner):
        monkeypatch.setattr(module, "urlretrieve", lambda *_: pytest.fail("it went online"))
    return made


def command(*arguments):
    return CliRunner().invoke(group, ["conformance", "--provider", "cpu", *map(str, arguments)])


@pytest.mark.slow
def test_each_case_is_sorted_and_a_crash_ends_nothing(cases, tmp_path):
    ran = command("--exclude", "unwanted|hang", "-o", tmp_path, "--json")
    result = json.loads(ran.stdout)
    assert ran.exit_code == 1 and result == json.loads((tmp_path / "conformance.json").read_text())
    found = {each["name"].removeprefix("test_"): each for each in result["cases"]}
    crash = found.pop("crash")
    if "x86" in result["environment"]["system"]:  # Where the division traps.
        assert (crash["outcome"], crash["levels"]["all"]["status"]) == ("broken", "crash")
    assert {name: each["outcome"] for name, each in found.items()} == {
        "hang": "excluded",
        "broken": "broken",
        "right<&\x01>": "passes",
        "wrong": "wrong",
        "new": "unsupported",
        "random": "random",
        "unwanted": "excluded",
        "remote": "excluded",
    }
    assert all(each["reason"] for each in found.values() if each["outcome"] != "passes")
    assert (found["broken"]["first_level"], found["broken"]["culprits"]) == (
        "basic",
        ["DivMulFusion"],
    )

    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (root.get("tests"), root.get("skipped")) == ("9", "5")
    assert len(root.findall(".//failure")) == int(root.get("failures")) >= 2
    assert "DivMulFusion" in root.find(".//testcase[@name='test_broken']/failure").text

    saved = tmp_path / "broken" / "test_broken"
    again = otxgraph.check(saved / "model.onnx", inputs=saved / "inputs.npz", provider="cpu")
    assert again.culprits == ["DivMulFusion"]


@pytest.mark.slow
def test_a_hang_ends_nothing(cases):
    result = otxgraph.conformance(include=["hang", "right"], provider="cpu", timeout=1)
    assert result.cases[["outcome", "all"]].values.tolist() == [
        ["broken", "hang"],
        ["passes", "pass"],
    ]


def test_a_case_is_fetched_when_asked(tmp_path, monkeypatch):
    data = tmp_path / "m" / "test_data_set_0"
    data.mkdir(parents=True)
    save(data.parent, parse(NEG))
    for name, array in (("input_0.pb", X), ("output_0.pb", -X)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / name)
    url = Path(shutil.make_archive(tmp_path / "m", "gztar", tmp_path, "m")).as_uri()
    remote = TestCase("test_remote", "m", url, None, None, None, "real", 0, 0)
    monkeypatch.setattr(conformance, "list_cases", lambda kinds: [remote])
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path / "cache"))
    assert json.loads(command("--download", "--json").stdout)["counts"]["passes"] == 1


@pytest.mark.slow
def test_the_installed_suite(tmp_path):
    pattern = "^test_(gemm|if|sequence_|training_dropout$|adam$|cast_FLOAT_to_BFLOAT16$)"
    ran = command("--include", pattern, "--junit", tmp_path / "a" / "results.xml")
    assert ran.exit_code == 0 and "Passes at every level" in ran.stdout
    root = ElementTree.parse(tmp_path / "a" / "results.xml").getroot()
    assert [suite.get("name") for suite in root] == ["onnx.node", "onnx.simple"]
    skipped = {c.get("name"): s.get("message") for c in root.iter("testcase") for s in c}
    assert skipped["test_training_dropout"].startswith("random")
    assert skipped["test_adam"].startswith("unsupported: no operator")
    assert int(root.get("tests")) - len(skipped) > 20


def test_a_real_model_that_onnx_ships():
    result = otxgraph.conformance(kinds="real", include="squeezenet", provider="cpu")
    assert result.counts["passes"] == len(result.cases) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--include", "*conv"], "--include *conv: is not a regular expression"),
        (["--kind", "simple", "--include", "nothing"], "No case is left to run"),
        (["--kind", "nodes"], "--kind nodes: onnx"),
        (["--junit", "."], "is a directory"),
    ],
)
def test_bad_arguments(arguments, message):
    ran = command(*arguments)
    assert ran.exit_code == 2 and message in ran.stderr


def test_an_error_is_no_refusal():
    assert refusal("Status Message: indices element out of data bounds, idx=9") is None
    assert refusal("was false. Layout 1 is not supported. Use 0") == "Layout 1 is not supported"
