"""Fates and origins for each hard kind of rewrite, with the real ORT."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import otxgraph
from otxgraph.common.errors import WorkerError
from otxgraph.model import optimizers
from otxgraph.runtime.client import Worker
from otxgraph.workflows.diff import float16
from tests.plain_ort import graph_at, skip_with_float16_kernels, skip_without_nchwc
from tests.support import assert_accounts_exactly, cli, ops, parse, save, sites, unavailable

IMAGE = "float[1,16,8,8]"
GELU = """{y}d = Div({x}, root) {y}e = Erf({y}d) {y}a = Add({y}e, one)
  {y}m = Mul({x}, {y}a) {y} = Mul({y}m, half)"""
NUMBERS = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}


@pytest.fixture
def diff(tmp_path):
    def run(model, **options):
        found = otxgraph.diff(save(tmp_path, model), provider="cpu", **options)
        assert_accounts_exactly(found)
        assert not found.warnings and not found.failure
        assert not found.to_dict()["lineage"]["unexplained"]
        return found

    return run


def fates(found):
    return {row.name: (row.fate, *row.optimizers) for row in found.lineage.itertuples()}


def origins(found):
    """Each executed node's op with its origins, or with None if it was inserted."""
    rows = found.executed.itertuples()
    return sorted((row.op, " ".join(sorted(row.origins)) or None) for row in rows)


def detail(found, name):
    return found.node(name)["nodes"][0]["steps"][0]["detail"]


def test_folded_merged_removed_and_kept(diff):
    text = """g (float[2] x) => (float[2] y) {
      c = Constant<value_floats=[1.0, 2.0]>() k = Exp(c) i = Identity(x)
      a = Sin(i) b = Sin(x) s = Mul(a, b) y = Add(s, k) }"""
    found = diff(parse(text))
    told = fates(found)
    merged = "a" if told["a"][0] == "merged" else "b"
    assert told == {"a": ("kept",), "b": ("kept",), "s": ("kept",), "y": ("kept",)} | {
        "c": ("folded",),
        "k": ("folded", "ConstantFolding"),
        "i": ("removed", "EliminateIdentity"),
        merged: ("merged", "CommonSubexpressionElimination"),
    }
    assert origins(found) == [("Add", "y"), ("Mul", "s"), ("Sin", "a b")]
    assert list(found.lineage.level[:2]) == ["disable", "basic"]


def test_a_duplicate_is_followed_into_the_fusion_of_its_twin(diff):
    text = """g (float[2] x) => (float[2] y) {
      s = Sigmoid(x) a = Mul(x, s) t = Sigmoid(x) b = Mul(x, t) y = Sub(a, b) }"""
    assert origins(diff(parse(text))) == [("QuickGelu", "a b s t"), ("Sub", "y")]


def test_a_producer_shared_by_a_fused_and_an_unfused_consumer(diff):
    text = """g (float[3,4,4] x, float[3,4,4] w) => (float[3,4,4] y, float[3,4,4] z) {
      t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, w) z = LpNormalization(t) }"""
    found = diff(parse(text))
    assert origins(found) == [("FusedMatMul", "t y"), ("LpNormalization", "z"), ("Transpose", "t")]
    assert (fates(found)["t"], fates(found)["y"]) == (("kept",), ("fused", "MatmulTransposeFusion"))
    (site,) = found.to_dict()["rewrites"]
    assert (ops(site["before"]), ops(site["shared"])) == (["MatMul"], ["Transpose"])


def test_a_producer_that_two_fusions_take_in_counts_once(diff):
    text = """g (float[3,4,4] x, float[3,4,4] w) => (float[3,4,4] z) {
      t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, w) z = MatMul(t, y) }"""
    found = diff(parse(text))
    assert origins(found) == [("FusedMatMul", "t y"), ("FusedMatMul", "t z")]
    told = [(ops(r["before"]), ops(r["shared"])) for r in found.to_dict()["rewrites"]]
    assert told == [(["MatMul", "Transpose"], []), (["MatMul"], ["Transpose"])]


