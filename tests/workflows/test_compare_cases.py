"""The samples of what `compare` must not get wrong."""

import pytest

import otxgraph
from tests.support import parse, save, shared
from tests.workflows.pairs import QUICK

pytestmark = pytest.mark.slow


def compared(case, other="other.onnx", **options):
    folder = shared(f"faults/{case}")
    if (folder / "inputs.npz").exists():
        options["inputs"] = folder / "inputs.npz"
    return otxgraph.compare(folder / "model.onnx", folder / other, **QUICK, **options).to_dict()


def statuses(result):
    return [gate["status"] for gate in result["gates"]]


def changes(result):
    return [row["kind"] for row in result["gains"] if row["cause"] != "kernel"]


def test_a_changed_attribute_is_named():
    result = compared("compare_attribute_change_unnamed")
    assert [row["kind"] for row in result["gains"]] == ["MatMulNBits: accuracy_level 4 to unset"]


@pytest.mark.parametrize("case", ["compare_fp16_outputs_unjudged", "compare_tiny_outputs_pass"])
def test_wrong_outputs_fail_the_gate(case):
    assert statuses(compared(case, fail_on="outputs")) == ["fail"]


def test_tiny_outputs_do_not_match_zeros_in_a_baseline(tmp_path):
    text = "g (float[64] x) => (float[64] y) {{ c = Constant<value_float={}>() y = Mul(x, c) }}"
    tiny, zero = (save(tmp_path, parse(text.format(c)), f"{c}.onnx") for c in ("0.000001", "0.0"))
    otxgraph.save_baseline(tiny, tmp_path / "base.json", **QUICK)
    for model, status in ((tiny, "pass"), (zero, "fail")):
        result = otxgraph.compare(tmp_path / "base.json", model, fail_on="outputs", **QUICK)
        assert list(result.gates.status) == [status]


def test_a_fusion_that_quantization_broke_up_is_lost():
    result = compared("compare_gate_misses_lost_fusion", fail_on="lost-fusion")
    assert [(row["kind"], row["sites"]) for row in result["lost"]] == [("FusedConv (LeakyRelu)", 3)]
    assert statuses(result) == ["fail"]


def test_a_fusion_that_gave_way_to_a_larger_one_is_not_lost():
    result = compared("compare_int8_false_cost", fail_on="lost-fusion")
    assert changes(result) == ["MatMul and BiasGelu to DynamicQuantizeMatMul and Gelu"]
    assert result["lost"] == [] and statuses(result) == ["pass"]


def test_a_lost_fusion_is_set_against_all_that_replaced_it():
    lost = compared("compare_lost_fusion_shown_as_gain")["lost"][0]
    assert lost["sites"] == 4 and "ConvInteger" in lost["instead"]
    assert lost["gain_us"] < 0


def test_layers_are_paired_with_themselves():
    folder = shared("faults/compare_pairs_wrong_layers")
    pair = otxgraph.explain(
        folder / "model.onnx", folder / "other.onnx", **QUICK
    )._analysis.capture.pair
    products = {now: was for now, was in pair.kept.items() if "MatMul" in was}
    assert len(products) == 18 and all(now == was for now, was in products.items())
    assert sum(site.kind.endswith("to Attention") for site in pair.sites) == 6


def test_the_blocker_is_that_of_the_lost_fusion():
    result = compared("compare_wrong_blocker")
    (lost,) = result["lost"]
    assert (lost["kind"], lost["sites"], result["gained"]) == ("QLinearConv", 3, [])
    assert "A Relu stands between" in lost["blocker"]["message"]
    assert "disable_quant_qdq" not in lost["remedy"]


def test_a_file_in_ort_s_format_is_held_against_its_source():
    result = compared("ort_format_refused", "other.ort", fail_on="outputs")
    assert statuses(result) == ["pass"] and result["total"]["after_us"] > 0
    assert all(row["blocker"]["code"] == "session" for row in result["lost"])


def test_a_fusion_that_the_session_disables_says_so():
    options = {}, {"disabled_optimizers": ["BiasGeluFusion"]}
    result = otxgraph.compare("example:encoder", session_options=options, **QUICK).to_dict()
    (lost,) = result["lost"]
    assert lost["blocker"]["message"] == "Its session disables BiasGeluFusion."
    assert (lost["sites"], lost["remedy"]) == (3, None)


def test_a_model_in_onnx_s_json_form_is_no_capture(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    files = [save(tmp_path, model, name) for name in ("model.onnx", "model.json")]
    assert statuses(otxgraph.compare(*files, fail_on="outputs", **QUICK).to_dict()) == ["pass"]
