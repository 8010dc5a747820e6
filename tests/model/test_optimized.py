from otxgraph.model.optimized import load_as_run
from tests.plain_ort import graph_at
from tests.support import parse, save


def test_a_file_as_run_has_no_constant_node_however_it_is_spelled(tmp_path):
    model = parse("""g (float[2] x) => (float[2] y) {
        a = Constant<value = float {2}>() b = Constant<value_float = 3.0>()
        m = Mul(x, a) y = Add(m, b) }""")
    graph = load_as_run(save(tmp_path, model))
    ran = [node.op_type for node in graph_at(model, "ORT_DISABLE_ALL").node]
    assert [node.op for node in graph.nodes] == ran == ["Mul", "Add"]
    assert graph.is_constant("a") and graph.is_constant("b")
