import json
import os
from unittest.mock import patch

import numpy as np
import onnxruntime as ort
import pytest

import otxgraph
from otxgraph.analysis.diff.rewrites import Step
from otxgraph.capture.file import read_capture
from otxgraph.report.words import explain as words
from tests.support import parse, save, unavailable

pytestmark = pytest.mark.slow


def explain(folder, model, **options):
    return otxgraph.explain(
        save(folder, model), provider="cpu", threads=1, budget=0, output_dir=folder, **options
    )


def assert_every_node_was_timed(folder):
    for replicate in read_capture(folder).replicates:
        for profile in replicate.profiles.values():
            assert profile.unmapped_us == 0
            assert min(profile.calls) == 1


def test_the_contract(encoder_run):
    result = json.loads(json.dumps(encoder_run[0].to_dict(), allow_nan=False))
    assert result["schema"] == 1
    assert [row["level"] for row in result["levels"]] == [
        "disable",
        "basic",
        "extended",
        "layout",
        "all",
    ]
    assert {row["kind"]: row["sites"] for row in result["gains"]} == {
        "BiasGelu": 3,
        "FusedMatMul": 3,
        "LayerNormalization": 1,
        "SkipLayerNormalization": 6,
    }
    explained = sum(row["gain_us"] for row in result["gains"])
    assert explained + result["remainder_us"] == pytest.approx(result["total"]["gain_us"])
    assert sum(site["gain_us"] for site in result["rewrites"]) == pytest.approx(explained)
    for row in (result["total"], *result["gains"], *result["rewrites"]):
        assert row["low_us"] < row["gain_us"] < row["high_us"]
    assert result["assumed"] == {"batch": 1, "sequence": 128}
    assert result["outputs"]["verdict"] == "same"
    assert sum(row["sites"] for row in result["ablation"]) == 13
    assert (result["kernel_source"], result["gains"][0]["kernel_before_us"]) == (None, None)
    assert_every_node_was_timed(encoder_run[1])


def test_tables_and_graphs(encoder_run):
    result = encoder_run[0]
    assert list(result.levels.nodes) == [164, 164, 78, 78, 78]
    assert len(result.clusters) == 24
    assert (result.clusters[["before_us", "after_us"]] > 0).all().all()
    assert result.kernels.empty
    edges = result.graph("all").out_edges("/layer.0/mlp/up/MatMul", data="shape")
    assert [shape for _, _, shape in edges] == [(1, 128, 512)]


def test_generated_names_are_matched_in_every_session(tmp_path):
    """ORT numbers its ReorderOutput nodes differently in each process."""
    body = " ".join(f"c{n} = Conv(x, w{n}) s{n} = Sin(c{n})" for n in range(6))
    text = (
        f"g (float[1,16,8,8] x) => (float[1,16,8,8] y) {{ {body} y = Sum(s0, s1, s2, s3, s4, s5) }}"
    )
    explain(tmp_path, parse(text, **{f"w{n}": (16, 16, 1, 1) for n in range(6)}))
    assert_every_node_was_timed(tmp_path)


def test_nodes_that_ort_inlines_without_names_are_timed(tmp_path):
    model = parse(
        "g (float[8] x) => (float[8] y) { a = Mish(x) b = Mish(a) y = Identity(b) }", opset=18
    )
    assert len(explain(tmp_path, model).graph("disable")) == 7
    assert_every_node_was_timed(tmp_path)


def test_functions_in_branches_are_fed_and_timed(tmp_path):
    text = """g (bool c, int64[9] ids) => (float[9,4] y) { y = If(c) <
      then_branch = t () => (float[9,4] r) { r = own.Look(table, ids) },
      else_branch = e () => (float[9,4] r) { a = own.Look(table, ids) r = Neg(a) }> }
    <domain: "own", opset_import: ["" : 17]> Look (t, i) => (o) { o = Gather(t, i) }"""
    model = parse(text, table=(2, 4))
    model.opset_import.add(domain="own", version=1)
    assert explain(tmp_path, model).to_dict()["inputs"][1]["values"] == "random below 2"
    capture = read_capture(tmp_path)
    calls = zip(
        capture.levels[0].graph.nodes, capture.replicates[0].profiles["disable"].calls, strict=True
    )
    assert {(node.op, node.branch) for node, count in calls if count} == {
        ("Gather", "then_branch"),
        ("If", None),
    }
    assert "--level disable" in otxgraph.clusters(tmp_path / "model.onnx").warnings[0]


def test_a_loop_body_is_counted_once_per_iteration(tmp_path):
    text = """g (float[64,64] x) => (float[64,64] y) {
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[64,64] v) => (bool d, float[64,64] r) {
        d = Identity(c) s = Sigmoid(v) r = Mul(v, s) }> }"""
    result = explain(tmp_path, parse(text, n=np.int64(5)))
    assert "QuickGelu" in list(result.gains.kind)
    capture = read_capture(tmp_path)
    calls = zip(
        capture.levels[0].graph.nodes, capture.replicates[0].profiles["disable"].calls, strict=True
    )
    assert {node.op: count for node, count in calls} == {
        "Identity": 5,
        "Sigmoid": 5,
        "Mul": 5,
        "Loop": 1,
    }


