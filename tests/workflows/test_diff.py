import json
from collections import Counter

import numpy as np
import onnx
import pytest

import otxgraph
from otxgraph.model.examples import build_example
from tests.plain_ort import skip_without_nchwc
from tests.support import LIGHT, MINILM, assert_accounts_exactly, ops, parse, save, shared, sites

LAYER_NORM = sorted("ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add".split())
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def diff(model):
    found = otxgraph.diff(model, provider="cpu")
    assert_accounts_exactly(found)
    assert not found.warnings
    assert all(found.rewrites.optimizers.map(bool))
    result = found.to_dict()
    assert not result["lineage"]["unexplained"]
    return result


def counts(result):
    return [row["nodes"] for row in result["levels"] if row["level"] != "layout"]


def summary(result):
    return [
        (r["kind"], r["optimizers"], ops(r["before"]), ops(r["after"])) for r in result["rewrites"]
    ]


@pytest.mark.network
def test_minilm_has_exactly_its_fusions(downloaded):
    result = diff(downloaded())
    assert (result["file_nodes"], counts(result)) == (637, [491, 323, 183, 183])
    extended = [
        row
        for row, r in zip(summary(result), result["rewrites"], strict=True)
        if r["level"] == "extended"
    ]
    gelu = sorted("Add Div Erf Add Mul Mul".split())
    assert sorted(extended) == (
        [("BiasGelu", ["GeluFusionL2", "BiasGeluFusion"], gelu, ["BiasGelu"])] * 6
        + [("FusedMatMul", ["MatMulScaleFusion"], ["Div", "MatMul"], ["FusedMatMul"])] * 6
        + [("LayerNormalization", ["LayerNormFusionL2"], LAYER_NORM, ["LayerNormalization"])] * 13
    )
    for site in sites(result, "LayerNormalization"):
        assert {m["name"].rpartition("/")[0] for m in site["before"]} == {"/" + site["scope"]}
    assert not any(r["after"] for r in result["rewrites"] if r["level"] == "basic")
    assert len(otxgraph.clusters(MINILM).clusters) == 48


@pytest.mark.network
def test_quantized_minilm(downloaded):
    result = diff(downloaded(MINILM.replace("model.", "model_quantized.")))
    assert counts(result) == [626, 458, 162, 162]
    assert [len(site["before"]) for site in sites(result, "MatMulIntegerToFloat")] == [5] * 18
    assert [len(site["before"]) for site in sites(result, "DynamicQuantizeMatMul")] == [6] * 18


@pytest.mark.network
def test_piper(downloaded):
    result = diff(downloaded(PIPER))
    assert counts(result) == [3845, 2702, 2545, 2545]
    made = ops(m for r in result["rewrites"] if r["level"] == "extended" for m in r["after"])
    assert [made.count(op) for op in ("Gelu", "FusedMatMul", "FusedConv", "Split")] == [
        24,
        20,
        8,
        29,
    ]


@pytest.mark.slow
def test_resnet50_is_a_rewrite_per_convolution():
    result = diff(LIGHT / "light_resnet50.onnx")
    assert counts(result)[:3] == [415, 123, 90]
    folded = sites(result, "BatchNormalization into Conv")
    assert [site["optimizers"] for site in folded] == [["ConvBNFusion"]] * 53
    assert len(sites(result, "FusedConv")) == 33
    skip_without_nchwc()
    assert counts(result)[3] == 59
    assert [len(site["after"]) for site in sites(result, "NCHWc Conv")] == [1] * 53
    assert max(len(site["before"]) for site in sites(result, "NCHWc Conv")) == 3


@pytest.mark.slow
def test_densenet_credits_the_rules_and_not_the_folding_that_unblocked_them():
    nodes = diff(LIGHT / "light_densenet121.onnx")["lineage"]["nodes"]
    fused = Counter(
        (node["op"], *node["optimizers"])
        for node in nodes
        if (node["fate"], node["level"]) == ("fused", "basic") and node["op"] != "Conv"
    )
    rules = {"BatchNormalization": "ConvBNFusion", "Mul": "ConvMulFusion", "Add": "ConvAddFusion"}
    assert fused == dict.fromkeys(rules.items(), 59)


