"""`explain A B` as users run it: its result, its advice, its files and its terminal."""

import json
import os

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import otxgraph
from tests.support import command, parse, save, unavailable
from tests.workflows.pairs import QUICK, SHORT, example, matched, to_int8

pytestmark = pytest.mark.slow


def test_the_rows_and_the_remainder_sum_to_the_total(int8_run):
    result = int8_run.result
    assert list(result.levels.level) == ["before", "after"]
    explained = result.gains.gain_us.sum() + result.remainder.gain_us
    assert explained == pytest.approx(result.total.gain_us)
    assert len(result.gains) < 8 and result.gains.sites.sum() == len(result.rewrites)
    pair = result.to_dict()["pair"]
    assert pair["unmatched_before_us"] == pair["unmatched_after_us"] == 0
    assert (pair["precision"], pair["argument"]) == ("quantized", "nodes_to_exclude")


def test_each_rewrite_has_its_module_and_its_errors(int8_run):
    rewrites = int8_run.result.rewrites.set_index("scope")
    assert {"layer.1/attention", "layer.1/mlp/up", "layer.2/mlp/down"} <= set(rewrites.index)
    assert rewrites.own_sqnr_db[rewrites.kind.str.contains("Quantize")].between(25, 70).all()
    last = rewrites.loc["layer.2/mlp/down"]
    assert last.total_sqnr_db < last.own_sqnr_db


def test_the_saved_capture_gives_the_same_result(int8_run):
    assert otxgraph.open_capture(int8_run.directory).to_dict() == int8_run.result.to_dict()
    done = command("compare", int8_run.directory, int8_run.model)
    assert done.exit_code == 2 and "compares two models already" in done.stderr


def test_the_terminal_leads_with_the_time_and_then_the_error(int8_run):
    lines = command("report", int8_run.directory).stdout.splitlines()
    time, error = (
        next(i for i, line in enumerate(lines) if word in line) for word in ("B's", "Error:")
    )
    assert min(time, error) < 8 and lines[error - 1].startswith("Time:")
    text = " ".join(lines)
    assert "nodes_to_exclude=['/" in text and "generated inputs, which can mislead" in text


def test_the_quantizer_given_the_list_recovers_about_what_was_promised(int8_run):
    pair = int8_run.result.to_dict()["pair"]
    kept = [row for row in pair["keep_in_float32"] if {*row["nodes"]} <= {*pair["nodes_to_keep"]}]
    assert 0 < len(kept) < len(pair["keep_in_float32"])
    better = to_int8(int8_run.model, "better.onnx", nodes_to_exclude=pair["nodes_to_keep"])
    found = matched(int8_run.model, better, dims=SHORT).pair.output_sqnr_db
    assert found > pair["output_sqnr_db"] + 1.5
    assert found == pytest.approx(kept[-1]["output_sqnr_db"], abs=1.5)


def test_the_first_overflow_is_named_and_the_converter_given_it_avoids_it(tmp_path):
    text = """g (float[4,32] x) => (float[4,32] y) {
        a = MatMul(x, u) b = Abs(a) c = MatMul(b, large) d = Log(c) y = MatMul(d, u) }"""
    model = parse(text, u=(32, 32), large=np.full((32, 32), 4e3, "f"))
    a, given = save(tmp_path, model), {"x": np.ones((4, 32), "f")}

    def explained(blocked):
        half = convert_float_to_float16(onnx.load(a), keep_io_types=True, node_block_list=blocked)
        return otxgraph.explain(a, save(tmp_path, half, "half.onnx"), inputs=given, **QUICK)

    pair = explained([]).to_dict()["pair"]
    assert pair["overflow"]["node"] == "c" and pair["overflow"]["largest"] > 4e6
    assert pair["argument"] == "node_block_list" and not pair["generated_inputs"]
    assert explained(pair["nodes_to_keep"]).to_dict()["pair"]["overflow"] is None


def test_two_sets_of_options_on_one_model(tmp_path):
    files = [tmp_path / name for name in ("a.json", "b.json")]
    files[0].write_text("{}")
    files[1].write_text(
        json.dumps({"config_entries": {"optimization.enable_gelu_approximation": "1"}})
    )
    flags = "--provider cpu --threads 1 --budget 0 --json".split()
    twice = [word for file in files for word in ("--session-options", file)]
    done = command("explain", "example:encoder", *twice, *flags, "-o", tmp_path / "out")
    result = json.loads(done.stdout)
    assert [(row["kind"], row["sites"]) for row in result["gains"]] == [("BiasGelu to FastGelu", 3)]
    assert all("GeluApproximation" in row["optimizers"] for row in result["rewrites"])
    assert all(50 < row["own_sqnr_db"] < 90 for row in result["rewrites"])


def test_two_providers_are_timed_by_profiles(tmp_path):
    if not (python := os.environ.get("OTXGRAPH_WEBGPU_PYTHON")):
        unavailable("set OTXGRAPH_WEBGPU_PYTHON to a Python with onnxruntime-webgpu")
    text = "g (float[8,64] x) => (float[8,64] y) { h = MatMul(x, w) y = Softmax(h) }"
    model = save(tmp_path, parse(text, w=(64, 64)))
    result = otxgraph.explain(model, provider=["cpu", "webgpu"], python=[None, python], budget=0)
    assert "the same MatMul" in list(result.gains.kind)
    assert set(result.gains.method) == {"profile"} and result.outputs_verdict == "same"


def test_what_explains_one_model_is_refused_for_two(tmp_path):
    model = example(tmp_path)
    done = command("explain", model, model, "--ablate")
    assert done.exit_code == 2 and "explain one model's levels" in done.stderr
