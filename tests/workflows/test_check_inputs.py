"""What one set of inputs, or an absolute tolerance, would hide; and what must stay no fault."""

import numpy as np
import onnx
import pytest

import otxgraph
from tests.exported import add_metadata
from tests.support import command, parse, save, shared
from tests.workflows.faults import (
    M_V,
    MATRIX,
    TRANSPOSED,
    goes_wrong,
    plain_run,
    require,
    require_transposed,
    run_check,
    share_one_worker,
)

STALE = """g (float[batch,2,3] x) => (float[?,?] y) <float[1,2,3] r> { r = Relu(x) s = Shape(r)
  b = Slice(s, zero, one) t = Concat<axis=0>(b, rest) y = Reshape(r, t) }"""
SIZES = {"zero": np.int64([0]), "one": np.int64([1]), "rest": np.int64([-1])}


@pytest.fixture(autouse=True)
def one_worker(tmp_path, monkeypatch, request):
    share_one_worker(tmp_path, monkeypatch, request)


def branching(condition, otherwise=TRANSPOSED):
    return f"""g (float[5,5] m, float[5] v, bool flag, bool inner) => (float[5] y) {{ {condition}
      y = If(c) <then_branch = yes () => (float[5] n) {{ n = Neg(v) }},
                 else_branch = no () => (float[5] z) {{ {otherwise} }}> }}"""


@pytest.mark.slow
def test_a_second_size_shows_a_stale_value_info(tmp_path):
    require(parse(STALE, **SIZES).SerializeToString(), {"x": np.ones((2, 2, 3), "f")})
    result = run_check(tmp_path, STALE, None, SIZES).to_dict()
    assert (result["verdict"], result["found_with"]) == ("differs", "batch=2")
    (stale,) = result["stale_shapes"]
    assert (stale["tensor"], [*stale["declared"]], [*stale["actual"]]) == (
        "r",
        [1, 2, 3],
        [2, 2, 3],
    )

    given = run_check(tmp_path, STALE, None, SIZES, dims={"batch": 1})
    assert given.verdict == "same"
    assert "not with batch=2" in given.warnings[0] and "value_info for r" in given.warnings[0]


def test_a_dimension_that_only_looks_open_is_pointed_out(tmp_path):
    text = "g (float[batch,length] x) => (float[1,?] y) { s = Shape<start=1>(x) y = Reshape(x, s) }"
    result = run_check(tmp_path, text.replace("float[1,?]", "float[?]"))
    assert [each["change"] for each in result.to_dict()["other_inputs"]] == ["length=96"]
    assert result.verdict == "same" and "not checked with batch=2" in result.warnings[0]


@pytest.mark.slow
def test_a_fault_two_ifs_deep_is_reached(tmp_path):
    require_transposed()
    nested = f"""z = If(inner) <then_branch = a () => (float[5] p) {{ p = Abs(v) }},
      else_branch = b () => (float[5] q) {{ {TRANSPOSED.replace("z =", "q =")} }}>"""
    result = run_check(tmp_path, branching("c = Identity(flag)", nested), M_V)
    assert result.culprits == ["MatmulTransposeFusion"]
    assert result.to_dict()["found_with"] == "flag false, inner false"


def test_a_condition_on_the_data_is_turned_or_else_its_branch_is_named(tmp_path):
    condition = "s = ReduceSum<keepdims=0>(v) c = Less(s, limit)"
    text = branching(condition, "z = Abs(v)")
    turned = run_check(tmp_path, text, None, {"limit": np.float32(0)})
    assert (turned.warnings, len(turned.to_dict()["other_inputs"])) == ([], 1)
    stuck = run_check(tmp_path, text, None, {"limit": np.float32(1e9)})
    assert stuck.to_dict()["unchecked_branches"] == [{"node": "y", "branch": "else_branch"}]
    assert "the else branch of If 'y'" in stuck.warnings[0]


@pytest.mark.parametrize("condition", ["c = Not(off)", "s = Size(v) c = Cast<to=9>(s)"])
def test_a_branch_that_no_input_can_reach_is_not_mentioned(tmp_path, condition):
    text = branching(condition, "z = Abs(v)")
    assert run_check(tmp_path, text, None, {"off": np.bool_(False)}).warnings == []


