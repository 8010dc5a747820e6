"""A damaged file gives a result or a clear error."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.model.arrays import read_npz
from otxgraph.model.optimized import load_as_run
from otxgraph.model.prepare import prepare
from tests.model.damage import damaged, valid
from tests.support import parse, save


@pytest.mark.slow
@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_any_damage_to_a_model(tmp_path_factory, seed):
    folder = tmp_path_factory.mktemp("damaged")
    path, whole = folder / "damaged.onnx", save(folder, valid(seed))
    path.write_bytes(damaged(seed))
    try:
        graph = otxgraph.load(path)
    except OtxgraphError as error:
        assert str(error).startswith(f"{path}: ") and len(str(error)) < len(str(path)) + 200
        return
    json.dumps(otxgraph.diff(path, whole).to_dict(), allow_nan=False)
    assert list(prepare(path, folder).graph.by_name) == list(graph)
    assert set(load_as_run(path).by_name) <= set(graph)


def test_names_that_are_not_utf8_stay_apart_and_reach_ort(tmp_path):
    model = parse("g (float[2] QA) => (float[2] QC) { QB = Neg(QA) QC = Add(QB, QA) }")
    data = model.SerializeToString()
    for name, byte in ((b"QA", b"\xfd"), (b"QB", b"\xfe"), (b"QC", b"\xff")):
        data = data.replace(name, b"Q" + byte)
    (tmp_path / "m.onnx").write_bytes(data)
    assert list(otxgraph.load(tmp_path / "m.onnx").edges()) == [(r"Q\xfe", r"Q\xff")]
    assert otxgraph.check(tmp_path / "m.onnx", provider="cpu").verdict == "same"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(x) y = Abs(x)", "two nodes write 'y'"),
        ("x = Constant<value_int=2>() y = Abs(x)", "a node writes the input 'x'"),
    ],
)
def test_a_name_with_two_values(tmp_path, nodes, message):
    with pytest.raises(OtxgraphError, match=message):
        otxgraph.clusters(save(tmp_path, f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


ARRAYS = {"x": np.arange(24, dtype="f").reshape(4, 6), "words": np.array(["a", "bc"])}


@settings(max_examples=150)
@given(write=st.sampled_from([np.savez, np.savez_compressed]), data=st.data())
def test_any_damage_to_inputs(tmp_path_factory, write, data):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    write(path, **ARRAYS)
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(data.draw(st.sampled_from([content, content, content[:place]])))
    try:
        found = read_npz(path, "real.npz")
    except OtxgraphError as error:
        assert str(error).startswith("real.npz: ")
    else:
        np.testing.assert_equal(found, ARRAYS)


def npy(array, **header):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        buffer, np.lib.format.header_data_from_array_1_0(array) | header
    )
    return buffer.getvalue() + array.tobytes()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([npy(np.array([{}]))], "pickled objects"),
        ([npy(np.ones(2), shape=(10**13,))], "the size that its shape needs"),
        ([npy(np.ones(2), shape=(1,))], "the size that its shape needs"),
        ([npy(np.zeros(2, "V2"))], "has the type"),
        ([npy(np.ones(2)), npy(np.zeros(2))], "twice"),
        ([b"text"], "not an .npz file"),
    ],
    ids="pickle huge short void twice text".split(),
)
def test_inputs_that_are_not_plain_arrays(tmp_path, members, message):
    with zipfile.ZipFile(tmp_path / "real.npz", "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for member in members:
            archive.writestr("x.npy", member)
    with pytest.raises(OtxgraphError, match=message):
        read_npz(tmp_path / "real.npz", "real.npz")