def test_a_model_that_is_left_alone_gains_exactly_nothing(tmp_path):
    result = explain(tmp_path, "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert (result.total, result.total.verdict) == (otxgraph.Estimate(0, 0, 0), "within_noise")
    assert result.gains.empty and "gain_us" in result.gains


def test_the_levels_are_diffed_once(tmp_path):
    with patch.object(Step, "__init__", autospec=True, side_effect=Step.__init__) as made:
        explain(tmp_path, "g (float[2] x) => (float[2] y) { i = Identity(x) y = Neg(i) }").to_dict()
    assert [call.args[0].target for call in made.call_args_list] == ["basic", "disable"]


def test_types_from_the_profile_do_not_change_the_rewrites(tmp_path):
    """ONNX infers no type for ORT's own Gelu, so only the saved capture shows an idle Cast."""
    body = "a = com.microsoft.Gelu(x) b = Cast<to = 1>(a) c = Sin(b) d = Sin(a) y = Add(c, d)"
    result = explain(tmp_path, f"g (float[2] x) => (float[2] y) {{ {body} }}")
    assert result.to_dict() == otxgraph.open_capture(tmp_path).to_dict()


def test_random_outputs_are_not_called_wrong(tmp_path):
    text = "g (float[9] x) => (float[9] y) { i = Identity(x) y = RandomNormalLike(i) }"
    assert explain(tmp_path, text).outputs_verdict == "nondeterministic"


def plain_ort(model, level, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel(level)
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(
        None, feed
    )


def test_a_wrong_rewrite_is_reported(tmp_path):
    model = parse(
        "g (int64[1] x, int64[1] z) => (int64[1] y) { r = Div(one, x) y = Mul(r, z) }",
        one=np.int64(1),
    )
    feed = {"x": np.array([2]), "z": np.array([10])}
    if plain_ort(model, 0, feed) == plain_ort(model, 1, feed):
        pytest.skip("this ORT no longer applies DivMulFusion to integers")
    result = explain(tmp_path, model, inputs=feed)._result
    assert words.outputs(result) == "Outputs change from level basic on: y, off by up to 5."
    assert "stay at level disable; `otxgraph check`" in words.next_step(result)


def test_a_level_that_fails_is_a_finding(tmp_path):
    text = "g (double[2] x) => (double[2] y) { a = Relu(x) y = Clip(a, low, high) }"
    model = parse(text, low=np.float64(-1), high=np.float64(6))
    try:
        plain_ort(model, 1, {"x": np.ones(2)})
    except Exception:
        result = explain(tmp_path, model)
    else:
        pytest.skip("this ORT fuses Relu and Clip in double precision")
    assert (result.failure.level, result.failure.stage, result.outputs_verdict) == (
        "basic",
        "create",
        "fails",
    )
    assert result.to_dict()["total"]["level"] == "disable"
    assert "Level basic fails" in (tmp_path / "report.html").read_text("utf-8")


def test_a_model_that_does_not_run_says_what_it_was_fed(tmp_path):
    model = parse("g (float[n] x) => (float[3,3] y) { y = Reshape(x, s) }", s=np.array([3, 3]))
    with pytest.raises(otxgraph.OtxgraphError, match=r"does not run.*\nIt was fed x 1\. .*--dim"):
        explain(tmp_path, model)


def test_sessions_that_do_not_fit_together_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr("otxgraph.runtime.machine.available_bytes", lambda: 1)
    result = explain(tmp_path, "g (float[2] x) => (float[2] y) { i = Identity(x) y = Neg(i) }")
    assert "one after another" in result.warnings[0]
    assert_every_node_was_timed(tmp_path)


def test_device_time_lands_on_nodes_with_webgpu():
    python = os.environ.get("OTXGRAPH_WEBGPU_PYTHON")
    if not python:
        unavailable(
            "set OTXGRAPH_WEBGPU_PYTHON to a Python with onnxruntime-webgpu, as .ci/run does"
        )
    result = otxgraph.explain("example:cnn", provider="webgpu", python=python, budget=0)
    assert result.to_dict()["kernel_source"] == "ort"
    assert (result.levels.unattributed_us < 0.01 * result.levels.kernel_us).all()
    folded = result.gains.set_index("kind").loc["BatchNormalization into NHWC Conv"]
    assert (folded.sites, folded.launches_before, folded.launches_after) == (7, 14, 7)
    # Ceilings that did not wait for the device would be hundreds of times too high.
    heaviest = max(result.to_dict()["roofline"], key=lambda row: row["flops"])
    assert heaviest["limit"] == "compute" and heaviest["of_ceiling"] > 0.03


def test_work_is_set_against_measured_ceilings(encoder_run):
    result = encoder_run[0].to_dict()
    up = next(r for r in result["roofline"] if r["node"] == "/layer.0/mlp/up/MatMul")
    assert (up["flops"], up["limit"]) == (2 * 128 * 128 * 512, "compute")
    assert (
        1e8 < result["ceilings"]["flops_per_s"] < 1e13
        and 1e8 < result["ceilings"]["bytes_per_s"] < 1e13
    )
    gelu = next(row for row in result["gains"] if row["kind"] == "BiasGelu")["mechanism"]
    assert (gelu["dispatches_before"], gelu["dispatches_after"]) == (18, 3)
    assert gelu["bytes_after"] == 3 * 4 * (2 * 128 * 512 + 512)
    ranked = encoder_run[0].clusters.dropna(subset="unfused_rank").sort_values("unfused_rank")
    assert ranked.unfused_us.is_monotonic_decreasing and len(ranked) > 6
