import numpy as np
import onnx
import pytest

import otxgraph
from otxgraph.analysis.latencies import Latencies
from otxgraph.capture.records import CONTROL, Replicate
from otxgraph.common.errors import WorkerError
from otxgraph.fusions import survey
from otxgraph.fusions.editor import Editor
from otxgraph.fusions.site import OFFLINE
from otxgraph.model.examples import encoder
from otxgraph.runtime.benchmark import NOT_INTERLEAVED
from otxgraph.runtime.client import Worker
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.runner import Runner, open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.advise import trials
from tests.plain_ort import graph_at
from tests.support import cli, parse, save

CPU = {"provider": "cpu", "threads": 1}
SKIP_NORM = """g (float[1,8,512] a, float[1,8,512] b) => (float[1,8,512] y) {
    s = Add(a, b) y = LayerNormalization(s, scale, bias) }"""
GELU = """g (float[B,8] x) => (float[B,8] y OUTPUTS) {
    q = Mul(x, c) e = Erf(q) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }"""


def gelu(outputs="", c=0.5**0.5):
    constants = {"c": np.float32(c), "one": np.float32(1), "half": np.float32(0.5)}
    return parse(GELU.replace("OUTPUTS", outputs), **constants)


def ops_of_plain_ort(path):
    return [node.op_type for node in graph_at(onnx.load(path), "ORT_ENABLE_ALL").node]


def skip_unless_ort_merges_quantizations(path):
    if ops_of_plain_ort(path).count("QuantizeLinear") > 1:
        pytest.skip("this ORT no longer merges the two quantizations")


@pytest.fixture
def scripted(monkeypatch):
    """Benchmarks in which the default takes 100 µs, and the others what is given for each."""

    def script(*latencies):
        benchmarks = []

        def measure(configurations, budget, **settings):
            us = latencies[min(len(benchmarks), len(latencies) - 1)]
            benchmarks.append([each.key for each in configurations])
            times = dict.fromkeys(benchmarks[-1], us) | {"default": 100, CONTROL: 100}
            samples = [{key: [t + n] for key, t in times.items()} for n in range(4)]
            return Latencies([Replicate(each) for each in samples], "default")

        monkeypatch.setattr(trials, "measure_latencies", measure)
        return benchmarks

    return script


@pytest.mark.network
def test_minilm(downloaded):
    missed = otxgraph.advise(downloaded(), timing=False, **CPU).missed
    found = set(missed[["optimizer", "code", "status", "sites"]].itertuples(index=False, name=None))
    assert found >= {
        ("AttentionFusion", "operand_order", "confirmed", 6),
        ("SkipLayerNormFusion", "shape", "confirmed", 12),
        ("SkipLayerNormFusion", "shape", "confirmed", 1),  # The positions, which are broadcast.
        ("MatMulAddFusion", "shape", "confirmed", 30),  # Six more biases are inside BiasGelu.
    }


@pytest.mark.slow
def test_the_encoders_remedies_make_attention_fire(scripted):
    scripted(120)
    result = otxgraph.advise("example:encoder", dims={"sequence": 16}, budget=1000, **CPU).to_dict()
    *here, elsewhere = result["missed"]
    assert elsewhere["optimizer"] == "BiasSoftmaxFusion"
    bounds = [miss["stake_us"] for miss in here]
    assert bounds == sorted(bounds, reverse=True) and bounds[0] > 0
    by_kind = {tuple(remedy["kinds"]): remedy for remedy in result["remedies"]}
    attention = by_kind["respell", "opset"]
    assert "AttentionFusion" in attention["fires"] and attention["nodes"] < result["default_nodes"]
    assert result["missed"][attention["misses"][0]]["optimizer"] == "AttentionFusion"
    assert (attention["outcome"], attention["advice"], attention["interface"]) == (
        "slower",
        "against",
        [],
    )
    assert "Input 'input_ids' takes only 1x16." in by_kind["fix_shapes",]["interface"]


