import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otxgraph.fusions import opsets, survey
from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.fusions.tidy import infer_types
from otxgraph.model.scope import scopes
from tests.plain_ort import skip_with_float16_kernels, skip_without_nchwc
from tests.support import parse

GELU = "q = Mul({x}, c) e = Erf(q) a = Add(e, one) m = Mul({x}, a) {y} = Mul(m, half)"
CONSTANTS = {"c": np.float32(0.5**0.5), "one": np.float32(1), "half": np.float32(0.5)}


def misses(editor, seconds=60):
    return [finding.miss for finding in Diagnosis(editor).run(seconds)]


def gelus(count):
    """A chain, each with names of its own."""
    steps = [GELU.format(x=f"x{i}", y=f"x{i + 1}") for i in range(count)]
    for old in "qeam":
        steps = [
            " ".join(w.replace(old, f"{old}{i}") if w.strip("(),") == old else w for w in words)
            for i, words in enumerate(s.replace("(", "( ").split() for s in steps)
        ]
    return parse(f"g (float[2,8] x0) => (float[2,8] x{count}) {{ {' '.join(steps)} }}", **CONSTANTS)


def test_repeated_layers_are_one_miss(editor_for):
    (miss,) = misses(editor_for(gelus(3)))
    assert (miss.sites, miss.blocker.node, miss.status) == (3, "q0", "confirmed")
    assert miss.places == [[f"{n}{i}" for n in "qeam"] + [f"x{i + 1}"] for i in range(3)]


def test_without_time_for_trials_a_cause_is_only_suspected(editor_for):
    (miss,) = misses(editor_for(gelus(1)), -1)
    assert (miss.blocker.code, miss.status) == ("pattern", "suspected")


def test_a_fused_place_is_left_out_of_a_miss_of_the_same_optimizer(editor_for):
    text = """g (float[4,8] x) => (float[4,8] y, float[4,8] n) {
        m = MatMul(x, w) a = Add(m, b) n = MatMul(a, w) y = Add(n, b) }"""
    (miss,) = misses(editor_for(parse(text, w=(8, 8), b=(8,))))
    assert (miss.optimizer, miss.places) == ("MatMulAddFusion", [["n", "y"]])


def test_a_malformed_initializer_that_nothing_reads_is_left_alone(editor_for):
    model = gelus(1)
    model.graph.initializer.add(name="unread", data_type=1, dims=[3], raw_data=bytes(4))
    assert [miss.blocker.node for miss in misses(editor_for(model))] == ["q0"]


def test_an_epilogue_that_nothing_fuses(editor_for):
    text = "g (float[4,8] x) => (float[4,8] y) { m = MatMul(x, w) e = Exp(m) y = Sin(e) }"
    (miss,) = misses(editor_for(parse(text, w=(8, 8))))
    assert (miss.optimizer, miss.nodes, miss.remedy) == ("none", ["m", "e", "y"], None)


def test_misses_in_branches_and_functions(editor_for):
    body = GELU.format(x="x", y="r")
    text = f"""g (float[2,8] x, bool k) => (float[2,8] y) {{
        y = If<then_branch = t () => (float[2,8] r) {{ {body} }},
               else_branch = f () => (float[2,8] s) {{ s = Neg(x) }}>(k) }}"""
    assert [m.optimizer for m in misses(editor_for(parse(text, **CONSTANTS)))] == ["GeluFusionL2"]
    model = parse(
        f"""g (float[2,8] i) => (float[2,8] y) {{ y = own.act(i, c, one, half) }}
        <domain: "own", opset_import: ["" : 17]> act (x, c, one, half) => (r) {{ {body} }}""",
        **CONSTANTS,
    )
    model.opset_import.add(domain="own", version=1)
    (miss,) = misses(editor_for(model))
    assert (miss.optimizer, miss.status) == ("GeluFusionL2", "confirmed")


def test_what_ort_cleans_up_does_not_hide_a_pattern(editor_for):
    text = """g (float[2,8] x) => (float[2,8] y) {
        two = Constant<value_float = 2.0>() root = Sqrt(two) c = Reciprocal(root)
        i = Identity(x) q = Mul(i, c) f = Cast<to = 1>(q) e = Erf(f) d = Dropout(e)
        a = Add(d, one) m = Mul(x, a) h = Mul(m, half) y = Identity(h) }"""
    model = parse(text, one=CONSTANTS["one"], half=CONSTANTS["half"])
    nodes = list(model.graph.node)[::-1]
    model.graph.CopyFrom(
        onnx.GraphProto(
            node=nodes,
            **{
                name: getattr(model.graph, name)
                for name in ("name", "input", "output", "initializer")
            },
        )
    )
    (miss,) = misses(editor_for(model))
    assert (miss.nodes, miss.status) == (["q", "e", "a", "m", "h"], "confirmed")


