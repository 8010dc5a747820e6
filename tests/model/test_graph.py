import networkx as nx
import numpy as np
import onnx
from onnx import helper

import otxgraph
from tests.support import graph_of, parse, save

BRANCHES = """
g (bool c, float[2] x) => (float[2] y) {
  outer = Neg(x)
  y = If(c) <
    then_branch = t () => (float[2] r) { r = Relu(outer) },
    else_branch = e () => (float[2] r) {
      r = If(c) <
        then_branch = tt () => (float[2] q) { q = Abs(outer) },
        else_branch = ee () => (float[2] q) { q = Exp(x) }>
    }>
}"""


def test_nodes_and_edges_carry_their_facts():
    graph = otxgraph.load("example:encoder")
    softmax = graph.nodes["/layer.0/attention/Softmax"]
    assert (softmax["op"], softmax["domain"]) == ("Softmax", "")
    assert (softmax["attributes"], softmax["scope"]) == ({"axis": -1}, "layer.0/attention")
    edge = graph["/layer.0/mlp/up/MatMul"]["/layer.0/mlp/up/Add"][0]
    assert edge["tensor"] == "/layer.0/mlp/up/MatMul_output_0"
    assert (edge["dtype"], edge["shape"][-1], edge["slot"]) == ("float32", 512, 1)
    assert nx.is_directed_acyclic_graph(graph)
    assert list(graph.graph["inputs"]) == ["input_ids", "attention_mask"]


def test_unnamed_and_duplicate_names_become_unique(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) c = Neg(b) y = Neg(c) }")
    for node, name in zip(model.graph.node, ["n", "n", "n#2", ""], strict=True):
        node.name = name
    graph = otxgraph.load(save(tmp_path, model))
    assert dict(graph.nodes(data="original_name")) == {
        "n": "n",
        "n#3": "n",
        "n#2": "n#2",
        "Neg:y": "",
    }
    assert nx.dag_longest_path_length(graph) == 3


def test_omitted_inputs_and_outputs_connect_nothing(tmp_path):
    text = """g (float[2] x, float top) => (float[2] y) {
      a, "" = Dropout(x)  b = Mul(a, a)  y = Clip(b, "", top) }"""
    graph = otxgraph.load(save(tmp_path, text))
    assert sorted(graph.edges(data="slot")) == [("a", "b", 0), ("a", "b", 1), ("b", "y", 0)]
    assert graph.nodes["y"]["inputs"] == ("b", "", "top")


def test_subgraphs_read_outer_tensors_and_may_reuse_names(tmp_path):
    graph = otxgraph.load(save(tmp_path, BRANCHES))
    assert set(graph.successors("outer")) == {"Relu:r", "Abs:q", "If:r", "y"}
    assert set(graph.predecessors("If:r")) == {"outer", "Abs:q", "Exp:q"}
    assert (graph.nodes["Abs:q"]["parent"], graph.nodes["Abs:q"]["branch"]) == (
        "If:r",
        "then_branch",
    )
    assert nx.is_directed_acyclic_graph(graph)


def test_it_holds_no_weights(tmp_path):
    model = parse(
        "g (float[300] x) => (float[300] y) { a = MatMul(x, w) y = Add(a, k) }", w=(300, 300)
    )
    big = onnx.numpy_helper.from_array(np.arange(300, dtype="f"))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["k"], "k", value=big))
    graph = otxgraph.load(save(tmp_path, model))
    assert graph.graph["initializers"]["w"] == {
        "tensor": "w",
        "dtype": "float32",
        "shape": (300, 300),
    }
    assert set(graph.nodes["k"]["attributes"]["value"]) == {"dtype", "shape", "digest"}


def test_large_attributes_become_digests_of_their_content(tmp_path):
    model = parse("g (float[300] x) => (float[300] y) { y = Sum(x, a, b) }")
    for name, value in (("a", 0), ("b", 1)):
        tensor = onnx.numpy_helper.from_array(np.full(300, value, "f"))
        model.graph.node.insert(0, helper.make_node("Constant", [], [name], name, value=tensor))
    model.graph.node[2].attribute.append(helper.make_attribute("engine", bytes(10**5)))
    attributes = dict(otxgraph.load(save(tmp_path, model)).nodes(data="attributes"))
    assert attributes["a"] != attributes["b"]
    assert list(attributes["y"]["engine"]) == ["digest"]


def test_scope_comes_from_dynamo_metadata(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    scopes = "['', 'blocks.0', 'blocks.0.mlp', 'neg']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert otxgraph.load(save(tmp_path, model)).nodes["y"]["scope"] == "blocks.0.mlp"


def test_depth_is_no_limit(tmp_path):
    body = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(5000))
    path = save(tmp_path, f"g (float[2,2] x) => (float[2,2] t5000) {{ t0 = MatMul(x, x) {body} }}")
    assert len(otxgraph.load(path)) == 5001
    (cluster,) = otxgraph.clusters(path).to_dict()["clusters"]
    assert len(cluster["epilogue"]) == len(cluster["following_paths"][0]) == 5000


def test_nodes_are_sorted_only_where_the_file_is_not_and_cycles_come_last():
    def order(body):
        graph = graph_of(f"g (float x) => (float y) {{ {body} }}")
        return "".join(node.name for node in graph.sorted_nodes)

    assert order("a = Neg(x) b = Neg(a) c = Neg(x) y = Add(b, c)") == "abcy"
    assert order("y = Add(b, c) b = Neg(a) a = Neg(x) c = Neg(x)") == "acby"
    assert order("y = Neg(b) b = Add(c, a) c = Neg(b) a = Neg(x)") == "aybc"
