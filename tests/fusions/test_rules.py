import json

import pytest

from otxgraph.model.weights import embed_weights
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.workflows.advise.misses import Diagnosis
from otxgraph.workflows.advise.remedies import Bench
from otxgraph.workflows.outputs import feed_for
from tests.fusions.variants import VARIANTS
from tests.support import shared


def diagnose(lab, optimizer):
    return [f for f in Diagnosis(lab, "all").run(60) if f.miss.optimizer == optimizer]


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda v: f"{v.optimizer}-{v.name}")
def test_each_blocker_is_named_and_its_remedy_makes_the_fusion_fire(variant, lab_for):
    lab = lab_for(variant.model())
    found = diagnose(lab, variant.optimizer)
    assert {f.miss.blocker.code for f in found} == {variant.blocker} - {None}
    if not found:
        return
    miss, fixes = found[0].miss, found[0].fixes
    assert {miss.blocker.node, *miss.nodes} <= lab.runner.model.graph.by_name.keys()
    if not variant.optimizer.startswith(("BiasSoftmax", "MatMulActivation")):
        assert (miss.status == "confirmed") == variant.options.get("confirmed", True)
        assert not miss.also
    if "remedy" not in variant.options:
        return
    assert fixes[0].kind == variant.options["remedy"]
    bench = Bench(lab, feed_for(lab.runner, InputOptions()), 0)
    cured = bench.prepare(fixes)
    assert cured.spec, cured.remedy
    embed_weights(cured.model, lab.data_folder)
    after = lab_for(cured.model)
    after.runner = after.runner.without(cured.remedy.disabled)
    assert cured.remedy.config or not diagnose(after, variant.optimizer)


def test_the_sample_cases(lab_for):
    wrong, cases = [], sorted(shared("cases").glob("*/case.json"))
    for path in cases:
        case = json.loads(path.read_text())
        if case["kind"] in ("fires", "missed"):
            found = diagnose(lab_for(path.with_name("model.onnx")), case["optimizer"])
            got = {(f.miss.blocker.code, f.miss.status) for f in found}
            if got != ({(case["blocker"], "confirmed")} if case["kind"] == "missed" else set()):
                wrong.append((path.parent.name, got))
    assert cases and not wrong
