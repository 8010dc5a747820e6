"""Verdicts and culprits."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import otxgraph
from otxgraph.runtime import runner
from otxgraph.workflows.check import model_under_test
from otxgraph.workflows.check.model_under_test import ModelUnderTest
from tests.support import MINILM, cli, parse, save, shared
from tests.workflows.faults import (
    A_B,
    DIV_MUL,
    INTEGERS,
    M_V,
    ONE,
    TRANSPOSED,
    crashes,
    goes_wrong,
    require,
    require_div_mul,
    require_transposed,
    run_check,
    share_one_worker,
)

PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@pytest.fixture
def one_worker(tmp_path, monkeypatch, request):
    share_one_worker(tmp_path, monkeypatch, request)


@pytest.mark.slow
def test_the_command_names_the_culprit_and_its_workaround_runs(tmp_path):
    require_div_mul()
    path = save(tmp_path, parse(INTEGERS, **ONE), 'it\'s "odd".onnx')
    np.savez(tmp_path / "in.npz", **A_B)
    ran = cli("check", path, "--inputs", tmp_path / "in.npz", "--provider", "cpu", "--json")
    result = json.loads(ran.stdout)
    keys = "schema verdict first_level culprits first_tensor".split()
    assert [result[key] for key in keys] == [1, "differs", "basic", ["DivMulFusion"], "y"]
    assert ran.returncode == 1 and result["workaround"]["verified"]
    assert result["levels"][1]["outputs"]["y"]["max_abs"] == 10
    names = {}
    exec(result["workaround"]["python"], names)
    assert names["session"].run(None, A_B)[0].tolist() == [0, 0, 0]


@pytest.mark.slow
def test_a_sound_model_exits_0_and_bad_flags_exit_2():
    ran = cli("check", "example:cnn", "--provider", "cpu", "--threads", "1")
    assert ran.returncode == 0 and "Every level gives the baseline's outputs" in ran.stdout
    ran = cli("check", "example:cnn", "--rtol", "-1")
    assert (ran.returncode, ran.stderr) == (2, "Error: --rtol -1.0: must be a number, 0 or more.\n")


def test_an_earlier_reproducer_is_kept_and_pointed_out(tmp_path, one_worker):
    (tmp_path / "repro.md").write_text("earlier")
    otxgraph.check("example:cnn", provider="cpu", output_dir=tmp_path)
    saved = json.loads((tmp_path / "check.json").read_text())
    assert saved["warnings"] == [f"Not from this run, in {tmp_path}: repro.md."]
    assert (tmp_path / "repro.md").read_text() == "earlier"


def test_two_faults_need_two_culprits_and_have_two_places(tmp_path):
    require_div_mul()
    require_transposed()
    text = f"""g (int64[3] a, int64[3] b, float[5,5] m, float[5] v) => (int64[3] y, float[5] z)
      {{ {TRANSPOSED} {DIV_MUL} }}"""
    result = run_check(tmp_path, text, A_B | M_V, ONE)
    assert result.culprits == ["DivMulFusion", "MatmulTransposeFusion"]
    assert (result.first_level, result.first_tensor, result.alternatives) == ("basic", "y", {})
    assert result.places[["tensor", "level"]].values.tolist() == [["y", "basic"], ["z", "extended"]]
    wrong = result.outputs[~result.outputs.same].groupby("output")["level"].first()
    assert wrong.to_dict() == {"y": "basic", "z": "extended"}


def test_a_second_optimizer_repeats_the_mistake_at_run_time(tmp_path):
    text = """g (float[2,3,4] x) => (float[?,?,?] y) { t = Transpose<perm=[2,0,1]>(x)
      p = Pad(t, pads, , axes) y = Transpose<perm=[1,2,0]>(p) }"""
    weights = {"pads": np.int64([1, 2]), "axes": np.int64([0])}
    feed = {"x": np.ones((2, 3, 4), "f")}
    require(parse(text, 18, **weights).SerializeToString(), feed)
    result = run_check(tmp_path, text, feed, weights, 18)
    assert result.culprits == ["TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"]
    assert (result.verdict, result.failure.stage, result.first_tensor) == ("fails", "run", None)
    assert result.reproducer.culprits == ["TransposeOptimizer"]


def test_either_of_two_repairs_a_failure_at_creation(tmp_path):
    text = """g (float[3,5] x) => (float[3,5] y) { s = Sigmoid(x) c = Cast<to=1>(s)
      r = Div(one, one) m = Mul(c, r) y = Tanh(m) }"""
    weights = {"one": np.float32(1)}
    require(parse(text, **weights).SerializeToString(), {"x": np.ones((3, 5), "f")})
    result = run_check(tmp_path, text, None, weights)
    assert (result.verdict, result.failure.stage) == ("fails", "create")
    assert (result.culprits, result.alternatives) == (
        ["DivMulFusion"],
        {"DivMulFusion": ["CastElimination"]},
    )
    assert [node["name"] for node in result.reproducer.nodes] == ["c", "r", "m"]
    assert "otxgraph-" not in result.failure.message


@pytest.mark.slow
def test_a_crash(tmp_path):
    """The rewrite divides the least integer by -1, which traps on x86."""
    require_div_mul()
    feed = {"a": np.int64([-1, -1, -1]), "b": np.int64([-(2**63)] * 3)}
    if not crashes(save(tmp_path, parse(INTEGERS, **ONE)), feed):
        pytest.skip("this CPU does not trap")
    result = run_check(tmp_path, INTEGERS, feed, ONE, output_dir=tmp_path / "out")
    assert (result.verdict, result.failure.kind) == ("fails", "crash")
    assert result.culprits == ["DivMulFusion"] and result.reproducer.confirmed
    assert "FAULT: crashes" in (tmp_path / "out" / "repro.md").read_text()


@pytest.mark.slow
def test_a_hang(tmp_path):
    """The rewrite turns a loop's count from 0 into 2**61."""
    require_div_mul()
    text = f"""g (int64 a, int64 b, float x) => (float z) {{ {DIV_MUL}
      z = Loop(y, , x) <body = body (int64 i, bool c, float v) => (bool d, float w)
        {{ d = Identity(c) w = Neg(v) }}> }}"""
    feed = {"a": np.int64(2), "b": np.int64(2**62)}
    result = run_check(tmp_path, text, feed, ONE, timeout=1, output_dir=tmp_path / "out")
    assert (result.verdict, result.failure.kind, result.first_level) == ("fails", "hang", "basic")
    assert result.culprits == ["DivMulFusion"] and result.workaround.verified
    assert result.reproducer.confirmed