def test_a_pipelines_layers_fuse_once_its_scaler_has_a_shape(tmp_path, scripted):
    text = """g (float[n,2] x) => (float[n,4] y) {
      s = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[3.0, 4.0]>(x)
      m = MatMul(s, w) a = Add(m, b) r = Relu(a) y = Softmax(r) }"""
    scripted(100)
    result = otxgraph.advise(save(tmp_path, parse(text, w=(2, 4), b=(1, 4)))).to_dict()
    assert {miss["remedy"] for miss in result["missed"]} == {
        "Declare the Scaler's output a matrix."
    }
    (remedy,) = (each for each in result["remedies"] if each["misses"])
    assert (remedy["nodes"], remedy["fires"]) == (3, ["MatMulAddFusion", "GemmActivationFusion"])


def test_int8_activations_with_two_consumers_keep_a_qdq_model_in_float(tmp_path, scripted):
    def pair(x, y):
        return f"{y}q = QuantizeLinear({x}, s, z) {y} = DequantizeLinear({y}q, s, z)"

    text = f"""g (float[4,8] x) => (float[4,8] y) {{ {pair("x", "a")} k = DequantizeLinear(w, s, z)
      m = MatMul(a, k) {pair("m", "b")} r = Add(a, b) {pair("r", "c")} y = Neg(c) }}"""
    model = save(tmp_path, parse(text, s=np.float32(0.25), z=np.int8(0), w=np.eye(8, dtype="i1")))
    if "QLinearMatMul" in ops_of_plain_ort(model):
        pytest.skip("this CPU takes int8 activations by default")
    scripted(50)
    result = otxgraph.advise(model).to_dict()
    misses = [miss for miss in result["missed"] if miss["optimizer"].startswith("QDQ")]
    found = {(miss["blocker"]["node"], miss["blocker"]["code"], miss["status"]) for miss in misses}
    assert found == {("m", "dtype", "confirmed"), ("r", "dtype", "confirmed")}
    cure = next(each for each in result["remedies"] if "uint8" in each["remedy"])
    assert "QDQSelectorActionTransformer" in cure["fires"] and cure["outcome"] == "faster"


def test_an_exact_edit_for_a_quantized_kernel_is_timed_but_not_recommended(tmp_path, scripted):
    text = """g (float[4,96] x) => (float[4,32] y) {
      w = DequantizeLinear<axis=0, block_size=48>(q, s) y = MatMul(x, w) }"""
    weights = np.random.default_rng(0).integers(-99, 99, (96, 32), dtype=np.int8)
    scripted(50)
    result = otxgraph.advise(save(tmp_path, parse(text, 21, q=weights, s=(2, 32)))).to_dict()
    (split,) = (each for each in result["remedies"] if each["misses"])
    assert (split["outcome"], split["advice"]) == ("unchecked", "none")
    assert split["gain_us"] == pytest.approx(50, rel=0.1) and "edit is exact" in split["detail"]
    assert any(each["config"] for each in result["remedies"])


def test_a_miss_in_a_branch_that_does_not_run_can_gain_nothing(tmp_path, scripted):
    branch = "g () => (float[64,512] e) {{ m = MatMul(x, w) e = {}(m) }}"
    text = f"""g (float[64,8] x, bool use_cache_branch) => (float[64,512] y) {{
      y = If<then_branch = {branch.format("Sin")}, else_branch = {branch.format("Cos")}>
        (use_cache_branch) }}"""
    scripted(100)
    ran, idle = otxgraph.advise(save(tmp_path, parse(text, w=(8, 512)))).to_dict()["missed"]
    assert "Sin" in ran["blocker"]["message"] and ran["stake_us"] > 0
    assert "Cos" in idle["blocker"]["message"] and idle["stake_us"] == 0