def test_ranking_is_by_the_time_of_what_a_fusion_would_absorb(editor_for):
    text = """g (float[B,S,8] x) => (float[B,S,8] y, float[B,S,8] s) {
        m = MatMul(x, w) a = Add(m, b) s = Sigmoid(x) g = Mul(x, s) y = Sub(a, g) }"""
    editor = editor_for(parse(text, w=(8, 8), b=(8,)))
    findings = Diagnosis(editor).run(60)
    graph = editor.runner.optimize("all")[0]
    for slow, first in (("a", "MatMulAddFusion"), ("s", "QuickGeluFusion")):
        survey.rank(findings, graph, {"m": 1000, "a": 1, "s": 1, "g": 0} | {slow: 50})
        assert (findings[0].miss.optimizer, findings[0].miss.stake_us) == (first, 50)


@given(st.permutations(["x", "a", "half"]), st.booleans(), st.booleans(), st.booleans())
def test_gelu_is_recognised_in_any_order_and_association(factors, divide, flip, left):
    inner = "Div(x, root)" if divide else "Mul(c, x)" if flip else "Mul(x, c)"
    first, second, third = factors
    text = f"""g (float[2,8] x) => (float[2,8] y) {{
        q = {inner} e = Erf(q) a = Add({"one, e" if flip else "e, one"})
        m = Mul({first}, {second}) y = Mul({f"m, {third}" if left else f"{third}, m"}) }}"""
    model = parse(text, root=np.float32(2**0.5), **CONSTANTS)
    (site,) = survey.recognise(scopes(model)[""]).sites
    assert (site.optimizer, site.source, len(site.nodes)) == ("GeluFusionL2", "x", 5)


@pytest.mark.parametrize(
    "body",
    [
        "s = Sigmoid(x) t = Tanh(x) y = Mul(s, t)",
        "p = Softplus(x) t = Tanh(p) y = Mul(x, t)",
        "e = Erf(x) y = Add(x, e)",
        "p = Mul(x, x) v = ReduceSum(p, last) s = Sqrt(v) y = Div(x, s)",
        "m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) y = Mul(c, x)",
    ],
)
def test_other_formulas_are_not_taken_for_fusable_ones(body):
    model = parse(f"g (float[2,8] x) => (float[2,8] y) {{ {body} }}", last=np.array([-1]))
    infer_types(model)
    assert not survey.recognise(scopes(model)[""]).sites


def test_lowering_the_opset_keeps_the_results():
    text = """g (float[2,4] x) => (float[] y, int64[] s) {
        u = Unsqueeze(x, one) m = ReduceMean(u, last) d = Sub(u, m) p = Softmax(d)
        a, y = Split<axis = 2, num_outputs = 2>(p) s = Shape<start = 1>(u) }"""
    model = parse(text, 18, one=np.array([1]), last=np.array([-1]))
    lowered = opsets.convert(model, 12)
    assert lowered.opset_import[0].version == 12
    from onnx.reference import ReferenceEvaluator

    x = {"x": np.arange(8, dtype="f").reshape(2, 4) ** 2 / 9}
    before, after = (ReferenceEvaluator(each).run(None, x) for each in (model, lowered))
    np.testing.assert_allclose(after[0], before[0], rtol=1e-6)
    assert after[1].tolist() == [1, 4]


def test_a_lowered_resize_has_no_inputs_left_out():
    text = 'g (float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Resize(x, "", "", sizes) }'
    lowered = opsets.convert(parse(text, 18, sizes=np.array([1, 1, 4, 4])), 12)
    onnx.checker.check_model(lowered, full_check=True)


@pytest.mark.parametrize("body", ["y = Softmax<axis = 0>(x)", "y = HardSwish(x)"])
def test_what_an_older_opset_cannot_say_is_refused(body):
    with pytest.raises(ValueError, match="opset 12"):
        opsets.convert(parse(f"g (float[2,4] x) => (float[2,4] y) {{ {body} }}"), 12)


