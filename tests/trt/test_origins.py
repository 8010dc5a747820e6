from collections import Counter

import pytest

from otxgraph import OtxgraphError, trt
from otxgraph.analysis.clusters import find_clusters
from otxgraph.common.rows import as_json
from otxgraph.trt.analysis.names import name_parts
from otxgraph.trt.analysis.origins import map_layers
from otxgraph.trt.analysis.summary import engine_row
from otxgraph.trt.engine import engine_graph
from otxgraph.trt.readers.join import read_engine
from tests.support import graph_of, parse, save, shared
from tests.trt.engines import A100, FP16, FP32, conv, cookbook, layer, members, write

# The cookbook's MNIST model, with the names that its engines' files show.
MNIST = """g (float[1,1,28,28] x) => (float[1,10] y, int64[1] z) {
    [node_conv2d] conv2d = Conv<pads=[2,2,2,2]>(x, w1)
    [node_relu] relu = Relu(conv2d)
    [node_max_pool2d] max_pool2d = MaxPool<kernel_shape=[2,2], strides=[2,2]>(relu)
    [node_conv2d_1] conv2d_1 = Conv<pads=[2,2,2,2]>(max_pool2d, w2)
    [node_relu_1] relu_1 = Relu(conv2d_1)
    [node_max_pool2d_1] max_pool2d_1 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(relu_1)
    [node_view] view = Flatten(max_pool2d_1)
    [node_linear] linear = Gemm(view, w3)
    [node_relu_2] relu_2 = Relu(linear)
    [node_linear_1] y = Gemm(relu_2, w4)
    [node_softmax] softmax = Softmax(y)
    [node_argmax] z = ArgMax<axis=1, keepdims=0>(softmax)
}"""
WEIGHTS = {"w1": (32, 1, 5, 5), "w2": (64, 32, 5, 5), "w3": (3136, 16), "w4": (16, 10)}


def mapped(files, model=None):
    return as_json(engine_row(map_layers(read_engine(files), model)))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("Conv_0 + Relu_1 || Conv_2", ["Conv_0", "Relu_1", "Conv_2"]),
        ("c + PWN(PWN(/a/Sigmoid, /a/Mul), Add_3)", ["c", "/a/Sigmoid", "/a/Mul", "Add_3"]),
        ("reshape_after_Gemm_48", ["Gemm_48"]),
        ("copied_squeeze_after_(Unnamed Layer* 3) [ElementWise]", []),
        ("{ForeignNode[b + ONNXTRT_Broadcast_4.../last/Add]}", ["b", "/last/Add"]),
        ("/q/MatMul+/k/MatMul_myl0_3", ["/q/MatMul", "/k/MatMul"]),
        ("__myl_AddMaxrSubExpSum_myl4_2", []),
        ("/m/Split_output_0 copy", []),
    ],
)
def test_names_are_taken_apart(name, parts):
    assert name_parts(name) == parts


def test_metadata_myelin_and_a_node_in_two_layers():
    result = mapped([cookbook("model-trained-exportLayerInfo.log")])
    found = members(result)
    assert found[0] == {"node_conv2d": "metadata", "node_relu": "metadata"}
    assert [list(row) for row in found[5:]] == [
        ["node_linear_1"],
        ["node_linear_1", "node_softmax"],
        ["node_softmax", "node_argmax"],
        [],
    ]
    assert result["layers"][8]["assists"] == "__myl_DivMulMaxr_myl4_3"
    last = result["rewrites"][-1]
    assert (last["kind"], len(last["before"]), len(last["after"])) == ("Gemm+Softmax+ArgMax", 3, 4)


def test_names_alone_find_what_the_metadata_says():
    engine = read_engine([shared("traces/trt/resnet50-int8-trt86/resnet50-int8.engine.graph.json")])
    expected = [list(row.onnx_names) for row in engine.layers]
    for row in engine.layers:
        row.onnx_names = ()
    assert [list(origin.members) for origin in map_layers(engine).origins] == expected


@pytest.mark.parametrize("name", ["model-trained-exportLayerInfo.log", "result-02.log"])
def test_rewrites_account_for_every_node_and_layer(name):
    model = graph_of(MNIST, **WEIGHTS)
    result = mapped([cookbook(name)], model)
    before, after = (
        Counter(m["name"] for r in result["rewrites"] for m in r[side])
        for side in ("before", "after")
    )
    assert before == Counter(list(model.by_name))
    assert after == Counter(row["name"] for row in result["layers"])
    assert all(rewrite["after"] for rewrite in result["rewrites"])


def test_a_region_holds_the_nodes_between_its_tensors():
    found = members(mapped([cookbook("result-02.log")], graph_of(MNIST, **WEIGHTS)))
    assert found[3] == {"node_conv2d_1": "name", "node_relu_1": "name"}
    assert found[5] == {
        "node_view": "between",
        "node_linear": "between",
        "node_relu_2": "between",
        "node_linear_1": "tensor",
        "node_softmax": "between",
        "node_argmax": "tensor",
    }


def test_myelin_kernels_without_metadata_are_found_by_name():
    found = members(mapped([cookbook("result-05.log")], graph_of(MNIST, **WEIGHTS)))
    assert (found[1], found[10]) == ({"node_conv2d": "name"}, {"node_linear_1": "name"})