@pytest.mark.parametrize(
    "body",
    [
        "y = RandomNormalLike(x)",
        "y = RandomUniformLike<seed=1.0>(x)",
        "s = Sigmoid(x) y = Bernoulli(s)",
    ],
)
def test_random_ops_are_seeded_and_compared(tmp_path, one_worker, body):
    result = run_check(tmp_path, f"g (float[1] x) => (float[1] y) {{ {body} }}")
    assert (result.verdict, result.unstable, len(result.random_nodes)) == ("same", [], 1)
    assert result.outputs.identical.all()
    assert result.to_dict()["seeded"] == ("seed" not in body)


@pytest.fixture
def unseeded(monkeypatch):
    """As for an op that takes no seed."""
    monkeypatch.setattr(model_under_test, "seeded", lambda model: model)
    monkeypatch.setattr(model_under_test, "random_nodes", lambda graph: [])


def test_outputs_that_still_vary_are_nondeterministic_not_broken(tmp_path, one_worker, unseeded):
    result = run_check(tmp_path, "g (float[1] x) => (float[1] y) { y = RandomNormalLike(x) }")
    assert (result.verdict, result.culprits, result.unstable) == ("nondeterministic", [], ["y"])


def test_noise_on_the_same_output_hides_no_fault(tmp_path):
    require_transposed()
    text = f"""g (float[5,5] m, float[5] v) => (float[5] y)
      {{ {TRANSPOSED} n = RandomNormalLike(z) y = Add(z, n) }}"""
    result = run_check(tmp_path, text, M_V, output_dir=tmp_path / "out")
    assert (result.culprits, result.first_tensor) == (["MatmulTransposeFusion"], "z")
    assert result.workaround.verified and result.reproducer.confirmed


