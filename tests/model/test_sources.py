import os
import sys

import numpy as np
import onnx
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.model import hub
from otxgraph.model.examples import build_example
from otxgraph.model.prepare import prepare
from tests.support import parse, save

LINEAR = "g (float[1,40] x) => (float[1,40] y) { a = MatMul(x, w) y = Add(a, b) }"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "is empty"),
        (LFS, "Git LFS pointer"),
        (b"just some text\n", "not an ONNX model"),
        (b'{"graph": 1}', "not an ONNX model"),
        (b"PK\x03\x04abc", "PyTorch checkpoint"),
        (b"<!doctype html>", "web page"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(OtxgraphError, match=rf"m\.onnx: .*{message}"):
        otxgraph.load(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    model = parse(LINEAR)
    del model.opset_import[1:]
    data = model.SerializeToString()
    for size in range(1, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:size])
        with pytest.raises(OtxgraphError, match="truncated"):
            otxgraph.load(tmp_path / "m.onnx")


@pytest.mark.skipif(sys.platform == "win32", reason="uses /dev")
def test_a_pipe_is_read_and_a_device_is_not(tmp_path):
    path = save(tmp_path, parse(LINEAR, w=(40, 40), b=(40,)))
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(path.read_bytes())
        assert otxgraph.diff(f"/dev/fd/{reading}", path).to_dict()["rewrites"] == []
    with pytest.raises(OtxgraphError, match="is a pipe or a device"):
        otxgraph.load("/dev/zero")


@pytest.mark.parametrize("address", ["hf://owner", "hf://owner/repo", "hf://owner/repo/"])
def test_an_address_without_a_file(address):
    with pytest.raises(OtxgraphError, match="hf://OWNER/REPO/FILE"):
        hub.parse_address(address)


def test_weights_that_are_not_raw_keep_their_values(tmp_path):
    values = np.arange(1600, dtype="f")
    model = parse(LINEAR, b=(40,))
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, [40, 40], values))
    (tmp_path / "work").mkdir()
    copy = prepare(save(tmp_path, model), tmp_path / "work").path
    assert copy.stat().st_size < 1000
    assert np.array_equal(
        onnx.numpy_helper.to_array(onnx.load(copy).graph.initializer[1]).ravel(), values
    )


@pytest.mark.parametrize("name", ["encoder", "cnn"])
def test_examples_are_valid_and_reproducible(name):
    onnx.checker.check_model(build_example(name), full_check=True)
    assert build_example(name) == build_example(name)
