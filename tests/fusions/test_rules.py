import json

import pytest

from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.model.weights import embed_weights
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.workflows.advise.trials import Trials
from tests.fusions.variants import VARIANTS
from tests.support import shared

pytestmark = pytest.mark.slow


def diagnose(editor, optimizer):
    return [f for f in Diagnosis(editor).run(60) if f.miss.optimizer == optimizer]


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda v: f"{v.optimizer}-{v.name}")
def test_each_blocker_is_named_and_its_remedy_makes_the_fusion_fire(variant, editor_for):
    editor = editor_for(variant.model())
    found = diagnose(editor, variant.optimizer)
    assert {f.miss.blocker.code for f in found} == {variant.blocker} - {None}
    if not found:
        return
    miss, fixes = found[0].miss, found[0].fixes
    assert {miss.blocker.node, *miss.nodes} <= editor.runner.model.graph.by_name.keys()
    if not variant.optimizer.startswith(("BiasSoftmax", "MatMulActivation")):
        assert (miss.status == "confirmed") == variant.options.get("confirmed", True)
        assert not miss.also
    if "remedy" not in variant.options:
        return
    assert fixes[0].kind == variant.options["remedy"]
    trials = Trials(editor, feed_for(editor.runner, InputOptions()), 0)
    cured = trials.prepare(fixes)
    assert cured.validated, cured
    model, spec = trials.models[cured.key], trials.specs[cured.key]
    embed_weights(model, editor.data_folder)
    after = editor_for(model)
    after.runner = after.runner.without(spec.disabled)
    assert spec.config or not diagnose(after, variant.optimizer)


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
