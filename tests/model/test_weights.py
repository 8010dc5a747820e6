import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import otxgraph
from otxgraph.model.protos import set_external
from otxgraph.model.weights import embed_weights, external_bytes

TYPES = [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118


def without_length(folder, dtype, following):
    """A model whose one weight has other bytes after it in its file, and that weight."""
    weight = numpy_helper.from_array(np.ones(301, helper.tensor_dtype_to_np_dtype(dtype)), "w")
    folder.mkdir(exist_ok=True)
    (folder / "data").write_bytes(b"head" + weight.raw_data + following)
    external = TensorProto(name="w", data_type=dtype, dims=[301])
    set_external(external, {"location": "data", "offset": "4"})
    output = helper.make_tensor_value_info("y", dtype, [301])
    node = helper.make_node("Identity", ["w"], ["y"])
    model = helper.make_model(helper.make_graph([node], "g", [], [output], [external]))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return model, weight


@pytest.mark.parametrize("name", TYPES)
def test_a_weight_with_no_stated_length_is_read_at_its_packed_size(tmp_path, name):
    model, weight = without_length(tmp_path, getattr(TensorProto, name), bytes(9000))
    assert external_bytes(model) == len(weight.raw_data)
    embed_weights(model, tmp_path)
    assert model.graph.initializer[0] == weight


def test_the_bytes_after_such_a_weight_are_no_part_of_it(tmp_path):
    for name in "ab":
        without_length(tmp_path / name, TensorProto.INT4, name.encode() * 200)
    assert otxgraph.diff(tmp_path / "a/m.onnx", tmp_path / "b/m.onnx").to_dict()["rewrites"] == []


def test_a_file_too_short_for_such_a_weight_is_refused(tmp_path):
    without_length(tmp_path, TensorProto.INT4, b"")
    (tmp_path / "data").write_bytes(bytes(154))
    with pytest.raises(otxgraph.OtxgraphError, match=r"truncated.*154 of 155 bytes"):
        otxgraph.load(tmp_path / "m.onnx")


def test_only_small_weights_are_embedded_if_asked(tmp_path):
    model, _ = without_length(tmp_path, TensorProto.FLOAT, b"")
    embed_weights(model, tmp_path, most_elements=300)
    assert model == onnx.load(tmp_path / "m.onnx", load_external_data=False)