def test_matmul_add_as_reshape_gemm_reshape_twice(diff):
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
      a = MatMul(x, w) c = Add(a, b) r = Softmax(c) d = MatMul(r, w) y = Add(d, b) }"""
    found = diff(parse(text, w=(4, 4), b=(4,)))
    made = [(op, names) for op in ("Gemm", "Reshape", "Reshape") for names in ("a c", "d y")]
    assert origins(found) == sorted([*made, ("Softmax", "r")])


@pytest.mark.parametrize(
    ("last", "fate", "after"),
    [("0,3,1,2", "removed", []), ("0,1,3,2", "moved", [("Transpose", "t y")])],
)
def test_a_transpose_pushed_through_other_nodes(diff, last, fate, after):
    text = f"""g (float[2,2,2,2] x) => (float[2,2,2,2] z) {{ t = Transpose<perm=[0,2,3,1]>(x)
      a = Exp(t) b = Softmax<axis=3>(a) y = Transpose<perm=[{last}]>(b) z = Hardmax(y) }}"""
    found = diff(parse(text))
    assert [told[0] for told in fates(found).values()] == [fate, *["converted"] * 2, fate, "kept"]
    assert origins(found) == [("Exp", "a"), ("Hardmax", "z"), ("Softmax", "b"), *after]
    assert list(found.rewrites.kind) == ["pushed Transpose"]


def test_an_attribute_only_rewrite(diff):
    text = """g (float[1,3,5] x) => (float[1,3,5] y) { p = Pad(x, pads) y = Conv(p, w) }"""
    found = diff(parse(text, pads=np.array([0, 0, 1, 0, 0, 1]), w=(3, 3, 3)))
    assert fates(found) == dict.fromkeys("py", ("fused", "Pad_Fusion"))
    assert found.graph().nodes["y"]["attributes"]["pads"] == [1, 1]


def test_a_weights_transpose_that_a_rule_absorbs_is_not_called_folded(diff):
    text = "g (float[2,4] x) => (float[2,3] y) { t = Transpose<perm=[1,0]>(w) y = Gemm(x, t) }"
    found = diff(parse(text, w=(3, 4)))
    assert fates(found) == dict.fromkeys("ty", ("fused", "GemmTransposeFusion"))


def quantized(zero):
    def pair(x, y):
        return f"{y}q = QuantizeLinear({x}, s, z) {y} = DequantizeLinear({y}q, s, z)"

    text = f"""g ({IMAGE} x) => ({IMAGE} y) {{ {pair("x", "a")}
      k1 = DequantizeLinear(w1, s, o) c1 = Conv(a, k1) {pair("c1", "b")}
      k2 = DequantizeLinear(w2, s, o) c2 = Conv(b, k2) {pair("c2", "y")} }}"""
    weights = {f"w{n}": np.full((16, 16, 1, 1), n, "int8") for n in (1, 2)}
    return parse(text, s=np.float32(0.1), z=zero, o=np.int8(0), **weights)


@pytest.mark.parametrize("zero", [np.uint8(128), np.int8(3)])
def test_qdq_units_and_their_nhwc_forms_are_resolved_per_convolution(diff, zero):
    found = diff(quantized(zero))
    result = found.to_dict()
    unit = ["Conv", "DequantizeLinear", "DequantizeLinear", "QuantizeLinear"]
    assert [ops(site["before"]) for site in sites(result, "QLinearConv")] == [unit] * 2
    converted = [ops(site["after"]) for site in sites(result, "NHWC QLinearConv")]
    assert all(site.count("QLinearConv") == 1 for site in converted) and len(converted) == 2
    assert [row for row in origins(found) if row[0] in ("QLinearConv", "Transpose")] == [
        ("QLinearConv", "a bq c1 k1"),
        ("QLinearConv", "b c2 k2 yq"),
        *[("Transpose", None)] * 2,
    ]


def test_a_transpose_between_dq_and_q_is_called_quantized(diff):
    text = """g (uint8[2,3] x) => (uint8[3,2] y) {
      d = DequantizeLinear(x, s, z) t = Transpose(d) y = QuantizeLinear(t, s, z) }"""
    result = diff(parse(text, s=np.float32(0.1), z=np.uint8(3))).to_dict()
    assert [rewrite["kind"] for rewrite in result["rewrites"]] == ["quantized Transpose"]


def test_a_weight_only_rewrite(diff):
    model = quantized(np.int8(3))
    stored = graph_at(model, "ORT_ENABLE_EXTENDED").initializer
    if not any(tensor.data_type == onnx.TensorProto.UINT8 for tensor in stored):
        pytest.skip("this CPU keeps int8 activations")
    found = diff(model)
    assert fates(found)["aq"] == ("changed", "QDQS8ToU8Transformer")
    assert detail(found, "aq") == "weight z"


def test_nchwc_reorders_are_inserted_with_a_reason(diff):
    text = f"""g ({IMAGE} x) => ({IMAGE} y) {{
      a = Conv(x, v) r = Relu(a) b = Conv(r, w, k) s = Add(b, r) y = Relu(s) }}"""
    found = diff(parse(text, v=(16, 16, 1, 1), w=(16, 16, 1, 1), k=(16,)))
    skip_without_nchwc()
    assert origins(found) == [
        ("Conv", "a r"),
        ("Conv", "b s y"),
        ("ReorderInput", None),
        ("ReorderOutput", None),
    ]
    assert fates(found)["b"] == ("converted", "NchwcTransformer")
    assert found.node("ReorderInput")["executed"][0]["inserted"] == {
        "level": "layout",
        "optimizers": ["NchwcTransformer"],
        "reason": "its consumers work in the NCHWc layout",
    }


SILU = "{0}s = Sigmoid({1}) {0} = Mul({1}, {0}s)"


@pytest.mark.parametrize(
    "body",
    [
        f"""y = If(c) <then_branch = t () => (float[2,2] r) {{ {SILU.format("r", "x")} }},
          else_branch = e () => (float[2,2] q) {{
          k = Constant<value_float=2.0>() q = Sub(x, k) }}>""",
        f"""y = Loop(n, c, x) <body =
          b (int64 i, bool go, float[2,2] v) => (bool on, float[2,2] r) {{
          on = Not(go) {SILU.format("r", "v")} }}>""",
        f"""y = Scan(x) <num_scan_inputs = 1, body = b (float[2] v) => (float[2] r) {{
          {SILU.format("r", "v")} }}>""",
    ],
    ids=["If", "Loop", "Scan"],
)
def test_a_fusion_inside_a_subgraph(diff, body):
    found = diff(parse(f"g (float[2,2] x, bool c, int64 n) => (float[2,2] y) {{ {body} }}"))
    assert fates(found)["y"] == ("kept",)
    assert ("QuickGelu", "Mul:r Sigmoid:rs") in origins(found)
    assert list(found.rewrites.optimizers) == [["QuickGeluFusion"]]


def test_the_taken_branch_of_a_constant_if_is_moved_out(diff):
    text = """g (float[2] x) => (float[2] y) { y = If(c) <
      then_branch = t () => (float[2] r) { a = Sin(x) r = Cos(a) },
      else_branch = e () => (float[2] q) { b = Sin(x) q = Cos(b) }> }"""
    found = diff(parse(text, c=np.bool_(False)))
    assert {name: told[0] for name, told in fates(found).items()} == {
        "Sin:a": "removed",
        "Cos:r": "removed",
        "Sin:b": "moved",
        "Cos:q": "moved",
        "y": "removed",
    }
    assert origins(found) == [("Cos", "Cos:q"), ("Sin", "Sin:b")]


def test_a_function_is_inlined_and_then_fused(diff):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17, "my" : 1]>
      g (float[2] x) => (float[2] y) { a = my.Silu(x) y = my.Silu(a) }
      <domain: "my", opset_import: ["" : 17]>
      Silu (v) => (r) { s = Sigmoid(v) m = Mul(v, s) r = Neg(m) }""")
    found = diff(model)
    assert fates(found) == dict.fromkeys(["Silu:a", "Silu:y"], ("inlined",))
    assert origins(found) == [(op, f"Silu:{n}") for op in ("Neg", "QuickGelu") for n in "ay"]
    steps = found.node("Silu:a")["nodes"][0]["steps"]
    assert [(s["level"], s["fate"]) for s in steps] == [
        ("disable", "inlined"),
        ("extended", "fused"),
    ]