def test_noise_that_is_switched_off_is_compared(tmp_path, one_worker):
    text = "g (float[9] x, float k) => (float[9] y) { u = RandomNormalLike(x) y = Mul(u, k) }"
    assert run_check(tmp_path, text, {"k": np.float32(0)}).verdict == "same"


def test_a_random_output_hides_no_fault_in_another(tmp_path, unseeded):
    require_div_mul()
    text = f"""g (int64[3] a, int64[3] b) => (float[9] n, int64[3] y)
      {{ n = RandomNormal<shape=[9]>() {DIV_MUL} }}"""
    result = run_check(tmp_path, text, A_B, ONE)
    assert (result.verdict, result.culprits, result.unstable) == (
        "differs",
        ["DivMulFusion"],
        ["n"],
    )


def test_tolerances_can_be_overridden(tmp_path, one_worker):
    require_div_mul()
    assert run_check(tmp_path, INTEGERS, A_B, ONE, int_atol=10).verdict == "same"
    assert run_check(tmp_path, INTEGERS, A_B, ONE, int_atol=9, atol=99).verdict == "differs"


def test_float16_inside_raises_no_false_alarm(tmp_path, one_worker):
    text = """g (float[1,8,9,9] x) => (float[1,8,9,9] y) { h = Cast<to=10>(x) c = Conv(h, w)
      s = Mul(c, k) y = Cast<to=1>(s) }"""
    random = np.random.default_rng(0)
    weights = {
        "w": random.normal(size=(8, 8, 1, 1)).astype("f2"),
        "k": random.normal(size=(8, 1, 1)).astype("f2"),
    }
    feed = {"x": random.normal(size=(1, 8, 9, 9)).astype("f")}
    require(parse(text, **weights).SerializeToString(), feed)
    result = run_check(tmp_path, text, feed, weights)
    assert result.verdict == "same" and set(result.outputs.rtol) == {1e-2}


def test_a_match_that_says_nothing_is_pointed_out(tmp_path, one_worker):
    text = "g (float[4] x) => (float[4] y) { y = Sqrt(x) }"
    result = run_check(tmp_path, text, {"x": -np.ones(4)})
    assert result.verdict == "same" and "mostly NaN" in result.warnings[0]


def test_a_baseline_that_does_not_run_is_bad_input(tmp_path, one_worker):
    text = "g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    with pytest.raises(otxgraph.OtxgraphError, match=r"model\.onnx: does not run, even with"):
        run_check(tmp_path, text, {"i": np.int64([9])})


def test_a_file_that_only_the_working_copy_makes_loadable(tmp_path):
    """ORT refuses two nodes of one name."""
    require_div_mul()
    model = parse(INTEGERS, **ONE)
    for node in model.graph.node:
        node.name = "twin"
    result = otxgraph.check(save(tmp_path, model), inputs=A_B, provider="cpu")
    assert (result.verdict, result.culprits) == ("differs", ["DivMulFusion"])


