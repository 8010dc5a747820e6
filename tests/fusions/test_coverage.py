import re

import onnxruntime as ort
import pytest

import otxgraph
from otxgraph.fusions import coverage
from otxgraph.model.optimizers import RULES
from tests.support import command, parse, save

PADDED = """g (float[1,4,6,6] x) => (float[1,4,6,6] y) {
    p = Pad<mode="reflect">(x, pads) y = Conv(p, w) }"""


@pytest.fixture
def padded(tmp_path):
    return save(tmp_path, parse(PADDED, pads=[0, 0, 1, 1] * 2, w=(4, 4, 3, 3)))


def test_every_optimizer_of_the_installed_ort_is_searched_or_known_to_fuse_nothing(padded, capfd):
    options = ort.SessionOptions()
    options.log_severity_level = 1
    ort.InferenceSession(padded, options, ["CPUExecutionProvider"])
    logged = set(re.findall(r"GraphTransformer (\S+) modified", capfd.readouterr().err))
    optimizers = coverage.in_session(logged, ())
    assert logged >= RULES.keys()
    assert not coverage.may_fuse(coverage.not_searched(optimizers))
    assert set(map(coverage.family, optimizers)) >= coverage.SEARCHED


def test_a_fusion_without_a_rule_is_named(tmp_path, monkeypatch):
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert "Not searched" not in command("advise", model, "--no-timing").stdout
    monkeypatch.setattr(coverage, "SEARCHED", coverage.SEARCHED - {"SwiGluFusion"})
    left = otxgraph.advise(model, timing=False).to_dict()["not_searched"]
    assert {"SwiGluFusion", "TransposeOptimizer"} <= set(left) and "Pad_Fusion" not in left
    assert "no rule for them: SwiGluFusion." in command("advise", model, "--no-timing").stdout


@pytest.mark.parametrize(
    ("session", "missed"),
    [({}, ["Pad_Fusion"]), ({"level": "basic"}, ["Pad_Fusion"]), ({"without": "Pad_Fusion"}, [])],
)
def test_only_the_optimizers_of_the_deployed_session_can_miss(padded, session, missed):
    found = otxgraph.advise(padded, timing=False, provider="cpu", **session).missed
    assert list(found.optimizer) == missed


@pytest.mark.parametrize(
    ("session", "missed"),
    [
        ({}, ["MatMulAddFusion", "GemmActivationFusion"]),
        ({"level": "basic"}, ["MatMulAddFusion"]),
        ({"without": "MatMulAddFusion"}, []),
        ({"fix_dim": {"B": 2}}, ["GemmActivationFusion"]),
    ],
)
def test_the_deployed_session_decides_what_is_a_blocker(tmp_path, session, missed):
    text = "g (float[B,4,8] x) => (float[B,4,8] y) { m = MatMul(x, w) a = Add(m, b) y = Relu(a) }"
    model = save(tmp_path, parse(text, w=(8, 8), b=(8,)))
    found = otxgraph.advise(model, timing=False, provider="cpu", **session).missed
    assert set(found.optimizer) - {"none"} == set(missed)