def test_inferred_shapes_let_skip_layer_norm_fire(tmp_path, scripted):
    scripted(50)
    text = """g (float[B,S,32] x) => (float[B,S,32] y) {
        h = Shape(x) n = Gather(h, one) t = Slice(table, zero, n, zero)
        e = Expand(t, h) s = Add(x, e) y = LayerNormalization(s, scale, bias) }"""
    weights = {"table": (512, 32), "scale": (32,), "bias": (32,)}
    path = save(tmp_path, parse(text, one=np.array([1]), zero=np.array([0]), **weights))
    tried = otxgraph.advise(path, budget=1000, **CPU).remedies
    (fires,) = tried[tried.kinds.map(["infer_shapes"].__eq__)].fires
    assert "SkipLayerNormFusion" in fires


def test_the_offline_optimizer_is_applied_with_its_own_weights(tmp_path, scripted):
    scripted(50)
    text = """g (float[B,S,512] a, float[B,L,512] b) => (float[B,S,S] y) {
        s = Add(a, b) n = LayerNormalization(s, scale, bias) t = Transpose<perm = [0, 2, 1]>(n)
        m = MatMul(n, t) y = Softmax(m) }"""
    path = save(tmp_path, parse(text, scale=(512,), bias=(512,)))
    with open_runner(path, RunOptions(**CPU)) as runner:
        editor = Editor(runner)
        tried = trials.Trials(editor, feed_for(runner, InputOptions()), 0)
        editor.tool_s = 0.001
        late = tried.prepare((OFFLINE,))
        assert late.outcome == "untimed" and "had not finished" in late.detail
        editor.tool_s = 300
        offline = tried.prepare((OFFLINE,))
    assert offline.validated and "SkipLayerNormalization" in [op for _, op, _ in offline.ops]


def test_a_remedy_that_changes_results_is_advised_against(tmp_path, scripted):
    benchmarks = scripted(50)
    result = otxgraph.advise(save(tmp_path, gelu(c=0.702)), **CPU)
    (row,) = result.remedies.to_dict("records")
    assert (row["outcome"], row["advice"], benchmarks) == ("changes_results", "against", [])
    assert row["detail"].startswith("Output 'y' is")


def test_undoing_a_wrong_rewrite_is_not_advised_against(tmp_path, scripted):
    scripted(130)
    text = """g (float[64] x) => (float[64] y) {
        q = QuantizeLinear(x, coarse, z) a = DequantizeLinear(q, coarse, z)
        p = QuantizeLinear(a, fine, z) y = DequantizeLinear(p, fine, z) }"""
    model = parse(text, coarse=np.float32(0.5), fine=np.float32(0.02), z=np.uint8(128))
    path = save(tmp_path, model)
    skip_unless_ort_merges_quantizations(path)
    result = otxgraph.advise(path, **CPU)
    assert any("changes the results" in warning for warning in result.warnings)
    row = result.remedies.set_index("remedy").loc["Disable DoubleQDQPairsRemover."]
    assert (row.outcome, row.advice) == ("slower", "none") and "restores" in row.detail


@pytest.mark.parametrize(("coarse", "outcome"), [(0.5, "unchecked"), (0.0008, "changes_results")])
def test_a_remedy_no_further_off_than_a_quantized_default_is_timed(
    tmp_path, scripted, coarse, outcome
):
    scripted(50)
    text = """g (float[64] x) => (float[64] y) { t = Tanh(x) s = Mul(t, small)
        q = QuantizeLinear(s, coarse, z) a = DequantizeLinear(q, coarse, z)
        p = QuantizeLinear(a, fine, z) d = DequantizeLinear(p, fine, z)
        h = Mul(x, c) e = Erf(h) o = Add(e, one) m = Mul(x, o) g = Mul(m, half) y = Sub(g, d) }"""
    numbers = {"c": 0.702, "one": 1, "half": 0.5, "coarse": coarse, "fine": coarse / 25}
    constants = {name: np.float32(n) for name, n in (numbers | {"small": 4 * coarse}).items()}
    model = save(tmp_path, parse(text, z=np.uint8(128), **constants))
    skip_unless_ort_merges_quantizations(model)
    result = otxgraph.advise(model, **CPU)
    assert any("changes the results" in warning for warning in result.warnings)
    (row,) = (each for each in result.to_dict()["remedies"] if each["misses"])
    assert (row["outcome"], row["gain_us"] is not None) == (outcome, outcome == "unchecked")