def halves(width):
    text = f"""g (float16[2,{width}] x) => (float16[2,{width}] y) {{
      a = MatMul(x, v) s = Sigmoid(a) m = Mul(a, s) b = MatMul(m, w) y = MatMul(b, u) }}"""
    return parse(text, **{n: np.full((width, width), i, "float16") for i, n in enumerate("uvw")})


def test_float16_casts_are_inserted_on_loading(diff):
    found = diff(halves(4))
    skip_with_float16_kernels(halves(4))
    assert set(fates(found).values()) == {("converted", "CastFloat16Transformer")}
    made = [("MatMul", name) for name in "aby"]
    assert origins(found) == [("Cast", None), ("Cast", None), *made, ("QuickGelu", "m s")]
    assert {why["level"] for why in found.executed.inserted if why} == {"disable"}


def test_casts_around_a_transpose_and_a_constant_change_neither_fate(diff):
    text = """g (float16[4,4] x) => (float16[4,4] y) { k = Constant<value=float16[1]{15360}>()
      a = Pow(x, k) t = Transpose(a) y = Pow(t, k) }"""
    loading = diff(parse(text)).to_dict()["lineage"]["loading"]
    kinds = {rewrite["kind"] for rewrite in loading}
    assert {"folded constants"} <= kinds <= {"folded constants", "float32 Pow", "float32 Transpose"}