def test_unnamed_nodes_go_to_the_layer_that_absorbed_them(tmp_path):
    model = graph_of(
        "g (float[1,8,4,4] x) => (float[1,8,4,4] y) "
        "{ c = Conv(x, w) r = Relu(c) d = Conv(r, w) y = Relu(d) }",
        w=(8, 8, 1, 1),
    )
    copy = "Reformatting CopyNode for Output Tensor 0 to c"
    rows = [conv("w + c", "x", "t"), layer(copy, "t", "r", "Reformat"), conv("d", "r", "y")]
    result = mapped([write(tmp_path, rows)], model)
    assert members(result) == [{"c": "name", "r": "tensor"}, {}, {"d": "name", "y": "tensor"}]
    assert result["layers"][1]["assists"] == "w + c"


def test_nodes_without_names_and_names_that_look_fused(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { t = Relu(x) y = Tanh(t) }")
    model.graph.node[0].name, model.graph.node[1].name = "", "a + b"
    graph = write(tmp_path, [layer("PWN(node_of_t)", "x", "t"), layer("a + b", "t", "y")])
    result = trt.layers(graph, model=save(tmp_path, model), provider="cpu").to_dict()
    assert members(result) == [{"Relu:t": "name"}, {"a + b": "name"}]


def test_another_model_is_refused():
    with pytest.raises(OtxgraphError, match=r"was not built from this model.*'Conv_0'"):
        trt.layers(shared(f"{A100}/fp16"), model="example:cnn")


def test_reused_tensor_names_and_concatenations(tmp_path):
    rows = [layer(*row.split(",")) for row in ("a,x,t", "b,t,t", "c,t,u", "d,x,u", "e,u,y")]
    graph = engine_graph(read_engine([write(tmp_path, rows)])).to_networkx()
    assert sorted(graph.edges()) == [("a", "b"), ("b", "c"), ("c", "e"), ("d", "e")]


def test_cluster_analysis_runs_on_an_engine():
    graph = engine_graph(read_engine([cookbook("model-trained-exportLayerInfo.log")]))
    assert [cluster.anchor for cluster in find_clusters(graph)] == ["node_linear_myl4_0"]


def test_findings_of_the_quantized_resnet():
    found = trt.layers(shared(f"{A100}/qat")).findings.groupby("code")["layer"].apply(list)
    assert found["higher_precision"] == ["MaxPool_12", "GlobalAveragePool_246"]
    assert found["reformat"] == ["Reformatting CopyNode for Output Tensor 0 to MaxPool_12"]
    assert len(found["unfused_qdq"]) == 10
    # Quantizing the residuals and the pooling leaves only the input's.
    fixed = trt.layers(shared(f"{A100}/qat-residual-qgap")).findings
    assert fixed[["code", "layer"]].values.tolist() == [["unfused_qdq", "QuantizeLinear_2"]]
    assert "inputIOFormats" in fixed["remedy"][0]


def test_a_lone_dequantize_gets_its_own_remedy():
    found = trt.layers(shared(f"{A100}/qat-residual")).findings.set_index("layer")["remedy"]
    assert "on that layer's output" in found["DequantizeLinear_291"]


def test_a_convolution_always_has_a_node(tmp_path):
    rows = [conv("12 + Conv_3", "x", "t"), conv("14", "t", "y")]
    assert members(mapped([write(tmp_path, rows)])) == [{"Conv_3": "name"}, {"14": "name"}]


def test_a_conversion_to_the_lowest_precision_is_no_fault(tmp_path):
    rows = [
        layer("cast", "x", "t", "kgen", to=FP16),
        conv("low", "t", "u", form=FP16, to=FP32),
        conv("high", "u", "y"),
    ]
    assert trt.layers(write(tmp_path, rows, [1, 1, 1])).findings["layer"].tolist() == ["high"]


def test_clusters_show_ort_beside_tensorrt(tmp_path):
    model = save(tmp_path, parse(MNIST, **WEIGHTS))
    engine = cookbook("model-trained-exportLayerInfo.log")
    result = trt.layers(engine, model=model, provider="cpu", output_dir=tmp_path).to_dict()
    clusters = {row["anchor"]: row for row in result["clusters"]}
    assert ["Conv", "Relu"] in [unit["ops"] for unit in clusters["node_conv2d"]["ort"]]
    last = clusters["node_linear_1"]
    assert [unit["ops"] for unit in last["ort"]] == [["Gemm"], ["Softmax"], ["ArgMax"]]
    assert [unit["ops"] for unit in last["tensorrt"]] == [
        ["Gemm"],
        ["Gemm", "Softmax"],
        ["Softmax", "ArgMax"],
    ]
    assert "Gemm | Gemm+Softmax" in (tmp_path / "report.html").read_text("utf-8")


def test_the_model_may_be_in_memory(tmp_path):
    graph = write(tmp_path, [layer("k", "x", "y", "kgen", onnx=["y"])])
    model = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    result = trt.layers(graph, model=model, provider="cpu").to_dict()
    assert [node["op"] for node in result["layers"][0]["nodes"]] == ["Relu"] and result["ort"]
