import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st

import otxgraph
from otxgraph.analysis.clusters import find_clusters, group_order
from otxgraph.model.examples import build_example
from tests.support import graph_of, save


def clusters(body, outputs="float y"):
    graph = graph_of(f"g (float x, float w, float m) => ({outputs}) {{ {body} }}")
    return {cluster.anchor: cluster for cluster in find_clusters(graph, with_paths=True)}


def test_walks_both_ways_with_side_inputs_until_a_stop():
    found = clusters(
        """far = Neg(x) r = Reshape(far, w) p = Abs(r) q = Transpose(p) A = MatMul(q, w)
        u = Unsqueeze(m, w) s = Sigmoid(u) a = Mul(A, s) b = Softmax(a) z = Squeeze(b) y = Neg(z)"""
    )["A"]
    assert found.nodes == ["p", "q", "A", "s", "a", "b"]
    assert (found.previous_paths, found.following_paths) == ([["p", "q"]], [["a", "b"]])
    assert (found.side_inputs, found.epilogue, found.elementwise) == (["s"], ["a", "b"], 4)


def test_the_nearest_anchor_owns_and_the_producer_wins_a_tie():
    found = clusters("A = MatMul(x, w) a = Neg(A) tie = Neg(a) b = Neg(tie) y = Gemm(b, w)")
    assert (found["A"].nodes, found["y"].nodes) == (["A", "a", "tie"], ["b", "y"])


@pytest.mark.parametrize(
    ("body", "outputs", "epilogue"),
    [
        ("a = Neg(A) b = Erf(a) y = Mul(a, b)", "float y", ["a"]),
        ("a = Neg(A) y = Neg(a)", "float y, float a", ["a"]),
        ("a = Mul(A, A) t = Transpose(a) y = Neg(t)", "float y", ["a"]),
        ("a = Neg(A) y = Add(a, A)", "float y", []),
    ],
)
def test_the_epilogue_is_strict(body, outputs, epilogue):
    assert clusters(f"A = MatMul(x, w) {body}", outputs)["A"].epilogue == epilogue


def test_the_epilogue_may_end_in_the_next_cluster_but_not_in_its_epilogue():
    found = clusters("A = MatMul(x, w) a = Add(A, m) r = Relu(a) y = MatMul(r, w)")
    assert (found["A"].epilogue, found["y"].nodes) == (["a", "r"], ["r", "y"])
    found = clusters("A = MatMul(x, w) B = MatMul(m, w) y = Add(A, B)")
    assert (found["A"].epilogue, found["B"].epilogue) == (["y"], [])


def test_no_cluster_runs_along_the_residual_stream():
    """GPT-2's shape: Reshapes hide each layer's anchor, so nothing nearer claims the stream."""
    layers = " ".join(
        f"i{n} = Reshape(s{n}, w) L{n} = Gemm(i{n}, w) "
        f"o{n} = Reshape(L{n}, w) s{n + 1} = Add(s{n}, o{n})"
        for n in range(6)
    )
    found = clusters(f"first = MatMul(x, w) s0 = Neg(first) {layers} n = Neg(s6) y = MatMul(n, w)")
    assert (found["first"].nodes, found["y"].nodes) == (["first", "s0"], ["s6", "n", "y"])


def test_paths_do_not_multiply_on_diamonds():
    diamonds = " ".join(
        f"l{n} = Neg(t{n}) r{n} = Abs(t{n}) t{n + 1} = Add(l{n}, r{n})" for n in range(40)
    )
    found = clusters(f"t0 = MatMul(x, w) {diamonds}", "float t40")["t0"]
    assert len(found.following_paths) == 41
    assert {name for path in found.following_paths for name in path} == set(found.nodes) - {"t0"}


def test_op_sets_are_configurable():
    def found(**options):
        return otxgraph.clusters("example:cnn", **options).clusters.set_index("anchor")

    assert list(found().op) == ["MatMul", "MatMul"]
    assert not any("Conv" in name for nodes in found().nodes for name in nodes)
    assert list(found(conv=True).op).count("Conv") == 7
    assert list(found(anchors=["Softmax"], stops="Add,Sub").nodes) == [["/head/Softmax"]]
    assert list(found(elementwise=["Softmax"]).elementwise) == [0, 1]