def test_sparing_large_float16_weights_gives_what_converting_them_gives(
    diff, tmp_path, monkeypatch
):
    real = diff(halves(32)).to_dict()
    skip_with_float16_kernels(halves(32))
    monkeypatch.setattr(float16, "CONVERTED_BYTES", 0)
    spared = otxgraph.diff(tmp_path / "model.onnx", provider="cpu").to_dict()
    assert "inferred, not done" in spared["warnings"][0]
    assert (spared["rewrites"], spared["lineage"]) == (real["rewrites"], real["lineage"])


def test_weights_too_large_to_save_inline_go_beside_the_graph(diff, monkeypatch):
    text = "g (float[1,200] x) => (float[1,200] y) { k = Exp(v) a = MatMul(x, k) y = MatMul(a, w) }"
    model = parse(text, v=(200, 200), w=(200, 200))
    expected = diff(model).to_dict()["rewrites"]
    request = Worker.request

    def refuse_inline(worker, method, spec=None, **arguments):
        if spec and spec.level != "disable" and not spec.config:
            raise WorkerError("Protobuf serialization failed.")
        return request(worker, method, spec, **arguments)

    monkeypatch.setattr(Worker, "request", refuse_inline)
    assert diff(model).to_dict()["rewrites"] == expected and len(expected) == 1


def test_a_rule_that_is_not_listed_is_credited_to_its_transformer(diff, monkeypatch):
    monkeypatch.delitem(optimizers.RULES["Level1_RuleBasedTransformer"], "EliminateIdentity")
    found = diff(parse("g (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }"))
    assert fates(found)["a"] == ("removed", "Level1_RuleBasedTransformer")


# ORT's C interface by position, since its wheels carry no header: my.Twice, from float to float.
LIBRARY = """
#include <stddef.h>
typedef void *(*Call)();
static void *kernel(void) { static int state; return &state; }
static const char *name(void) { return "Twice"; }
static void *none(void) { return NULL; }
static size_t one(void) { return 1; }
static struct { unsigned version; void *calls[64]; } op = {14, {
    kernel, name, none, one, one, one, one, none, none, none, none, none, one, one, one, one}};
void *RegisterCustomOps(void *options, Call *base) {
    Call *api = base[0](1);
    void *domain;
    api[26]("my", &domain);
    api[27](domain, &op);
    return api[28](options, domain);
}
"""