@pytest.mark.slow
def test_the_encoder_example_fuses_whatever_its_nodes_are_called(tmp_path):
    model = build_example("encoder")
    for index, node in enumerate(model.graph.node):
        node.name = "same" if index % 2 else ""
    named = diff("example:encoder")
    kinds = [row[0] for row in summary(named)]
    assert [kinds.count(kind) for kind in ("LayerNormalization", "BiasGelu", "FusedMatMul")] == [
        1,
        3,
        3,
    ]
    assert len(kinds) == 13
    assert sorted(summary(diff(save(tmp_path, model)))) == sorted(summary(named))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "a = Softmax(x) b = Identity(a) y = LeakyRelu(b)",
            [("removed Identity", ["EliminateIdentity"])],
        ),
        (
            "i = Identity(x) a = Softmax(i) y = Identity(a)",
            [("removed Identity", ["EliminateIdentity"])] * 2,
        ),
        (
            "a = Exp(x) b = Exp(x) y = Sub(a, b)",
            [("removed Exp", ["CommonSubexpressionElimination"])],
        ),
        ("k = Exp(w) y = Add(x, k)", [("folded constants", ["ConstantFolding"])]),
        ("a = Relu(x) y = Clip(a, low, high)", [("Relu into Clip", ["FuseReluClip"])]),
        ("p = Less(x, w) n = Not(p) y = Where(n, x, w)", [("Not into Where", ["NotWhereFusion"])]),
    ],
)
def test_neighbours_of_a_rewrite_are_left_out(tmp_path, body, expected):
    model = parse(
        f"g (float[2,2] x) => (float[2,2] y) {{ {body} }}",
        w=(2, 2),
        low=np.float32(-1),
        high=np.float32(6),
    )
    assert [row[:2] for row in summary(diff(save(tmp_path, model)))] == expected


def test_an_unblocked_rule_is_credited_not_its_enabler(tmp_path):
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) {
      k = Exp(w) c = Conv(x, k) y = BatchNormalization(c, s, s, s, s) }"""
    rows = summary(diff(save(tmp_path, parse(text, w=(2, 2, 1, 1), s=(2,)))))
    assert sorted(row[:2] for row in rows if "NCHWc" not in row[0]) == [
        ("BatchNormalization into Conv", ["ConvBNFusion"]),
        ("folded constants", ["ConstantFolding"]),
    ]


def test_a_fusion_of_nodes_that_another_optimizer_made_is_credited(tmp_path):
    text = """g (float[2,2] x) => (float[2,2] y) { y = If(c) <
      then_branch = t () => (float[2,2] r) { m = MatMul(x, w) r = Add(m, w) },
      else_branch = e () => (float[2,2] r) { r = Neg(x) }> }"""
    result = diff(save(tmp_path, parse(text, w=(2, 2), c=np.bool_(True))))
    (row,) = summary(result)
    assert result["lineage"]["executed"][0]["origins"] == ["MatMul:m", "Add:r"]
    assert row[:2] == ("Gemm", ["ConstantFolding", "MatMulAddFusion"])


def test_a_large_constant_that_shape_inference_reads(tmp_path):
    text = "g (float[2] v) => (float[300,4] y) { y = OneHot(i, d, v) }"
    model = parse(text, opset=10, i=np.ones(300, "f"), d=np.float32(4))
    assert counts(diff(save(tmp_path, model))) == [1] * 4


def test_external_data_in_any_attribute(tmp_path):
    text = "g (int64[1] s) => (float[?] y) { y = ConstantOfShape(s) }"
    model = parse(text)
    value = onnx.numpy_helper.from_array(np.ones(1, "f"), "v")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("value", value))
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    assert counts(diff(save(tmp_path, model, location="w.bin", **options))) == [1] * 4


def test_a_three_dimensional_matmul_add_is_one_rewrite(tmp_path):
    model = parse(
        "g (float[2,3,4] x) => (float[2,3,4] y) { a = MatMul(x, w) y = Add(a, b) }",
        w=(4, 4),
        b=(4,),
    )
    assert summary(diff(save(tmp_path, model))) == [
        ("Gemm", ["MatMulAddFusion"], ["Add", "MatMul"], ["Gemm", "Reshape", "Reshape"])
    ]


def test_an_opset_newer_than_orts(tmp_path):
    path = save(tmp_path, parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=99))
    with pytest.raises(
        otxgraph.OtxgraphError, match=r"model\.onnx: uses opset 99 .* supports up to \d+"
    ):
        otxgraph.diff(path)
    model = onnx.load(path)
    model.ir_version = 99
    with pytest.raises(
        otxgraph.OtxgraphError, match=r"model\.onnx: has IR version 99 \(opset 99\)"
    ):
        otxgraph.diff(save(tmp_path, model))


@pytest.mark.slow
def test_every_sample_that_fires_names_its_optimizer():
    cases = sorted(shared("cases").glob("fires_*"))
    assert cases
    for case in cases:
        named = {name for row in summary(diff(case / "model.onnx")) for name in row[1]}
        assert json.loads((case / "case.json").read_text())["optimizer"] in named, case.name
