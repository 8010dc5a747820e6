import json

import numpy as np
import onnxruntime as ort
import pytest

from otxgraph.fusions import coverage
from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.fusions.remedies import apply_fixes
from otxgraph.fusions.site import session_changes
from otxgraph.model.weights import embed_weights
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.workflows.advise.trials import Trials
from tests.fusions.quantized_variants import QDQ
from tests.fusions.variants import VARIANTS
from tests.plain_ort import skip_without_nchwc
from tests.support import shared

pytestmark = pytest.mark.slow


ELSEWHERE = ("BiasSoftmax", "MatMulActivation", "SwiGlu", "BiasDropout", "GroupQuery")


def diagnose(editor, optimizer):
    return [f for f in Diagnosis(editor).run(60) if f.miss.optimizer == optimizer]


def unoptimized_outputs(model, values):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, values)


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda v: f"{v.optimizer}-{v.name}")
def test_each_blocker_is_named_and_its_remedy_makes_the_fusion_fire(variant, editor_for):
    if variant.options.get("blocked"):
        skip_without_nchwc()
    editor = editor_for(variant.model())
    everything = Diagnosis(editor).run(60)
    found = [each for each in everything if each.miss.optimizer == variant.optimizer]
    assert {f.miss.blocker.code for f in found} == {variant.blocker} - {None}
    if not found:
        return
    miss, fixes = found[0].miss, found[0].fixes
    assert {miss.blocker.node, *miss.nodes} <= editor.runner.model.graph.by_name.keys()
    assert variant.options.get("says", "") in miss.blocker.message
    assert everything == found or not variant.options.get("alone")
    if not variant.optimizer.startswith(ELSEWHERE):
        assert (miss.status == "confirmed") == variant.options.get("confirmed", True)
        assert not miss.also
    if "remedy" not in variant.options:
        return
    assert (fixes[0].kind if fixes else None) == variant.options["remedy"]
    if not fixes:
        return
    feed = feed_for(editor.runner, InputOptions())
    model = apply_fixes(editor, fixes, {fed.name: fed.shape for fed in feed.inputs})
    embed_weights(model, editor.data_folder)
    if variant.optimizer == QDQ:  # Its kernels round otherwise, so only the edit is judged.
        before, after = (unoptimized_outputs(m, feed.values) for m in (variant.model(), model))
        np.testing.assert_allclose(after[0], before[0], atol=variant.options.get("atol", 1e-5))
    else:
        cured = Trials(editor, feed, 0).prepare(fixes)
        assert cured.validated, cured
    disabled, config = session_changes(fixes)
    cured_editor = editor_for(model)
    cured_editor.runner = cured_editor.runner.without(disabled)
    assert config or not diagnose(cured_editor, variant.optimizer)


def test_every_searched_optimizer_has_a_family():
    assert {coverage.family(variant.optimizer) for variant in VARIANTS} == coverage.SEARCHED


def test_the_sample_cases(editor_for):
    wrong, cases = [], sorted(shared("cases").glob("*/case.json"))
    for path in cases:
        case = json.loads(path.read_text())
        if case["kind"] in ("fires", "missed"):
            found = diagnose(editor_for(path.with_name("model.onnx")), case["optimizer"])
            got = {(f.miss.blocker.code, f.miss.status) for f in found}
            if got != ({(case["blocker"], "confirmed")} if case["kind"] == "missed" else set()):
                wrong.append((path.parent.name, got))
    assert cases and not wrong


@pytest.mark.parametrize(
    ("case", "expected"),
    {
        "false_miss_hardswish": None,
        "false_miss_residual": None,
        "matmul_bn_miss_silent": ("MatMul_BatchNormalization_Fusion", 3, "shape", "[8, 196, 24]"),
        "matmulnbits_miss_silent": (QDQ, 2, "attribute", "block_size is 48"),
        "no_rule_is_no_fusion_gemm": ("GemmSumFusion", 1, "shape", "[2, 16, 256]"),
        "no_rule_is_no_fusion_nbits": ("MatMulNBitsFusion", 1, "shape", "[1, 256]"),
        "pad_miss_silent": ("Pad_Fusion", 3, "attribute", "auto_pad=VALID"),
        "qdq_activation_miss_silent": (QDQ, 3, "pattern", "A Relu stands between"),
        "qdq_blocker_unknown": (QDQ, 3, "dtype", "uint16"),
        "spelled_activation_misread": ("ConvActivationFusion", 3, "pattern", "HardSwish spelled"),
    }.items(),
)
def test_the_sample_faults(case, expected, editor_for):
    if case.startswith(("false", "spelled")):
        skip_without_nchwc()
    findings = Diagnosis(editor_for(shared("faults") / case / "model.onnx")).run(60)
    assert len(findings) == bool(expected)
    for miss in (finding.miss for finding in findings):
        assert (miss.optimizer, miss.sites, miss.blocker.code) == expected[:3]
        assert expected[3] in miss.blocker.message and miss.status == "confirmed"
