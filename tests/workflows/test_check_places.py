"""The place of a fault, and its reproducer."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from rich.console import Console

import otxgraph
from otxgraph.common import limits
from otxgraph.common.errors import WorkerError
from otxgraph.report.views.check import show_check
from otxgraph.report.words.check import NO_REPRODUCER, reproducer_line
from otxgraph.runtime.client import Worker
from tests.support import parse, save
from tests.workflows.faults import (
    A_B,
    DIV_MUL,
    INTEGERS,
    M_V,
    MATRIX,
    ONE,
    TRANSPOSED,
    goes_wrong,
    require_div_mul,
    require_transposed,
    run_check,
)

pytestmark = pytest.mark.slow


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def screen(result):
    console = Console(width=120)
    with console.capture() as captured:
        show_check(console, result._result)
    return captured.get()


@pytest.fixture(scope="module")
def among_good(tmp_path_factory):
    """One wrong fusion between sound ones, with external weights."""
    require_transposed()
    folder = tmp_path_factory.mktemp("among_good")
    text = f"""g (float[5,400] x, float[5] v) => (float[5] y) {{ p = MatMul(x, w) q = Add(p, b)
      m = Softsign(q) {TRANSPOSED} s = Sigmoid(z) y = Mul(z, s) }}"""
    model = parse(text, w=(400, 5), b=(5,))
    path = save(folder, model, save_as_external_data=True, location="weights")
    return otxgraph.check(path, provider="cpu", output_dir=folder / "out"), folder / "out"


def test_a_reproducer_is_offered_unless_one_was_tried_in_vain(among_good):
    def line(warning):
        return reproducer_line(replace(among_good[0]._result, reproducer=None, warnings=[warning]))

    assert line("The match of reproducer_out says little.").startswith("Add -o DIR")
    assert line(NO_REPRODUCER) is None


def test_new_error_is_told_from_inherited(among_good):
    result, _ = among_good
    new, inherited = result.places.itertuples()
    assert (result.first_tensor, new.tensor, inherited.tensor) == ("z", "z", "y")
    assert (new.origin, new.optimizers, new.right) == ("new", ["MatmulTransposeFusion"], "baseline")
    assert (inherited.origin, inherited.optimizers) == ("inherited", ["QuickGeluFusion"])
    assert inherited.own_max_abs < 1e-5 < 1e-2 < min(inherited.max_abs, new.own_max_abs)
    assert "FusedMatMul by MatmulTransposeFusion, from Transpose, MatMul" in screen(result)


def test_the_reproducer_is_minimal_valid_and_stands_alone(among_good, tmp_path):
    result, out = among_good
    assert result.reproducer.confirmed and result.reproducer.minimal
    copy = shutil.copytree(out, tmp_path / "elsewhere")
    onnx.checker.check_model(copy / "repro.onnx", full_check=True)
    assert ops(copy / "repro.onnx") == ["Transpose", "MatMul"]
    assert goes_wrong(copy / "repro.onnx", dict(np.load(copy / "repro.npz")))
    assert "otxgraph" not in (copy / "repro.py").read_text()
    ran = subprocess.run([sys.executable, copy / "repro.py"], capture_output=True, text=True)
    assert ran.returncode == 1 and "without MatmulTransposeFusion: same as" in ran.stdout
    report = (copy / "repro.md").read_text()
    assert report.startswith("# MatmulTransposeFusion changes") and str(out.parent) not in report

    # The script is no rubber stamp.
    np.savez(copy / "repro.npz", m=np.zeros((5, 5), "f"), v=np.zeros(5, "f"))
    assert subprocess.run([sys.executable, copy / "repro.py"], capture_output=True).returncode == 0


def test_a_reproducer_is_never_written_over_its_own_model(among_good):
    _, out = among_good
    before = (out / "repro.onnx").read_bytes()
    with pytest.raises(otxgraph.OtxgraphError, match="would be replaced"):
        otxgraph.check(out / "repro.onnx", output_dir=out)
    assert (out / "repro.onnx").read_bytes() == before


@pytest.mark.parametrize("external", [False, True])
def test_weights_too_large_to_save_inline_go_beside_the_graph(tmp_path, monkeypatch, external):
    """Both sides of the place read a large weight, which is folded in one, and a small one."""
    require_transposed()
    text = f"""g (float[300,300] x) => (float[300] y) {{ k = Neg(w) m = Mul(x, k) {TRANSPOSED}
      y = Abs(z) }}"""
    model = parse(text, w=(300, 300), v=(300,))
    path = save(tmp_path, model, save_as_external_data=external, location="weights")
    expected = otxgraph.check(path, provider="cpu", threads=1)
    request = Worker.request

    def refuse_inline(self, method, spec=None, **arguments):
        if spec and spec.save_to and spec.level != "disable" and not spec.config:
            raise WorkerError("Protobuf serialization failed.")
        return request(self, method, spec, **arguments)

    monkeypatch.setattr(Worker, "request", refuse_inline)
    result = otxgraph.check(path, provider="cpu", threads=1, output_dir=tmp_path / "out")
    assert (result.first_tensor, result.places.right[0], result.warnings) == ("z", "baseline", [])
    assert result.to_dict()["places"] == expected.to_dict()["places"]
    assert result.reproducer.confirmed
    assert ops(tmp_path / "out" / "repro.onnx") == ["Transpose", "MatMul"]


def test_a_constant_too_large_for_the_reproducer_is_computed_in_it(tmp_path, monkeypatch):
    require_div_mul()
    monkeypatch.setattr(limits, "MODEL_FILE_BYTES", 50_000)
    text = f"g (int64[3] a) => (int64[9000,3] z) {{ b = Tile(row, times) {DIV_MUL} z = Neg(y) }}"
    weights = ONE | {"row": A_B["b"][None], "times": np.int64([9000, 1])}
    result = run_check(tmp_path, text, {"a": A_B["a"]}, weights, output_dir=tmp_path)
    assert result.reproducer.confirmed and ops(tmp_path / "repro.onnx") == ["Tile", "Div", "Mul"]


def test_a_place_inside_nested_branches_and_a_function(tmp_path):
    require_transposed()
    text = f"""g (bool c, float[5,5] m, float[5] v) => (float[5] y) {{
      o = If(c) <then_branch = a () => (float[5] u) {{
        u = If(c) <then_branch = b () => (float[5] r) {{ {TRANSPOSED} r = Neg(z) }},
                   else_branch = c () => (float[5] z) {{ z = Abs(v) }}> }},
        else_branch = d () => (float[5] z) {{ z = Neg(v) }}>
      y = local.twice(o) }}
      <domain: "local", opset_import: ["" : 17]> twice (x) => (y) {{ y = Add(x, x) }}"""
    model = parse(text)
    model.opset_import.add(domain="local", version=1)
    path = save(tmp_path, model)
    result = otxgraph.check(path, inputs=M_V, provider="cpu", output_dir=tmp_path)
    assert result.first_tensor.split("@")[0] == "z"
    assert result.places.optimizers[0] == ["MatmulTransposeFusion"]
    assert result.reproducer.confirmed and ops(tmp_path / "repro.onnx") == ["Transpose", "MatMul"]


def test_a_place_inside_a_loop_is_the_loop(tmp_path):
    require_transposed()
    text = f"""g (float[5,5] m, float[5] x) => (float[5] y) {{ e = Neg(x)
      l = Loop(n, go, e) <body = body (int64 i, bool c, float[5] v) => (bool d, float[5] z)
        {{ d = Identity(c) {TRANSPOSED} }}>
      y = Abs(l) }}"""
    weights = {"n": np.int64(2), "go": np.bool_(True)}
    result = run_check(tmp_path, text, {"m": M_V["m"], "x": M_V["v"]}, weights)
    first = result.places.iloc[0]
    assert (first.tensor, first.origin, first.right) == ("l", "new", "baseline")
    assert "MatmulTransposeFusion" in first.optimizers


def test_a_difference_that_reaches_no_wrong_output_is_not_the_first(tmp_path):
    require_div_mul()
    require_transposed()
    text = f"""g (int64[3] a, int64[3] b, float[5,5] x, float[5] v) => (float[5] z) {{ {DIV_MUL}
      k = Min(y, zero) s = ReduceSum<keepdims=0>(k) f = Cast<to=1>(s) m = Add(x, f)
      {TRANSPOSED} }}"""
    feed = A_B | {"x": M_V["m"], "v": M_V["v"]}
    result = run_check(tmp_path, text, feed, ONE | {"zero": np.int64(0)})
    assert (result.culprits, result.places.tensor.tolist()) == (["MatmulTransposeFusion"], ["z"])


def test_amplified_rounding_is_not_blamed_on_a_wrong_rewrite(tmp_path):
    text = """g (float[16,64] x) => (float[16,64] y) { p = MatMul(x, w) s = Div(p, k)
      big = Mul(s, huge) y = Sin(big) }"""
    weights = {"w": (64, 64), "k": np.float32(7), "huge": np.full(64, 1e5, "f")}
    result = run_check(tmp_path, text, None, weights)
    assert (result.first_tensor, result.culprits) == ("y", ["MatMulScaleFusion"])
    places = result.places.set_index("tensor")
    assert places.origin.to_dict() == {"s": "rounding", "y": "inherited"}
    assert places.right["s"] == "both" and "amplifies their rounding" in result.warnings[0]


def test_places_are_seen_through_the_blocked_layout(tmp_path):
    text = """g (float[1,32,9,9] x) => (float[1,32,9,9] y) { a = Conv<pads=[1,1,1,1]>(x, w)
      b = Relu(a) c = Conv<pads=[1,1,1,1]>(b, w) d = Relu(c) y = Conv<pads=[1,1,1,1]>(d, w) }"""
    weights = {"w": (32, 32, 3, 3)}
    feed = {"x": np.random.default_rng(0).normal(size=(1, 32, 9, 9)).astype("f")}
    if not goes_wrong(parse(text, **weights).SerializeToString(), feed, rtol=0, atol=0):
        pytest.skip("this CPU has no blocked layout")
    result = run_check(tmp_path, text, feed, weights, rtol=0, atol=0)
    assert (result.first_level, result.culprits) == ("layout", ["NchwcTransformer"])
    assert result.places.tensor.tolist() == ["b", "d", "y"]
    assert (result.places.own_max_abs < 1e-5 * result.outputs.largest.max()).all()


def test_a_float16_tensor_that_ort_computes_in_float32_keeps_its_name(tmp_path):
    text = """g (float16[1,8,9,9] x) => (float16[1,8,9,9] y) { c = Conv(x, w) s = Mul(c, k)
      y = Sin(s) }"""
    random = np.random.default_rng(0)
    shapes = {"w": (8, 8, 1, 1), "k": (8, 1, 1)}
    weights = {name: random.normal(size=shape).astype("f2") for name, shape in shapes.items()}
    result = run_check(tmp_path, text, None, weights, rtol=0, atol=0, output_dir=tmp_path)
    assert (result.first_tensor, result.places.optimizers[0]) == ("s", ["ConvMulFusion"])
    assert result.places.right[0] == "both" and result.reproducer.confirmed


def test_a_wrong_shape(tmp_path):
    require_div_mul()
    text = f"""g (int64 a, int64 b) => (int64[?] z) {{ {DIV_MUL} n = Range(one, y, one)
      z = Neg(n) }}"""
    result = run_check(tmp_path, text, {"a": np.int64(2), "b": np.int64(8)}, ONE)
    assert result.first_tensor == "y" and "shape [3] instead of [0]" in screen(result)


def test_sequences_strings_and_narrow_floats_pass_through(tmp_path):
    require_div_mul()
    text = f"""g (seq(int64[3]) s, bfloat16[3] h) => (string[3] text, seq(int64[3]) list) {{
      a = SequenceAt(s, zero) b = Cast<to=7>(h) {DIV_MUL}
      text = Cast<to=8>(y) list = SequenceInsert(s, y) }}"""
    feed = {"s": A_B["a"], "h": np.float32([20, 30, 40])}
    result = run_check(tmp_path, text, feed, ONE | {"zero": np.int64(0)}, output_dir=tmp_path)
    details = result.outputs[result.outputs.level == "all"].detail.tolist()
    assert details == ["other text in 3 of 3 elements", "element 1: off by up to 10"]
    assert result.first_tensor == "y" and result.reproducer.confirmed


def test_names_stay_text_everywhere(tmp_path):
    require_transposed()
    odd = '\'"""\\\n```\x1b[31m[bold]{0}{{ 1 }} é/'
    model = parse(MATRIX)
    renamed = {"m": "file", "v": f"{odd}v", "z": f"{odd}z"}
    for value in (*model.graph.input, *model.graph.output):
        value.name = renamed[value.name]
    for node in model.graph.node:
        node.name += odd
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    result = otxgraph.check(save(tmp_path, model), provider="cpu", output_dir=tmp_path)
    assert result.first_tensor == f"{odd}z" and result.reproducer.confirmed
    for text in (screen(result), (tmp_path / "repro.md").read_text("utf-8")):
        assert "\x1b" not in text and "[bold]{0}" in text
        assert not any(line.startswith("```") for line in text.splitlines())


def test_without_a_fault_only_the_json_is_written(tmp_path):
    feed = {"a": np.int64([1, 1, 1]), "b": A_B["b"]}
    run_check(tmp_path, INTEGERS, feed, ONE, output_dir=tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["check.json"]