@pytest.mark.slow
def test_outputs_are_also_compared_under_a_padded_mask(tmp_path, scripted):
    """This mask only dims a position, which no input of all ones would show."""
    scripted(50)
    model = encoder()
    mul = next(node for node in model.graph.node if node.name == "/mask/Mul")
    penalty = next(tensor for tensor in model.graph.initializer if tensor.name == mul.input[1])
    penalty.raw_data = np.float32(-1).tobytes()
    tried = otxgraph.advise(
        save(tmp_path, model), dims={"sequence": 8}, budget=1000, **CPU
    ).remedies
    (detail,) = tried[tried.kinds.map(["respell", "opset"].__eq__)].detail
    assert detail.endswith("on other values.")


@pytest.mark.slow
def test_names_stay_text_and_bad_flags_are_told_briefly(tmp_path):
    model = gelu()
    model.graph.node[0].name = "[red]\x1b[2J"
    shown = cli("advise", save(tmp_path, model), "--no-timing", "--provider", "cpu")
    assert "[red]\\x1b[2J: This Gelu is written with Mul in place of Div" in shown.stdout
    assert "not been timed" in shown.stdout and "\x1b" not in shown.stdout
    for settings, words in [
        ({"apply": True}, "-o DIR"),
        ({"apply": True, "timing": False, "output_dir": tmp_path}, "Drop --no-timing"),
        ({"budget": -1}, "--budget"),
        ({"allow_lossy": True}, "Add --apply"),
        ({"min_sqnr": 20}, "Add --allow-lossy"),
        ({"allow_lossy": True, "min_sqnr": float("nan")}, "decibels"),
    ]:
        with pytest.raises(otxgraph.OtxgraphError, match=words):
            otxgraph.advise(tmp_path / "model.onnx", **settings)


@pytest.mark.slow
def test_sessions_that_cannot_be_interleaved_are_warned_of_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "fits", lambda *_: False)
    result = otxgraph.advise(save(tmp_path, gelu()), budget=0, **CPU)
    assert result.warnings.count(NOT_INTERLEAVED) == 1


def test_folded_weights_too_large_for_one_file_are_saved_apart(tmp_path, scripted, monkeypatch):
    """ORT's refusal past 2 GB is given here for any graph that would hold its weights."""
    request = Worker.request

    def limited(worker, method, *arguments, **named):
        spec = named.get("spec")
        if spec and spec.save_to and not any("external_initializers" in k for k in spec.config):
            raise WorkerError("Protobuf serialization failed.")
        return request(worker, method, *arguments, **named)

    scripted(50)
    text = """g (float[4,256] x) => (float[4,256] y) {
        w = Neg(v) m = MatMul(x, w) y = Sum(m, b) }"""
    path = save(tmp_path, parse(text, v=(256, 256), b=(256,)))
    monkeypatch.setattr(Worker, "request", limited)
    result = otxgraph.advise(path, **CPU)
    (miss,) = result.missed.itertuples()
    assert (miss.optimizer, miss.status) == ("MatMulAddFusion", "confirmed")
    assert miss.stake_us > 0 and result.remedies.outcome.tolist() == ["faster"]


def test_explain_holds_ranked_misses(encoder_run):
    missed = encoder_run[0].to_dict()["missed"]
    assert {"AttentionFusion", "MatMulAddFusion"} <= {miss["optimizer"] for miss in missed}
    assert missed[0]["stake_us"] >= missed[-1]["stake_us"] >= 0


@pytest.mark.slow
def test_a_fault_in_the_diagnosis_does_not_cost_explain_its_result(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "recognise", lambda scope: 1 / 0)
    result = otxgraph.explain(save(tmp_path, gelu()), budget=0, **CPU)
    assert result.to_dict()["missed"] == []
    assert any("missed fusions failed" in warning for warning in result.warnings)