def test_a_fault_that_the_working_copy_hides_is_still_found(tmp_path, monkeypatch):
    require_div_mul()
    sound = "g (int64[3] a, int64[3] b) => (int64[3] y) { y = Sub(a, a) }"
    own = save(tmp_path, parse(INTEGERS, **ONE), "own.onnx")
    prepare = runner.prepare
    monkeypatch.setattr(runner, "prepare", lambda *given: replace(prepare(*given), file=own))
    result = run_check(tmp_path, sound, A_B)
    assert (result.first_level, result.culprits) == ("basic", ["DivMulFusion"])
    assert result.first_tensor is None and "place of the fault at basic" in result.warnings[1]


@pytest.mark.slow
@pytest.mark.parametrize("repaired", [True, False])
def test_culprits_that_do_not_repair_the_first_level(tmp_path, monkeypatch, one_worker, repaired):
    require_div_mul()
    test = ModelUnderTest.test

    def deaf_at_basic(self, level, disabled=()):
        return test(self, level, disabled if repaired or level != "basic" else ())

    monkeypatch.setattr(ModelUnderTest, "test", deaf_at_basic)
    result = run_check(tmp_path, INTEGERS, A_B, ONE)
    assert any("Level basic stays wrong" in warning for warning in result.warnings) != repaired


def sample_cases(*kinds):
    for folder in sorted(shared("cases").iterdir()):
        if folder.name.startswith(kinds):
            archive = folder / "inputs.npz"
            feed = dict(np.load(archive)) if archive.exists() else None
            yield folder / "model.onnx", feed, json.loads((folder / "case.json").read_text())


@pytest.mark.slow
def test_every_faulty_sample_gets_a_verified_minimal_set(one_worker):
    shown = 0
    for path, feed, case in sample_cases("diverges_", "fails_"):
        if not goes_wrong(path, feed):
            continue  # Another CPU, or a later ORT.
        shown += 1
        result = otxgraph.check(path, inputs=feed, provider="cpu", threads=1)
        verdict = "differs" if case["kind"] == "diverges" else "fails"
        assert (result.verdict, result.first_level) == (verdict, case["level"]), path
        assert result.culprits == [case["optimizer"], *case.get("also_disable", [])], path
        assert result.alternatives.get(case["optimizer"]) == case.get("alternatives"), path
        assert result.workaround.verified and not goes_wrong(path, feed, result.culprits)
        for spare in result.culprits:
            assert goes_wrong(path, feed, set(result.culprits) - {spare}), path
        if verdict == "differs":
            first = result.places.iloc[0]
            assert first.origin == "new" and case["optimizer"] in first.optimizers, path
            assert first.right == "baseline" or "unoptimized_matches_onnx_reference" not in case
        else:
            assert result.failure.stage == case["stage"], path
            assert len(result.reproducer.nodes) <= len(onnx.load(path).graph.node)
    assert shown


@pytest.mark.slow
def test_no_sound_sample_raises_a_false_alarm(one_worker):
    cases = list(sample_cases("fires_", "missed_", "slower_"))
    verdicts = {
        path.parent.name: otxgraph.check(path, inputs=feed, provider="cpu", threads=1).verdict
        for path, feed, _ in cases
    }
    assert cases and {name: v for name, v in verdicts.items() if v != "same"} == {}


@pytest.mark.network
def test_minilm_is_sound_and_first_rounds_differently_in_its_first_layer_norm(downloaded):
    options = {"provider": "cpu", "threads": 1, "dims": {"sequence_length": 8}}
    assert otxgraph.check(downloaded(MINILM), **options).verdict == "same"
    result = otxgraph.check(MINILM, rtol=0, atol=0, **options)
    assert result.first_tensor == "/embeddings/LayerNorm/Add_1_output_0"
    assert result.places.iloc[0][["optimizers", "right"]].tolist() == [
        ["LayerNormFusionL2"],
        "both",
    ]


@pytest.mark.network
def test_piper_is_sound_once_its_noise_is_seeded(downloaded):
    result = otxgraph.check(downloaded(PIPER), provider="cpu", shapes={"input": (1, 8)})
    assert (result.verdict, result.unstable) == ("same", [])