@pytest.mark.slow
def test_small_float16_probabilities_and_the_optimizer_that_gets_them_wrong():
    folder = shared("faults/check_fp16_probabilities_same")
    feed = dict(np.load(folder / "inputs.npz"))
    require(folder / "model.onnx", feed)
    result = otxgraph.check(folder / "model.onnx", inputs=feed, provider="cpu", threads=1)
    assert result.culprits == ["MatmulTransposeFusion"] and result.outputs.top_changed.iloc[-1] == 1


@pytest.mark.slow
def test_another_top_class_alone_is_a_fault_that_the_reproducer_shows(tmp_path):
    require_transposed()
    text = f"""g (float[5,5] m, float[5] v) => (float[5] y)
      {{ {TRANSPOSED} s = Sin(z) y = Add(s, k) }}"""
    weights = {"k": np.float32(1500)}
    model = parse(text, **weights).SerializeToString()
    feed = M_V | {"v": M_V["v"] / 2}
    tops = [
        plain_run(model, feed, level)[0].argmax() for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL")
    ]
    assert tops[0] != tops[1]
    result = run_check(tmp_path, text, feed, weights, output_dir=tmp_path / "out")
    assert result.outputs.detail.iloc[-1] == "led by another class in 1 of 1 row"
    assert result.culprits == ["MatmulTransposeFusion"] and result.reproducer.confirmed


@pytest.mark.parametrize("source", ["x", "i"])
def test_what_is_left_when_two_tensors_cancel_is_no_fault(tmp_path, source):
    """Floats can be nudged to see that. From integers, the difference has to be traced."""
    signature = {"x": "float[8,64] x", "i": "int64[8] i"}[source]
    start = {"x": "a = Identity(x)", "i": "a = Gather(table, i)"}[source]
    text = f"""g ({signature}) => (float[8,64] y) {{ {start} m = MatMul(a, w) d = Div(m, three)
      e = Einsum<equation="ij,jk->ik">(a, third) y = Sub(d, e) }}"""
    random = np.random.default_rng(0)
    table, w = random.normal(size=(2, 64, 64)).astype("f")
    weights = {"table": table, "w": w, "three": np.float32(3), "third": w / 3}
    feed = {source: table[:8] if source == "x" else np.arange(8)}
    if not goes_wrong(parse(text, **weights).SerializeToString(), feed, atol=1e-8):
        pytest.skip("both levels round alike here")
    result = run_check(tmp_path, text, feed, weights)
    assert result.verdict == "same" and "traced to rounding" in result.warnings[0]


@pytest.mark.slow
def test_a_config_entry_is_offered_where_it_is_cheaper_than_disabling(tmp_path):
    path = shared("faults/check_costly_workaround/model.onnx")
    feed = {"x": np.random.default_rng(0).normal(size=(1, 1, 384)).astype("f")}
    require(path, feed)
    workaround = otxgraph.check(path, inputs=feed, provider="cpu", threads=1).workaround
    cures = [(cure.disabled, cure.config) for cure in (workaround, *workaround.others)]
    assert sorted(cures, key=lambda cure: cure[0]) == [
        ([], {"session.qdq_matmulnbits_accuracy_level": "1"}),
        (["QDQSelectorActionTransformer"], {}),
    ]
    assert workaround.verified and workaround.faulty_latency_us
    assert 0.85 * workaround.latency_us <= workaround.others[0].latency_us
    names = {}
    exec(workaround.python, names)
    (want,) = plain_run(path, feed, "ORT_DISABLE_ALL")
    assert np.allclose(names["session"].run(None, feed)[0], want, atol=1e-4)


@pytest.mark.slow
def test_a_fault_names_its_line_of_python(tmp_path):
    require_transposed()
    model = parse(MATRIX)
    for node, line in zip(model.graph.node, (7, 8), strict=True):
        frame = "/home/someone/net/heads.py", line, f"step_{line}()"
        add_metadata(node, {"head": "net.heads.Head"}, frame)
    onnx.checker.check_model(model)
    printed = command("check", save(tmp_path, model), "--provider", "cpu", "--threads", "1").stdout
    assert "In your code: Head, heads.py:8: step_8()" in printed and "someone" not in printed


def test_level_disable_is_refused(tmp_path):
    with pytest.raises(otxgraph.OtxgraphError, match="nothing to compare"):
        run_check(tmp_path, MATRIX, level="disable")
