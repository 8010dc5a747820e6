import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import otxgraph
from otxgraph.model.prepare import prepare
from otxgraph.model.protos import stored_tensors
from otxgraph.model.spans import without_weights
from tests.support import parse, save

TEXT = """g (float[1,200] x, bool c) => (float[1,200] y) { a = MatMul(x, w) b = MatMul(a, k)
  y = If(c) <then_branch = t () => (float[1,200] r) { r = MatMul(b, inner) },
             else_branch = e () => (float[1,200] q) { q = Neg(b) }> }"""


def weights_everywhere():
    """In the main graph, in a Constant node and in a subgraph."""
    model = parse(TEXT, w=np.full((200, 200), 1, "f"))
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    value, inner = (numpy_helper.from_array(np.full((200, 200), n, "f"), "inner") for n in (2, 3))
    model.graph.node[2].attribute[0].g.initializer.append(inner)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["k"], "k", value=value))
    return model


def test_large_weights_reach_the_copy_without_being_parsed(tmp_path):
    path = save(tmp_path, weights_everywhere())
    assert len(without_weights(path)) < 1000
    (tmp_path / "work").mkdir()
    copy = onnx.load(prepare(path, tmp_path / "work").path)
    values = [np.unique(numpy_helper.to_array(tensor)).tolist() for tensor in stored_tensors(copy)]
    assert values == [[1], [2], [3]]


def test_weights_are_never_all_in_memory(tmp_path):
    path = save(tmp_path, parse(TEXT, w=np.ones((2000, 2000), "f")))
    (tmp_path / "work").mkdir()
    tracemalloc.start()
    prepare(path, tmp_path / "work")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6


def test_inline_weights_beside_external_ones_stay_where_they_are(tmp_path):
    path = save(tmp_path, weights_everywhere(), save_as_external_data=True, location="w.bin")
    assert path.stat().st_size > 160_000
    found = otxgraph.diff(path, provider="cpu")
    assert not found.failure and list(found.lineage.fate) == ["folded", *["kept"] * 5]


def test_a_large_file_cut_or_damaged_is_refused(tmp_path):
    data = weights_everywhere().SerializeToString()
    for broken in (data[:70_000], data[:-170_000], data[:-20], data[:2] + b"\xff" * 99 + data):
        (tmp_path / "m.onnx").write_bytes(broken)
        with pytest.raises(otxgraph.OtxgraphError, match="truncated or corrupt"):
            otxgraph.load(tmp_path / "m.onnx")
