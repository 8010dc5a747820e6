import json
import os

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import otxgraph
from otxgraph.cli.group import group
from otxgraph.model.examples import build_example
from tests.support import cli, parse, save, unavailable
from tests.workflows.exports import ROOT_NODE, exposed

pytestmark = pytest.mark.slow

QUICK = "--provider", "cpu", "--threads", 1, "--dim", "sequence=16", "--budget", 0


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("baseline") / "encoder.json"
    done = cli("compare", "example:encoder", "--save-baseline", path, *QUICK)
    assert done.returncode == 0, done.stderr
    return path


def test_a_blocked_fusion_fails_the_gate_and_names_the_node(baseline, tmp_path):
    model = save(tmp_path, exposed())
    gates = "--fail-on", "lost-fusion", "--fail-on", "outputs"
    done = cli("compare", baseline, model, *gates, "--budget", 0, "-o", tmp_path)
    assert done.returncode == 1, done.stderr
    result = json.loads((tmp_path / "compare.json").read_text())
    (lost,) = result["lost"]
    assert (lost["blocker"]["code"], lost["blocker"]["node"]) == ("graph_output", ROOT_NODE)
    assert [gate["status"] for gate in result["gates"]] == ["fail", "pass"]
    assert result["comparable"] and result["b"]["inputs"] == result["a"]["inputs"]
    pages = [(tmp_path / f"compare.{kind}").read_text("utf-8") for kind in ("html", "md")]
    assert all(ROOT_NODE in text for text in (done.stdout, *pages))
    assert baseline.stat().st_size < 20_000


def test_the_assertion_catches_a_changed_weight(baseline, tmp_path):
    model = build_example("encoder")
    weight = model.graph.initializer[-1]
    weight.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 2, weight.name)
    )
    with pytest.raises(AssertionError, match=r"^Gate outputs FAILED.*hidden_state"):
        otxgraph.assert_no_regression(baseline, save(tmp_path, model))


def test_a_capture_and_a_baseline_compare_without_running(baseline, encoder_run):
    with pytest.warns(UserWarning, match="slower=5% was not judged.*input shapes"):
        result = otxgraph.assert_no_regression(
            encoder_run[1], baseline, ["lost-fusion", "slower=5%"]
        )
    assert result.lost.empty and result.gained.empty and result.total is None


def test_live_sides_are_interleaved_and_a_heavier_kernel_is_blamed(tmp_path):
    def model(width):
        text = "g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, u) y = MatMul(h, v) }"
        return save(tmp_path, parse(text, u=(64, width), v=(width, 64)), f"{width}.onnx")

    gates = ["lost-fusion", "outputs"]
    result = otxgraph.compare(
        model(8), model(4096), fail_on=gates, dims={"N": 256}, provider="cpu", threads=1, budget=0
    )
    record = result.to_dict()
    assert record["interleaved"] and list(result.gates.status) == ["pass", "fail"]
    assert record["total"]["after_us"] > 5 * record["total"]["before_us"]
    assert list(result.gains.kind) == ["MatMul: weights 64x8 to 64x4096"]
    latencies = [record["total"][key] for key in ("before_us", "after_us")]
    assert [record[side]["latency_us"] for side in "ab"] == pytest.approx(latencies)
    explained = result.gains.gain_us.sum() + record["remainder"]["gain_us"]
    assert explained == pytest.approx(result.total.gain_us)


def two_heads(folder, name, half=False, outputs="y z", scale=1.0):
    """``outputs`` has y and z, or p and q for them."""
    first, second = ("y", "z") if "y" in outputs else ("p", "q")
    kind, dtype = (10, np.float16) if half else (1, np.float32)
    text = f"""g (float[64,64] x) => ({", ".join(f"float[64,64] {n}" for n in outputs.split())}) {{
        c = Cast<to={kind}>(x) h = MatMul(c, w) t = Tanh(h) s = Sigmoid(h)
        {first} = Cast<to=1>(t) {second} = Cast<to=1>(s) }}"""
    weight = scale * np.random.default_rng(0).standard_normal((64, 64))
    return save(folder, parse(text, w=weight.astype(dtype)), name)


def outputs_of(a, b):
    result = otxgraph.compare(a, b, fail_on="outputs", provider="cpu", threads=1, budget=0)
    return result.passed, list(result.to_dict()["outputs"]["differences"])


@pytest.mark.parametrize("outputs, scale", [("p q", 1.0), ("q p", 1.0), ("q p", 1.5)])
def test_a_float16_copy_with_renamed_outputs_fails_only_if_wrong(tmp_path, outputs, scale):
    original = two_heads(tmp_path, "a.onnx")
    copy = two_heads(tmp_path, "b.onnx", True, outputs, scale)
    assert outputs_of(original, copy) == ((True, []) if scale == 1 else (False, ["y", "z"]))


def test_the_float16_copy_may_be_either_side_and_a_baseline(tmp_path):
    original, copy = two_heads(tmp_path, "a.onnx"), two_heads(tmp_path, "b.onnx", True, "q p")
    assert outputs_of(copy, original) == (True, [])
    for model in (original, copy):
        otxgraph.save_baseline(model, f"{model}.json", provider="cpu", threads=1, budget=0)
    assert outputs_of(f"{original}.json", copy) == (True, [])
    assert outputs_of(f"{copy}.json", f"{original}.json") == (True, [])


def test_each_side_runs_its_own_ort_and_provider(tmp_path):
    python = os.environ.get("OTXGRAPH_WEBGPU_PYTHON")
    if not python:
        unavailable("OTXGRAPH_WEBGPU_PYTHON is not set")
    text = "g (float[4,8] x) => (float[4,8] y) { h = Gemm(x, w) y = Relu(h) }"
    model = save(tmp_path, parse(text, w=(8, 8)))
    result = otxgraph.compare(model, python=python, provider=("cpu", "webgpu"), budget=0).to_dict()
    a, b = (result[side]["environment"] for side in "ab")
    assert a["ort_version"] != b["ort_version"] and b["provider"] == "WebGpuExecutionProvider"
    assert [(row["kind"], row["blocker"]["code"]) for row in result["lost"]] == [
        ("FusedGemm (Relu)", "provider")
    ]
    assert result["outputs"]["verdict"] == "same"


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["example:cnn"], "nothing to compare"),
        (["example:cnn", "example:cnn", "--fail-on", "slower=5"], "percent sign"),
        (
            ["example:cnn", "--save-baseline", "notes.txt"],
            "notes.txt: exists and is not a baseline",
        ),
        (["gone.json", "example:cnn"], "gone.json: no such file"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    done = CliRunner().invoke(group, ["compare", *arguments])
    assert done.exit_code == 2 and words in done.stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