def test_places_that_work_in_different_types_are_different_misses(editor_for):
    text = """g (int32[4,8] a, int64[4,8] b) => (int32[4,8] y, int64[4,8] z) {
        m = MatMul(a, w) y = Add(m, c) n = MatMul(b, v) z = Add(n, d) }"""
    w, c = np.ones((8, 8), np.int32), np.ones(8, np.int32)
    model = parse(text, w=w, c=c, v=w.astype(np.int64), d=c.astype(np.int64))
    assert {miss.blocker.message: miss.places for miss in misses(editor_for(model))} == {
        "The MatMul works in int32, which this provider does not fuse.": [["m", "y"]],
        "The MatMul works in int64, which this provider does not fuse.": [["n", "z"]],
    }


def test_without_a_profile_the_larger_tensors_lead_and_other_providers_come_last(editor_for):
    text = """g (float[2,8] a, float[256,512] b, float[64,64,512] c)
        => (float[] y, float[] z, float[] s) {
        r = Reciprocal(a) m = Mul(r, a) q = Reciprocal(m) y = Mul(q, m)
        n = Relu(b) k = ReduceMin<keepdims=0>(a) z = Clip(n, k)
        t = Add(c, c) s = Softmax(t) }"""
    found = misses(editor_for(parse(text)))
    assert [m.optimizer for m in found] == ["FuseReluClip", "DivMulFusion", "BiasSoftmaxFusion"]


def test_a_conv_that_misses_the_layout_has_its_whole_time_at_stake(editor_for):
    skip_without_nchwc()
    text = "g (float[1,18,6,6] x) => (float[1,16,4,4] y) { c = Conv(x, w) y = Relu(c) }"
    editor = editor_for(parse(text, w=(16, 18, 3, 3)))
    findings = Diagnosis(editor).run(60)
    survey.rank(findings, editor.runner.optimize("all")[0], {"c": 70})
    assert [(f.miss.optimizer, f.miss.stake_us) for f in findings] == [("NchwcTransformer", 70)]


def test_a_spelled_activation_that_nothing_fuses_is_still_named(editor_for):
    text = """g (float[2,4,8] x) => (float[2,4,8] y) {
        m = MatMul(x, w) a = Add(m, three) c = Clip(a, zero, six) p = Mul(m, c) y = Div(p, six) }"""
    numbers = {"three": np.float32(3), "zero": np.float32(0), "six": np.float32(6)}
    (miss,) = misses(editor_for(parse(text, w=(8, 8), **numbers)))
    assert miss.optimizer == "none" and "spelled-out HardSwish" in miss.blocker.message
    assert miss.remedy == "Write it as one HardSwish."


def test_fixed_sizes_are_no_remedy_where_sizes_depend_on_values(editor_for):
    text = """g (float[B,8] x) => (int64[] a, int64[] b) {
        n = Neg(x) a = Shape(n) z = NonZero(x) b = Shape(z) }"""
    remedies = {miss.nodes[0]: miss.remedy for miss in misses(editor_for(parse(text)))}
    assert remedies == {"a": "Fix the sizes of the inputs.", "b": None}


def test_what_stops_a_part_in_the_whole_model_stops_the_fusion_that_builds_on_it(editor_for):
    def norm(x, y):
        return f"""{y}m = ReduceMean<axes=[-1]>({x}) {y}c = Sub({x}, {y}m) {y}p = Pow({y}c, {y}2)
        {y}v = ReduceMean<axes=[-1]>({y}p) {y}e = Add({y}v, {y}eps) {y}s = Sqrt({y}e)
        {y}n = Div({y}c, {y}s) {y}t = Mul({y}n, {y}w) {y} = Add({y}t, {y}b)"""

    half, vector = np.float16, np.linspace(1, 2, 16, dtype=np.float16)
    own = {"2": half(2), "eps": half(1e-3), "w": vector, "b": -vector}
    text = f"""g (float16[B,S,16] x, float16[B,L,16] u) => (float16[B,S,16] z) {{
        {norm("x", "y")} a = Add(y, u) {norm("a", "z")} }}"""
    model = parse(text, 14, **{y + name: value for y in "yz" for name, value in own.items()})
    skip_with_float16_kernels(model)
    found = {miss.optimizer: miss for miss in misses(editor_for(model))}
    rival, skip = found["LayerNormFusionL2"], found["SkipLayerNormFusion"]
    assert rival.remedy == "Disable ConstantSharing."
    assert [blocker.code for blocker in (skip.blocker, *skip.also)] == ["shape", "preempted"]
    assert skip.remedy.endswith("; disable ConstantSharing.")