def test_a_cluster_before_and_after():
    def epilogue(level):
        found = otxgraph.clusters("example:encoder", level=level, provider="cpu")
        row = found.clusters.set_index("anchor").loc["/layer.0/mlp/up/MatMul"]
        return [found.graph().nodes[name]["op"] for name in row.epilogue]

    assert (epilogue("disable"), epilogue("extended")) == (["Add"], ["BiasGelu"])


def test_groups_are_consecutive_runs_around_an_anchor():
    found = clusters(
        "p = Neg(x) o = Shape(x) A = MatMul(p, w) a = Neg(A) z = Shape(m) b = Neg(a) y = Neg(b)"
    )
    assert group_order("p o A a z b y".split(), found.values()) == [
        ["p"],
        ["o"],
        ["A", "a"],
        ["z"],
        ["b"],
        ["y"],
    ]


def profiled(path, level=0):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel(level)
    options.enable_profiling, options.profile_file_prefix = True, str(path)
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, {value.name: np.ones((1, 4), "int64") for value in session.get_inputs()})
    return session.end_profiling()


@pytest.mark.slow
@pytest.mark.parametrize(("level", "number"), [(None, 0), ("disable", 0), ("all", 99)])
def test_a_profile_of_unnamed_nodes_gives_the_same_order(tmp_path, level, number):
    def outputs_in_order(model, name):
        path = save(tmp_path, model, name)
        found = otxgraph.clusters(path, level=level, provider="cpu", profile=profiled(path, number))
        assert not found.warnings
        outputs = dict(found.graph().nodes(data="outputs"))
        return [outputs[name][0] for group in found.groups for name in group]

    unnamed = build_example("encoder")
    for node in unnamed.graph.node:
        node.name = ""
    assert outputs_in_order(unnamed, "a.onnx") == outputs_in_order(
        build_example("encoder"), "b.onnx"
    )


def test_groups_follow_a_real_profile(tmp_path):
    path = save(tmp_path, build_example("encoder"))
    profile = profiled(path)
    with open(profile) as file:
        ran = [
            e["name"].removesuffix("_kernel_time") for e in json.load(file) if e["cat"] == "Node"
        ]

    assert ran != [node.name for node in onnx.load(path).graph.node]
    assert [
        name for group in otxgraph.clusters(path, profile=profile).groups for name in group
    ] == ran
    with pytest.raises(otxgraph.OtxgraphError, match="not a profile of this graph"):
        otxgraph.clusters("example:cnn", profile=profile)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["MatMul", "Add", "Mul", "Reshape"]),
            st.integers(0, 5),
            st.integers(0, 5),
        ),
        min_size=1,
        max_size=30,
    )
)
def test_clusters_are_disjoint_and_groups_cover_every_node(steps):
    body = " ".join(
        f"t{n + 1} = {op}(t{max(n - a, 0)}, t{max(n - b, 0)})" for n, (op, a, b) in enumerate(steps)
    )
    graph = graph_of(f"g (float t0) => (float t{len(steps)}) {{ {body} }}")
    found = find_clusters(graph)
    members = [name for cluster in found for name in cluster.nodes]
    order = [node.name for node in graph.nodes]
    assert len(members) == len(set(members))
    assert [cluster.anchor for cluster in found] == [
        n.name for n in graph.nodes if n.op == "MatMul"
    ]
    assert all(graph.by_name[name].op != "Reshape" for name in members)
    assert [name for group in group_order(order, found) for name in group] == order


@pytest.mark.parametrize(
    "quantize",
    [
        "q, s, z = DynamicQuantizeLinear(a)",
        "h = ReduceMax(a) s = Div(h, m) q = QuantizeLinear(a, s)",
    ],
)
def test_no_walk_goes_around_a_quantized_convolution_by_its_scale(quantize):
    found = clusters(
        f"""A = MatMul(x, w) a = Relu(A) {quantize} c = ConvInteger(q, w) k = Mul(s, m)
        f = Cast<to=1>(c) o = Mul(f, k) r = Relu(o) y = MatMul(r, w)"""
    )
    assert found["A"].nodes[-1] == "q"
    assert found["y"].nodes == ["k", "f", "o", "r", "y"]