def test_a_custom_op_library(diff, tmp_path):
    if not shutil.which("cc"):
        unavailable("no C compiler")
    library = tmp_path / "twice.so"
    command = ["cc", "-std=gnu99", "-shared", "-fPIC", "-x", "c", "-o", library, "-"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    model = parse(f"g (float[2] x) => (float[2] y) {{ t = my.Twice(x) {SILU.format('y', 't')} }}")
    model.opset_import.add(domain="my", version=1)
    assert origins(diff(model, custom_ops=[library])) == [("QuickGelu", "y ys"), ("Twice", "t")]
    with pytest.raises(otxgraph.OtxgraphError, match=r"model\.onnx: .*Twice.*--custom-ops"):
        diff(model)
    with pytest.raises(otxgraph.OtxgraphError, match=r"--custom-ops .*absent\.so: no such file"):
        diff(model, custom_ops=[tmp_path / "absent.so"])
    with pytest.raises(otxgraph.OtxgraphError, match=r"--custom-ops: .*model\.onnx"):
        diff(model, custom_ops=[tmp_path / "model.onnx"])


def test_names_from_a_profile_of_an_unnamed_model(diff, tmp_path):
    """Naming the nodes shifts the numbers in the names that ORT generates."""
    import onnxruntime as ort

    body = " ".join(
        f"s{i} = Sigmoid(v{i}) m{i} = Mul(v{i}, s{i}) {GELU.format(x=f'm{i}', y=f'v{i + 1}')}"
        for i in range(3)
    )
    model = parse(f"g (float[2] v0) => (float[2] y) {{ {body} y = Neg(v3) }}", **NUMBERS)
    for node in model.graph.node:
        node.name = ""
    found = diff(model)
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = ort.InferenceSession(tmp_path / "model.onnx", options, ["CPUExecutionProvider"])
    session.run(None, {"v0": np.ones(2, "f")})
    with open(session.end_profiling()) as file:
        names = [event["name"] for event in json.load(file) if event["cat"] == "Node"]
    last = [found.node(name)["executed"][0]["origins"][-1] for name in names]
    assert last == [*(f"Mul:{t}" for t in "m0 v1 m1 v2 m2 v3".split()), "Neg:y"]


@pytest.mark.slow
def test_the_command_answers_in_both_directions():
    def ask(*arguments):
        return cli("diff", "example:encoder", "--provider", "cpu", "--node", *arguments)

    forward = json.loads(ask("/layer.1/mlp/up/Add", "--json").stdout)["node"]
    (executed,) = forward["executed"]
    assert (executed["op"], len(executed["origins"])) == ("BiasGelu", 6)
    backward = ask(f"{executed['name']}_kernel_time").stdout
    assert f"{executed['name']} (BiasGelu in layer.1/mlp" in backward
    assert all(name in backward for name in executed["origins"])
    missing = ask("/layer.1/mlp/up/Ad")
    assert missing.returncode == 2 and "Similar: /layer.1/mlp/up/Add" in missing.stderr


def test_the_lineage_graph_says_how_each_node_is_linked_with_the_next_level(diff):
    text = """g (float[3,4,4] x, float[3,4,4] w) => (float[3,4,4] y, float[3,4,4] z) {
      t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, w)
      n = LpNormalization(t) a = Sin(n) b = Sin(n) z = Sub(a, b) }"""
    history = diff(parse(text))._history
    graph, lives = history.lineage.graph, history.lives
    (fused,) = history.lineage.into("file", "y")
    changes = {
        (*old, new[1], link) for old, new, link in graph.edges(data="link") if link != "kept"
    }
    gone, twin = ("a", "b") if "b" in history.graphs["basic"].by_name else ("b", "a")
    assert changes == {
        ("disable", gone, twin, "merged"),
        ("basic", "y", fused, "rewritten"),
        ("basic", "t", fused, "shared"),
    }
    assert history.lineage.origins("basic", twin) == ["a", "b"]
    made, shared = lives.at["extended", fused], lives.at["disable", "t"]
    assert {life.names["disable"] for life in lives.origins(made)} == {"t", "y"}
    assert (lives.fates(shared), lives.fates(lives.at["disable", gone])) == ([shared], [])
    assert lives.at["disable", gone].duplicate is lives.at["extended", twin]
